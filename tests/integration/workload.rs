//! Reaching workload clusters.

use crate::world::*;

#[tokio::test]
async fn nodes_are_made_and_deleted_in_the_cluster_that_the_secret_names() {
    let (world, plane) = (World::new().await, private_plane().await);
    let workload = World::on(plane.kubectl()).await;
    world.remote_cluster("remote", &workload.kubeconfig()).await;
    world.local_machine("m", in_cluster("remote")).await;
    let machine = world.until_available("m").await;
    let node = node_of(&machine);
    assert!(workload.find(NODE, node).await.is_some());
    world.create(NODE, node, json!({"spec": {"providerID": machine["spec"]["providerID"]}})).await;

    // The connection outlasts its Secret, which a namespace's deletion would take first.
    world.delete(SECRET, "remote-kubeconfig").await;
    world.until_it_says(CLUSTER, "remote", "KubeconfigAccepted", "False/ObjectDoesNotExist", "").await;
    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!(workload.find(NODE, node).await, None);
    assert!(world.find(NODE, node).await.is_some(), "its twin in the management cluster must stay");
}

#[tokio::test]
async fn a_kubeconfig_that_would_run_a_command_or_read_a_file_is_refused_until_mended() {
    let world = World::new().await;
    let (marker, good) = (world.dir.join("ran"), world.kubeconfig());
    let with_user = |extra: Value| {
        merged(good.clone(), json!({"users": [merged(good["users"][0].clone(), json!({"user": extra}))]}))
    };
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [marker]});
    world.remote_cluster("c", &with_user(json!({"exec": exec}))).await;
    world.server("m", &world.provider_id("m")).await;
    world.node("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, in_cluster("c")).await;
    world
        .until_it_says(CLUSTER, "c", "KubeconfigAccepted", "False/SecretRefused", "exec would run a command")
        .await;
    world
        .until_it_says(MACHINE, "m", "NodeReady", "Unknown/ConnectionDown", "exec would run a command")
        .await;

    let store = async |value: String| {
        world.patch(SECRET, "c-kubeconfig", json!({"stringData": {"value": value}})).await
    };
    for (value, why) in [
        (
            with_user(json!({"tokenFile": world.dir.join("kubeconfig")})).to_string(),
            "tokenFile would read a file",
        ),
        (with_user(json!({"client-key-data": "aHVudGVyMg=="})).to_string(), "cannot be used for TLS"),
        ("users: [{token: hunter2".into(), "not a kubeconfig"),
        (" ".repeat(256 * 1024 + 1), "larger than 256 KiB"),
    ] {
        store(value).await;
        let cluster =
            world.until_it_says(CLUSTER, "c", "KubeconfigAccepted", "False/SecretRefused", why).await;
        assert!(!cluster.to_string().contains("hunter2"));
    }
    assert!(!marker.exists() && !world.log().contains("hunter2"));

    store(good.to_string()).await;
    world.until_available("m").await;
}

#[tokio::test]
async fn a_secret_that_is_not_marked_for_the_cluster_is_not_used() {
    let world = World::new().await;
    world
        .create(SECRET, "c-kubeconfig", json!({"stringData": {"value": world.kubeconfig().to_string()}}))
        .await;
    world.create(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    let cluster =
        world.until_it_says(CLUSTER, "c", "KubeconfigAccepted", "False/SecretRefused", "kubectl label").await;
    assert_eq!(cluster.says("RemoteConnectionProbe"), "False/ProbeFailed");

    world
        .patch(
            SECRET,
            "c-kubeconfig",
            json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "c"}}}),
        )
        .await;
    world.until_it_says(CLUSTER, "c", "Available", "True/Available", "").await;
}

#[tokio::test]
async fn the_documented_role_is_enough_for_a_whole_deletion() {
    let world = World::new().await;
    world.grant_documented_role().await;
    world.remote_cluster("c", &world.kubeconfig_of("machinist")).await;
    let node = world.blocked_machine("m", in_cluster("c")).await;
    world.heartbeat(&node, 40).await;
    world.attach("data", &node).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    world.pod("kept", &node, json!({"spec": {"volumes": volumes}})).await;
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": world.namespace}});
    let pods = json!([{"selector": {"matchLabels": {"app": "kept"}}, "namespaceSelector": namespace}]);
    world.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;

    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "is held by PodDisruptionBudget").await;
    world.delete(BUDGET, "quorum").await;
    world.finish_evicting("db").await;
    world.finish_removal("m").await;
    assert_eq!((world.find(NODE, &node).await, world.find(LEASE, &node).await), (None, None));
    let log = world.log();
    assert!(!log.split_once("SuccessfulSetNodeRef").unwrap().1.contains("forbidden"), "{log}");
}
