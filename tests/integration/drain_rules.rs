//! MachineDrainRules and the drain label.

use crate::env::*;

async fn create_rule(env: &TestEnv, name: &str, app: &str, drain: Value) {
    let pods = json!([{"selector": {"matchLabels": {"app": app}}}]);
    env.create(DRAIN_RULE, name, json!({"spec": {"drain": drain, "pods": pods}})).await;
}

#[tokio::test]
async fn rules_set_the_eviction_order_and_skip_or_wait_for_pods() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    for (app, drain) in [
        ("early", json!({"behavior": "Drain", "order": -1})),
        ("kept", json!({"behavior": "Skip"})),
        ("job", json!({"behavior": "WaitCompleted"})),
    ] {
        create_rule(&env, app, app, drain).await;
        env.pod(app, &node, json!({})).await;
    }
    let example = include_str!("../../docs/examples/drain-rule.yaml");
    env.kubectl.run(&["create", "-n", &env.namespace, "-f", "-"], example).await.unwrap();
    env.pod("late", &node, labelled("app", "storage-driver")).await;
    env.pod("plain", &node, json!({})).await;
    env.pod("exempt", &node, merged(labelled("app", "early"), labelled("cluster.x-k8s.io/drain", "Skip")))
        .await;
    let start = now();
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "early is stopping").await;
    assert!(env.is_intact(POD, "plain").await);
    env.finish_evicting("early").await;
    env.finish_evicting("plain").await;
    env.until(MACHINE, "m", |machine| {
        machine.message("Deleting").contains("job must run to completion")
            && !machine.message("Deleting").contains("plain")
    })
    .await;
    assert!(env.is_intact(POD, "late").await);

    env.set_phase("job", "Succeeded").await;
    promptly(env.finish_evicting("late")).await;
    env.finish_removal("m").await;
    let mut evictions = env.changes_since(start).await;
    evictions.retain(|what| what.contains("eviction"));
    assert_eq!(evictions, ["early", "plain", "late"].map(|pod| format!("create pods/eviction {pod}")));
}

#[tokio::test]
async fn rule_applies_only_when_its_machine_cluster_and_namespace_selectors_all_match() {
    let env = TestEnv::new().await;
    env.blocked_machine("m", json!({})).await;
    let selector = json!({"matchExpressions": [{"key": "chosen", "operator": "Exists"}]});
    let (machines, pods) = (
        json!([{"selector": selector, "clusterSelector": selector}]),
        json!([{"namespaceSelector": selector}]),
    );
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.create(
        DRAIN_RULE,
        "r",
        json!({"spec": {"drain": {"behavior": "Skip"}, "machines": machines, "pods": pods}}),
    )
    .await;
    for (kind, name) in [(MACHINE, "m"), (CLUSTER, "main"), (NAMESPACE, &env.namespace)] {
        assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
        env.patch(kind, name, labelled("chosen", "yes")).await;
    }
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
    assert!(env.is_intact(POD, "db").await);
}

#[tokio::test]
async fn invalid_rule_is_reported_and_blocks_evictions_until_it_is_deleted() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    let pods = json!([{"selector": {"matchExpressions": [{"key": "app", "operator": "Equals"}]}}]);
    env.create(DRAIN_RULE, "typo", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits(
        "m",
        DRAINING,
        r#"MachineDrainRule typo must be fixed or deleted: the operator "Equals""#,
    )
    .await;
    assert!(env.is_intact(POD, "app").await);
    env.delete(DRAIN_RULE, "typo").await;
    promptly(env.finish_evicting("app")).await;
}

#[tokio::test]
async fn skip_rule_that_is_not_in_the_cache_yet_still_applies() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("kept", &node, json!({})).await;
    proxy.freeze("machinedrainrules");
    create_rule(&env, "kept", "kept", json!({"behavior": "Skip"})).await;
    let live_read = proxy.delay("GET", "/machinedrainrules");
    env.delete(MACHINE, "m").await;
    drop(live_read.await);
    // A second GET shows that the first reconcile has finished.
    drop(proxy.delay("GET", "/machinedrainrules").await);
    proxy.freeze("");
    env.until(SERVER, "m", Object::is_deleting).await;
    assert!(env.is_intact(POD, "kept").await);
}

#[tokio::test]
async fn namespace_selector_does_not_block_the_drain_of_a_pod_whose_namespace_is_gone() {
    // This API server has no kube-controller-manager, so deleting the namespace does not delete its Pods.
    let (env, plane) = (TestEnv::new().await, start_control_plane().await);
    let workload = TestEnv::on(plane.kubectl()).await;
    env.remote_cluster("c", &workload.kubeconfig()).await;
    env.server("m", &env.provider_id("m")).await;
    let node = workload.node("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, in_cluster("c")).await;
    env.until_available("m").await;
    workload.pod("stray", &node, json!({})).await;
    workload.delete(NAMESPACE, &workload.namespace).await;
    let finalized =
        merged(workload.get(NAMESPACE, &workload.namespace).await, json!({"spec": {"finalizers": []}}));
    let path = format!("/api/v1/namespaces/{}/finalize", workload.namespace);
    workload.kubectl.run(&["replace", "--raw", &path, "-f", "-"], &finalized.to_string()).await.unwrap();
    workload.until_gone(NAMESPACE, &workload.namespace).await;

    let pods = json!([{"namespaceSelector": {"matchLabels": {"team": "a"}}}]);
    env.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "stray").await;
}
