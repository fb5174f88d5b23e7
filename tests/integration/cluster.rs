//! Clusters.

use crate::world::*;

async fn provided_cluster(world: &World) {
    world.held(NETWORK, "c", json!({})).await;
    world.held(PLANE, "c", json!({})).await;
    let spec = json!({"infrastructureRef": NETWORK.reference("c"), "controlPlaneRef": PLANE.reference("c")});
    world.create(CLUSTER, "c", json!({"spec": spec})).await;
}

#[tokio::test]
async fn the_local_cluster_is_created_and_initialized_by_answering() {
    let world = World::new().await;
    let cluster = world.until_it_says(CLUSTER, "main", "Available", "True/Available", "").await;
    assert_eq!(cluster["status"]["phase"], "Provisioned");
    assert_eq!(cluster.says("ControlPlaneInitialized"), "True/Initialized");
    assert_eq!(
        cluster["status"]["initialization"],
        json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true})
    );
}

#[tokio::test]
async fn a_cluster_owns_and_mirrors_its_providers_objects() {
    let world = World::new().await;
    provided_cluster(&world).await;
    world.local_machine("m", json!({"spec": {"clusterName": "c"}})).await;
    world
        .until_it_says(MACHINE, "m", "InfrastructureReady", "False/WaitingForClusterInfrastructureReady", "")
        .await;
    for kind in [NETWORK, PLANE] {
        let owned = world
            .until(kind, "c", |object| object["metadata"]["ownerReferences"][0]["kind"] == "Cluster")
            .await;
        assert_eq!(owned["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "c");
    }
    world.until(CLUSTER, "c", |cluster| cluster["status"]["phase"] == "Provisioning").await;

    let (endpoint, zones) =
        (json!({"host": "api.example", "port": 443}), json!([{"name": "a", "controlPlane": true}]));
    let status = json!({"initialization": {"provisioned": true}, "failureDomains": zones});
    world.patch(NETWORK, "c", json!({"spec": {"controlPlaneEndpoint": endpoint}, "status": status})).await;
    let cluster = world.until(CLUSTER, "c", |cluster| cluster["status"]["phase"] == "Provisioned").await;
    assert_eq!(
        (&cluster["spec"]["controlPlaneEndpoint"], &cluster["status"]["failureDomains"]),
        (&endpoint, &zones)
    );
    assert_eq!(cluster.says("ControlPlaneInitialized"), "False/NotInitialized");

    world.patch(PLANE, "c", json!({"status": {"initialization": {"controlPlaneInitialized": true}}})).await;
    world.secret("c-kubeconfig", &world.kubeconfig().to_string()).await;
    let cluster = world.until_it_says(CLUSTER, "c", "Available", "True/Available", "").await;
    assert_eq!(cluster.says("ControlPlaneInitialized"), "True/Initialized");
    world.until_available("m").await;
}

#[tokio::test]
async fn a_cluster_deletes_workers_and_their_nodes_then_its_control_plane_then_its_infrastructure() {
    let world = World::new().await;
    provided_cluster(&world).await;
    world.secret("c-kubeconfig", &world.kubeconfig().to_string()).await;
    let node = world.running_machine("worker", json!({"spec": {"clusterName": "c"}})).await;
    world.running_machine("bystander", json!({})).await;

    world.delete(CLUSTER, "c").await;
    world.until_it_says(CLUSTER, "c", "Deleting", "True/WaitingForWorkersDeletion", "worker").await;
    assert!(!world.get(PLANE, "c").await.is_deleting());
    world.finish_deleting(SERVER, "worker").await;

    world.until_it_says(CLUSTER, "c", "Deleting", "True/WaitingForControlPlaneDeletion", "Plane c").await;
    assert_eq!((world.find(MACHINE, "worker").await, world.find(NODE, &node).await), (None, None));
    assert!(!world.get(NETWORK, "c").await.is_deleting());
    world.finish_deleting(PLANE, "c").await;

    world.until_it_says(CLUSTER, "c", "Deleting", "True/WaitingForInfrastructureDeletion", "Network c").await;
    world.finish_deleting(NETWORK, "c").await;
    world.until_gone(CLUSTER, "c").await;
    assert!(!world.get(MACHINE, "bystander").await.is_deleting());
}

#[tokio::test]
async fn a_paused_cluster_deletes_nothing() {
    let world = World::new().await;
    world.running_machine("m", json!({})).await;
    world.annotate(CLUSTER, "main", "cluster.x-k8s.io/paused", Some("")).await;
    world.delete(CLUSTER, "main").await;
    let generation = world.get(CLUSTER, "main").await["metadata"]["generation"].take();
    let cluster = world
        .until(CLUSTER, "main", |cluster| cluster.condition("Paused")["observedGeneration"] == generation)
        .await;
    assert_eq!(cluster.says("Paused"), "True/Paused");
    assert!(!world.get(MACHINE, "m").await.is_deleting());
}

#[tokio::test]
async fn a_topology_is_kept_and_reported_as_unsupported() {
    let world = World::new().await;
    let topology = json!({"classRef": {"name": "class"}, "version": "v1.34.3", "variables": [{"name": "a", "value": {"b": 1}}]});
    world.create(CLUSTER, "c", json!({"spec": {"topology": topology}})).await;
    let cluster =
        world.until_it_says(CLUSTER, "c", "TopologyReconciled", "False/Unsupported", "ClusterClass").await;
    assert_eq!(cluster["spec"]["topology"], topology);
}
