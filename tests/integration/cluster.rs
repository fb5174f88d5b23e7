//! The Cluster controller.

use crate::env::*;

async fn create_cluster_with_providers(env: &TestEnv) {
    env.create_with_finalizer(NETWORK, "c", json!({})).await;
    env.create_with_finalizer(PLANE, "c", json!({})).await;
    let spec = json!({"infrastructureRef": NETWORK.reference("c"), "controlPlaneRef": PLANE.reference("c")});
    env.create(CLUSTER, "c", json!({"spec": spec})).await;
}

#[tokio::test]
async fn local_cluster_is_created_and_is_initialized_when_its_api_server_responds() {
    let env = TestEnv::new().await;
    let cluster = env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
    assert_eq!(cluster["status"]["phase"], "Provisioned");
    assert_eq!(cluster.status_reason("ControlPlaneInitialized"), "True/Initialized");
    assert_eq!(
        cluster["status"]["initialization"],
        json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true})
    );
}

#[tokio::test]
async fn cluster_owns_its_provider_objects_and_mirrors_their_status() {
    let env = TestEnv::new().await;
    create_cluster_with_providers(&env).await;
    env.local_machine("m", json!({"spec": {"clusterName": "c"}})).await;
    env.until_condition(
        MACHINE,
        "m",
        "InfrastructureReady",
        "False/WaitingForClusterInfrastructureReady",
        "",
    )
    .await;
    for kind in [NETWORK, PLANE] {
        let owned = env
            .until(kind, "c", |object| object["metadata"]["ownerReferences"][0]["kind"] == "Cluster")
            .await;
        assert_eq!(owned["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "c");
    }
    env.until(CLUSTER, "c", |cluster| cluster["status"]["phase"] == "Provisioning").await;

    let (endpoint, zones) =
        (json!({"host": "api.example", "port": 443}), json!([{"name": "a", "controlPlane": true}]));
    let status = json!({"initialization": {"provisioned": true}, "failureDomains": zones});
    env.patch(NETWORK, "c", json!({"spec": {"controlPlaneEndpoint": endpoint}, "status": status})).await;
    let cluster = env.until(CLUSTER, "c", |cluster| cluster["status"]["phase"] == "Provisioned").await;
    assert_eq!(
        (&cluster["spec"]["controlPlaneEndpoint"], &cluster["status"]["failureDomains"]),
        (&endpoint, &zones)
    );
    assert_eq!(cluster.status_reason("ControlPlaneInitialized"), "False/NotInitialized");

    env.patch(PLANE, "c", json!({"status": {"initialization": {"controlPlaneInitialized": true}}})).await;
    env.secret("c-kubeconfig", &env.kubeconfig().to_string()).await;
    let cluster = env.until_condition(CLUSTER, "c", "Available", "True/Available", "").await;
    assert_eq!(cluster.status_reason("ControlPlaneInitialized"), "True/Initialized");
    env.until_available("m").await;
}

#[tokio::test]
async fn cluster_deletion_removes_workers_then_control_plane_then_infrastructure() {
    let env = TestEnv::new().await;
    create_cluster_with_providers(&env).await;
    env.secret("c-kubeconfig", &env.kubeconfig().to_string()).await;
    let node = env.running_machine("worker", json!({"spec": {"clusterName": "c"}})).await;
    env.running_machine("bystander", json!({})).await;

    env.delete(CLUSTER, "c").await;
    env.until_condition(CLUSTER, "c", "Deleting", "True/WaitingForWorkersDeletion", "worker").await;
    assert!(!env.get(PLANE, "c").await.is_deleting());
    env.finish_deleting(SERVER, "worker").await;

    env.until_condition(CLUSTER, "c", "Deleting", "True/WaitingForControlPlaneDeletion", "Plane c").await;
    assert_eq!((env.find(MACHINE, "worker").await, env.find(NODE, &node).await), (None, None));
    assert!(!env.get(NETWORK, "c").await.is_deleting());
    env.finish_deleting(PLANE, "c").await;

    env.until_condition(CLUSTER, "c", "Deleting", "True/WaitingForInfrastructureDeletion", "Network c").await;
    env.finish_deleting(NETWORK, "c").await;
    env.until_gone(CLUSTER, "c").await;
    assert!(!env.get(MACHINE, "bystander").await.is_deleting());
}

#[tokio::test]
async fn paused_cluster_deletes_nothing() {
    let env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    env.annotate(CLUSTER, "main", "cluster.x-k8s.io/paused", Some("")).await;
    env.delete(CLUSTER, "main").await;
    let generation = env.get(CLUSTER, "main").await["metadata"]["generation"].take();
    let cluster = env
        .until(CLUSTER, "main", |cluster| cluster.condition("Paused")["observedGeneration"] == generation)
        .await;
    assert_eq!(cluster.status_reason("Paused"), "True/Paused");
    assert!(!env.get(MACHINE, "m").await.is_deleting());
}

#[tokio::test]
async fn topology_is_kept_and_reported_as_unsupported() {
    let env = TestEnv::new().await;
    let topology = json!({"classRef": {"name": "class"}, "version": "v1.34.3", "variables": [{"name": "a", "value": {"b": 1}}]});
    env.create(CLUSTER, "c", json!({"spec": {"topology": topology}})).await;
    let cluster =
        env.until_condition(CLUSTER, "c", "TopologyReconciled", "False/Unsupported", "ClusterClass").await;
    assert_eq!(cluster["spec"]["topology"], topology);
}
