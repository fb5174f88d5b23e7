//! MachineDrainRules and the drain label.

use crate::world::*;

async fn rule(world: &World, name: &str, app: &str, drain: Value) {
    let pods = json!([{"selector": {"matchLabels": {"app": app}}}]);
    world.create(DRAIN_RULE, name, json!({"spec": {"drain": drain, "pods": pods}})).await;
}

#[tokio::test]
async fn pods_go_in_order_and_some_are_left_or_awaited() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    for (app, drain) in [
        ("early", json!({"behavior": "Drain", "order": -1})),
        ("kept", json!({"behavior": "Skip"})),
        ("job", json!({"behavior": "WaitCompleted"})),
    ] {
        rule(&world, app, app, drain).await;
        world.pod(app, &node, json!({})).await;
    }
    let example = include_str!("../../docs/examples/drain-rule.yaml");
    world.kubectl.run(&["create", "-n", &world.namespace, "-f", "-"], example).await.unwrap();
    world.pod("late", &node, labelled("app", "storage-driver")).await;
    world.pod("plain", &node, json!({})).await;
    world
        .pod("exempt", &node, merged(labelled("app", "early"), labelled("cluster.x-k8s.io/drain", "Skip")))
        .await;
    let start = now();
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "early is stopping").await;
    assert!(world.is_intact(POD, "plain").await);
    world.finish_evicting("early").await;
    world.finish_evicting("plain").await;
    world
        .until(MACHINE, "m", |machine| {
            machine.message("Deleting").contains("job is to complete")
                && !machine.message("Deleting").contains("plain")
        })
        .await;
    assert!(world.is_intact(POD, "late").await);

    world.set_phase("job", "Succeeded").await;
    at_once(world.finish_evicting("late")).await;
    world.finish_removal("m").await;
    let mut evictions = world.changes_since(start).await;
    evictions.retain(|what| what.contains("eviction"));
    assert_eq!(evictions, ["early", "plain", "late"].map(|pod| format!("create pods/eviction {pod}")));
}

#[tokio::test]
async fn a_rule_frees_a_stuck_drain_once_machine_cluster_and_namespace_all_match() {
    let world = World::new().await;
    world.blocked_machine("m", json!({})).await;
    let chosen = json!({"matchExpressions": [{"key": "chosen", "operator": "Exists"}]});
    let (machines, pods) =
        (json!([{"selector": chosen, "clusterSelector": chosen}]), json!([{"namespaceSelector": chosen}]));
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    world
        .create(
            DRAIN_RULE,
            "r",
            json!({"spec": {"drain": {"behavior": "Skip"}, "machines": machines, "pods": pods}}),
        )
        .await;
    for (kind, name) in [(MACHINE, "m"), (CLUSTER, "main"), (NAMESPACE, &world.namespace)] {
        assert_eq!(world.after_another_pass("m").await.says("Deleting"), DRAINING);
        world.patch(kind, name, labelled("chosen", "yes")).await;
    }
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
    assert!(world.is_intact(POD, "db").await);
}

#[tokio::test]
async fn a_broken_rule_is_named_and_nothing_is_evicted_until_it_goes() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    let pods = json!([{"selector": {"matchExpressions": [{"key": "app", "operator": "Equals"}]}}]);
    world.create(DRAIN_RULE, "typo", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;
    world.delete(MACHINE, "m").await;
    world
        .until_held(
            "m",
            DRAINING,
            r#"MachineDrainRule typo must be mended or deleted: the operator "Equals""#,
        )
        .await;
    assert!(world.is_intact(POD, "app").await);
    world.delete(DRAIN_RULE, "typo").await;
    at_once(world.finish_evicting("app")).await;
}

#[tokio::test]
async fn a_rule_that_the_watch_has_not_brought_yet_still_protects_its_pod() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("kept", &node, json!({})).await;
    tap.freeze("machinedrainrules");
    rule(&world, "kept", "kept", json!({"behavior": "Skip"})).await;
    let check = tap.delay("GET", "/machinedrainrules");
    world.delete(MACHINE, "m").await;
    drop(check.await);
    // The second check shows that the first pass is over.
    drop(tap.delay("GET", "/machinedrainrules").await);
    tap.freeze("");
    world.until(SERVER, "m", Object::is_deleting).await;
    assert!(world.is_intact(POD, "kept").await);
}

#[tokio::test]
async fn a_pod_whose_namespace_was_forced_away_does_not_hang_a_rule_about_namespaces() {
    // With no controller manager, nothing empties the namespace.
    let (world, plane) = (World::new().await, private_plane().await);
    let workload = World::on(plane.kubectl()).await;
    world.remote_cluster("c", &workload.kubeconfig()).await;
    world.server("m", &world.provider_id("m")).await;
    let node = workload.node("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, in_cluster("c")).await;
    world.until_available("m").await;
    workload.pod("stray", &node, json!({})).await;
    workload.delete(NAMESPACE, &workload.namespace).await;
    let emptied =
        merged(workload.get(NAMESPACE, &workload.namespace).await, json!({"spec": {"finalizers": []}}));
    let path = format!("/api/v1/namespaces/{}/finalize", workload.namespace);
    workload.kubectl.run(&["replace", "--raw", &path, "-f", "-"], &emptied.to_string()).await.unwrap();
    workload.until_gone(NAMESPACE, &workload.namespace).await;

    let pods = json!([{"namespaceSelector": {"matchLabels": {"team": "a"}}}]);
    world.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "stray").await;
}
