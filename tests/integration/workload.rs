//! Reaching workload clusters.

use crate::world::*;

fn in_cluster(name: &str) -> Value {
    json!({"spec": {"clusterName": name}})
}

#[tokio::test]
async fn nodes_are_made_and_deleted_in_the_cluster_that_the_secret_names() {
    let (world, plane) = (World::new().await, private_plane().await);
    let workload = World::on(plane.kubectl()).await;
    world.remote_cluster("remote", &workload.kubeconfig()).await;
    world.local_machine("m", in_cluster("remote")).await;
    let machine = world.until_available("m").await;
    let node = machine["status"]["nodeRef"]["name"].text();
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

/// A Machine whose instance has gone while its cluster cannot be reached. Returns the name of its Node.
async fn stranded(world: &World, relay: &Relay, extra: Value) -> String {
    world.remote_cluster("c", &relay.kubeconfig).await;
    let node = world.running_machine("m", merged(in_cluster("c"), extra)).await;
    relay.set_up(false);
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    assert_eq!(
        world.get(MACHINE, "m").await.says("NodeReady"),
        "True/NodeReady",
        "an outage is not a deleted Node"
    );

    world.delete(MACHINE, "m").await;
    world.finish_deleting(SERVER, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", "True/DeletingNode", "cluster c cannot be reached").await;
    node
}

#[tokio::test]
async fn a_node_is_deleted_when_its_cluster_returns_even_after_a_restart() {
    let mut world = World::new().await;
    let relay = Relay::to(world.kubeconfig()).await;
    let node = stranded(&world, &relay, json!({})).await;
    world.start();
    relay.set_up(true);
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn deleting_a_dead_cluster_gives_up_on_its_nodes_and_says_so() {
    let world = World::new().await;
    let relay = Relay::to(world.kubeconfig()).await;
    stranded(&world, &relay, json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 2}}})).await;
    world.delete(CLUSTER, "c").await;
    world.until_gone(CLUSTER, "c").await;
    let event = world.until_event("m", "Deleted").await;
    assert!(event.starts_with("Warning") && event.contains("no Node was deleted"), "{event}");
}

#[tokio::test]
async fn a_cluster_that_hangs_runs_into_a_deadline_and_holds_up_no_other() {
    let world = World::new().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut kubeconfig = world.kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] =
        json!(format!("https://{}", silent.local_addr().unwrap()));
    world.remote_cluster("hung", &kubeconfig).await;
    world.server("stuck", &world.provider_id("stuck")).await;
    world.machine("stuck", SERVER, in_cluster("hung")).await;

    world.running_machine("free", json!({})).await;
    world.remove_machine("free").await;
    world
        .until_it_says(MACHINE, "stuck", "NodeReady", "Unknown/ConnectionDown", "no answer within 10s")
        .await;
}
