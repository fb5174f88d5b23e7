//! Objects that change, or are recreated with the same name, while the controller's cache is stale or its
//! request is in flight.

use crate::env::*;

async fn assert_untouched(env: &TestEnv, node: &str) {
    let node = env.get(NODE, node).await;
    assert_eq!(node["spec"], json!({"providerID": env.provider_id("stranger")}));
    assert!(!node.is_deleting() && node["metadata"]["annotations"]["cluster.x-k8s.io/machine"].is_null());
}

#[tokio::test]
async fn in_flight_cordon_does_not_affect_a_new_node_with_the_same_name() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    let cordon = proxy.delay("PATCH", &node);
    env.delete(MACHINE, "m").await;
    let cordon = cordon.await;
    env.swap_node("m").await;
    env.pod("theirs", &node, json!({})).await;
    drop(cordon);
    env.finish_removal("m").await;
    assert_untouched(&env, &node).await;
    assert!(env.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn in_flight_delete_does_not_affect_a_new_node_with_the_same_name() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    let delete = proxy.delay("DELETE", &node);
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    let delete = delete.await;
    env.swap_node("m").await;
    drop(delete);
    env.until_gone(MACHINE, "m").await;
    assert_untouched(&env, &node).await;
}

#[tokio::test]
async fn in_flight_eviction_does_not_affect_a_new_pod_with_the_same_name() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    let elsewhere = env.node("elsewhere", &env.provider_id("elsewhere")).await;
    env.pod("db-0", &node, json!({})).await;
    let eviction = proxy.delay("POST", "/db-0/eviction");
    env.delete(MACHINE, "m").await;
    let eviction = eviction.await;
    env.remove_pod("db-0").await;
    env.pod("db-0", &elsewhere, json!({})).await;
    drop(eviction);
    env.finish_removal("m").await;
    assert!(env.is_intact(POD, "db-0").await);
}

#[tokio::test]
async fn stale_node_cache_does_not_cause_evictions_from_a_new_node_with_the_same_name() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    proxy.freeze("nodes");
    env.swap_node("m").await;
    let live_read = proxy.delay("GET", &node);
    env.pod("theirs", &node, json!({})).await;
    drop(live_read.await);
    // A second GET shows that the first reconcile has finished.
    drop(proxy.delay("GET", &node).await);

    proxy.freeze("");
    env.finish_removal("m").await;
    assert_untouched(&env, &node).await;
    assert!(env.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn pod_that_is_not_in_the_cache_yet_is_still_evicted() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("job", &node, labelled("app", "job")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "job is stopping").await;
    eventually("the Pod watch to start", async || {
        if proxy.watched().contains(&"pods".into()) { Ok(()) } else { Err("none".into()) }
    })
    .await;
    proxy.freeze("pods");
    env.pod("unseen", &node, json!({})).await;
    let skip =
        json!({"drain": {"behavior": "Skip"}, "pods": [{"selector": {"matchLabels": {"app": "job"}}}]});
    env.create(DRAIN_RULE, "job", json!({"spec": skip})).await;
    env.until(POD, "unseen", Object::is_deleting).await;
    assert!(env.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn hook_that_is_not_in_the_cache_yet_still_blocks_instance_removal() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "app is stopping").await;
    proxy.freeze("machines");
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    let live_read = proxy.delay("GET", "/machines/m");
    env.remove_pod("app").await;
    drop(live_read.await);
    // A second GET shows that the first reconcile has finished.
    drop(proxy.delay("GET", "/machines/m").await);
    proxy.freeze("");
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    assert!(env.is_intact(SERVER, "m").await);
}
