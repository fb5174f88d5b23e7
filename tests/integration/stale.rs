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

/// Starts a controller whose cache of a kind fails for as long as an object of that kind is called `unreadable`.
async fn with_breakable_caches() -> (TestEnv, FaultProxy) {
    let mut env = TestEnv::without_controller().await;
    let proxy = FaultProxy::on(&env).await;
    proxy.corrupt(r#""name":"unreadable""#, "not JSON");
    env.start();
    (env, proxy)
}

#[tokio::test]
async fn cache_that_fails_during_the_last_reconcile_leaves_no_infrastructure_object_behind() {
    let (env, proxy) = with_breakable_caches().await;
    // Without a Cluster there is no instance, so one reconcile does the whole deletion.
    env.local_machine("m", in_cluster("missing")).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/WaitingForCluster", "").await;
    let last_check = proxy.delay("GET", "/machines/m");
    env.delete(MACHINE, "m").await;
    let last_check = last_check.await;
    env.create(LOCAL_MACHINE, "unreadable", json!({"spec": {}})).await;
    env.until_logged("cannot watch").await;
    drop(last_check);
    env.until(MACHINE, "m", |machine| machine["status"].to_string().contains("cannot read LocalMachine m"))
        .await;

    env.delete(LOCAL_MACHINE, "unreadable").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(LOCAL_MACHINE, "m").await, None);
}

#[tokio::test]
async fn infrastructure_object_that_is_not_in_the_cache_yet_is_not_left_behind() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_local_machine("first").await;
    proxy.freeze("localmachines");
    env.local_machine("m", json!({})).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ObjectDoesNotExist", "").await;
    let last_check = proxy.delay("GET", "/machines/m");
    env.delete(MACHINE, "m").await;
    drop(last_check.await);
    // A second GET shows that the first reconcile has finished.
    drop(proxy.delay("GET", "/machines/m").await);

    proxy.freeze("");
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(LOCAL_MACHINE, "m").await, None);
}

#[tokio::test]
async fn cache_that_fails_during_a_reconcile_does_not_hide_an_orphan_deletion() {
    let (env, proxy) = with_breakable_caches().await;
    env.until_garbage_collector_watches(&[SERVER]).await;
    env.until(CLUSTER, "main", |_| true).await;
    // A protected Cluster is read before the drain, which gives the test a request to delay.
    env.annotate(CLUSTER, "main", PROTECT, Some("true")).await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    proxy.freeze("servers");
    env.create(SERVER, "unreadable", json!({"spec": {}})).await;
    let before_drain = proxy.delay("GET", "/clusters/main");
    env.delete_with("orphan", MACHINE, "m").await;
    let before_drain = before_drain.await;
    proxy.freeze("");
    env.until_logged("cannot watch").await;
    drop(before_drain);
    env.until(MACHINE, "m", |machine| machine["status"].to_string().contains("cannot read Server m")).await;

    env.delete(SERVER, "unreadable").await;
    env.until_event("m", "Orphaned").await;
    assert!(env.is_intact(POD, "app").await && env.is_intact(SERVER, "m").await);
}
