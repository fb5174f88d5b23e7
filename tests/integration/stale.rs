//! A Node or a Pod that is replaced under its name, while the controller's view is behind or its call is on the way.

use crate::env::*;

async fn assert_untouched(env: &TestEnv, node: &str) {
    let node = env.get(NODE, node).await;
    assert_eq!(node["spec"], json!({"providerID": env.provider_id("stranger")}));
    assert!(!node.is_deleting() && node["metadata"]["annotations"]["cluster.x-k8s.io/machine"].is_null());
}

#[tokio::test]
async fn a_cordon_on_its_way_does_not_reach_a_successor() {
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
async fn a_delete_on_its_way_does_not_reach_a_successor() {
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
async fn an_eviction_on_its_way_does_not_reach_a_successor() {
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
async fn a_swap_in_mid_drain_that_the_node_watch_has_not_brought_costs_the_successor_no_pod() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    proxy.freeze("nodes");
    env.swap_node("m").await;
    let check = proxy.delay("GET", &node);
    env.pod("theirs", &node, json!({})).await;
    drop(check.await);
    // The second check shows that the first pass is over.
    drop(proxy.delay("GET", &node).await);

    proxy.freeze("");
    env.finish_removal("m").await;
    assert_untouched(&env, &node).await;
    assert!(env.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn a_pod_that_the_watch_has_not_brought_is_still_drained() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("job", &node, labelled("app", "job")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "job is stopping").await;
    eventually("the watch", async || {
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
async fn a_hook_that_the_machine_watch_has_not_brought_still_holds_the_instance() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "app is stopping").await;
    proxy.freeze("machines");
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    let check = proxy.delay("GET", "/machines/m");
    env.remove_pod("app").await;
    drop(check.await);
    // The second check shows that the first pass is over.
    drop(proxy.delay("GET", "/machines/m").await);
    proxy.freeze("");
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    assert!(env.is_intact(SERVER, "m").await);
}
