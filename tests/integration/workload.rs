//! Connections to workload clusters.

use crate::env::*;

#[tokio::test]
async fn nodes_are_created_and_deleted_in_the_cluster_of_the_kubeconfig_secret() {
    let (env, plane) = (TestEnv::new().await, start_control_plane().await);
    let workload = TestEnv::on(plane.kubectl()).await;
    env.remote_cluster("remote", &workload.kubeconfig()).await;
    env.local_machine("m", in_cluster("remote")).await;
    let machine = env.until_available("m").await;
    let node = node_of(&machine);
    assert!(workload.find(NODE, node).await.is_some());
    env.create(NODE, node, json!({"spec": {"providerID": machine["spec"]["providerID"]}})).await;

    // The connection must keep working without its Secret, because deleting a namespace removes the Secret
    // before the Machines.
    env.delete(SECRET, "remote-kubeconfig").await;
    env.until_condition(CLUSTER, "remote", "KubeconfigAccepted", "False/ObjectDoesNotExist", "").await;
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(workload.find(NODE, node).await, None);
    assert!(
        env.find(NODE, node).await.is_some(),
        "the Node with the same name in the management cluster must not be deleted"
    );
}

#[tokio::test]
async fn kubeconfig_that_would_run_a_command_or_read_a_file_is_rejected_until_fixed() {
    let env = TestEnv::new().await;
    let (marker, good) = (env.dir.join("ran"), env.kubeconfig());
    let with_user = |extra: Value| {
        merged(good.clone(), json!({"users": [merged(good["users"][0].clone(), json!({"user": extra}))]}))
    };
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [marker]});
    env.remote_cluster("c", &with_user(json!({"exec": exec}))).await;
    env.server("m", &env.provider_id("m")).await;
    env.node("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, in_cluster("c")).await;
    env.until_condition(
        CLUSTER,
        "c",
        "KubeconfigAccepted",
        "False/SecretRefused",
        "exec would run a command",
    )
    .await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/ConnectionDown", "exec would run a command")
        .await;

    let store = async |value: String| {
        env.patch(SECRET, "c-kubeconfig", json!({"stringData": {"value": value}})).await
    };
    for (value, message) in [
        (
            with_user(json!({"tokenFile": env.dir.join("kubeconfig")})).to_string(),
            "tokenFile would read a file",
        ),
        (
            with_user(json!({"client-key-data": "aHVudGVyMg=="})).to_string(),
            "client-key-data has no unencrypted private key",
        ),
        ("users: [{token: hunter2".into(), "not a kubeconfig"),
        (" ".repeat(256 * 1024 + 1), "larger than 256 KiB"),
    ] {
        store(value).await;
        let cluster =
            env.until_condition(CLUSTER, "c", "KubeconfigAccepted", "False/SecretRefused", message).await;
        assert!(!cluster.to_string().contains("hunter2"));
    }
    assert!(!marker.exists() && !env.log().contains("hunter2"));

    store(good.to_string()).await;
    env.until_available("m").await;
}

#[tokio::test]
async fn kubeconfig_secret_without_the_cluster_name_label_is_not_used() {
    let env = TestEnv::new().await;
    env.create(SECRET, "c-kubeconfig", json!({"stringData": {"value": env.kubeconfig().to_string()}})).await;
    env.create(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    let cluster =
        env.until_condition(CLUSTER, "c", "KubeconfigAccepted", "False/SecretRefused", "kubectl label").await;
    assert_eq!(cluster.status_reason("RemoteConnectionProbe"), "False/ProbeFailed");

    env.patch(
        SECRET,
        "c-kubeconfig",
        json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "c"}}}),
    )
    .await;
    env.until_condition(CLUSTER, "c", "Available", "True/Available", "").await;
}

#[tokio::test]
async fn documented_workload_cluster_role_is_enough_to_delete_a_machine() {
    let env = TestEnv::new().await;
    env.grant_documented_role().await;
    env.remote_cluster("c", &env.kubeconfig_of("machinist")).await;
    let node = env.blocked_machine("m", in_cluster("c")).await;
    env.heartbeat(&node, 40).await;
    env.attach("data", &node).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    env.pod("kept", &node, json!({"spec": {"volumes": volumes}})).await;
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": env.namespace}});
    let pods = json!([{"selector": {"matchLabels": {"app": "kept"}}, "namespaceSelector": namespace}]);
    env.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;

    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "is blocked by PodDisruptionBudget").await;
    env.delete(PDB, "quorum").await;
    env.finish_evicting("db").await;
    env.finish_removal("m").await;
    assert_eq!((env.find(NODE, &node).await, env.find(NODE_LEASE, &node).await), (None, None));
    let log = env.log();
    assert!(!log.split_once("SuccessfulSetNodeRef").unwrap().1.contains("forbidden"), "{log}");
}
