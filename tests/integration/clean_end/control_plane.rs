//! A cluster that will never answer again is not waited for.

use machinist_testkit::Tasks;

use crate::{clouds::fake::*, env::*};

/// Longer than the outage after which a deleted control plane counts as stopped, which is 10 s.
const LONG_OUTAGE: std::time::Duration = std::time::Duration::from_secs(11);

async fn create_cluster(env: &TestEnv, tcp_proxy: &TcpProxy) {
    let initialized = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    env.create_with_finalizer(PLANE, "c", initialized).await;
    env.secret("c-kubeconfig", &tcp_proxy.kubeconfig.to_string()).await;
    env.create(CLUSTER, "c", json!({"spec": {"controlPlaneRef": PLANE.reference("c")}})).await;
}

/// Creates the Cluster `c` with a control-plane object, and the worker `m` whose drain is blocked.
async fn cluster_with_control_plane() -> (TestEnv, TcpProxy) {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    create_cluster(&env, &tcp_proxy).await;
    env.blocked_machine("m", in_cluster("c")).await;
    (env, tcp_proxy)
}

#[tokio::test]
async fn machine_is_drained_while_its_deleted_control_plane_answers_and_goes_once_that_has_stopped() {
    let (env, tcp_proxy) = cluster_with_control_plane().await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 0})).await;
    env.delete(PLANE, "c").await;
    env.until_condition(CLUSTER, "c", "ControlPlaneDeleting", "True/Deleting", "Plane c").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;

    tcp_proxy.set(ProxyState::Cut);
    env.finish_removal("m").await;
    assert!(env.until_event("m", "Deleted").await.contains("its control plane is being deleted"));
    assert!(env.list(TOMBSTONE).await.is_empty() && env.is_intact(CLUSTER, "c").await);
}

#[tokio::test]
async fn deletion_of_the_control_plane_is_remembered_after_its_object_is_gone_and_across_a_restart() {
    let (mut env, tcp_proxy) = cluster_with_control_plane().await;
    env.delete(PLANE, "c").await;
    env.until_condition(CLUSTER, "c", "ControlPlaneDeleting", "True/Deleting", "").await;
    env.kill();
    tcp_proxy.set(ProxyState::Cut);
    env.strip_finalizers(PLANE, "c").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.finish_removal("m").await;
}

#[tokio::test]
async fn control_plane_object_that_is_only_missing_does_not_skip_the_drain() {
    let (mut env, tcp_proxy) = cluster_with_control_plane().await;
    env.kill();
    tcp_proxy.set(ProxyState::Cut);
    env.strip_finalizers(PLANE, "c").await;
    env.delete(PLANE, "c").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until_deletion_waits("m", DRAINING, "cannot be reached").await;
    until_after(now() + LONG_OUTAGE).await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
}

#[tokio::test]
async fn deleted_control_plane_that_refuses_our_requests_does_not_skip_the_drain() {
    let (env, _tcp_proxy) = cluster_with_control_plane().await;
    env.delete(PLANE, "c").await;
    env.until_condition(CLUSTER, "c", "ControlPlaneDeleting", "True/Deleting", "").await;
    env.set_kubeconfig("c", &env.kubeconfig_of("nobody")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "forbidden").await;
    until_after(now() + LONG_OUTAGE).await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
}

#[tokio::test]
async fn machine_whose_instance_the_cloud_no_longer_finds_goes_after_its_control_plane() {
    let (mut fixture, tasks) = (CloudFixture::<Ec2>::new(&[]).await, Tasks::default());
    let tcp_proxy = TcpProxy::passthrough(fixture.kubeconfig(), &tasks).await.unwrap();
    create_cluster(&fixture, &tcp_proxy).await;
    fixture.create(Ec2::KIND, "m", json!({"spec": fixture.cloud.backend.spec()})).await;
    fixture.machine("m", Ec2::KIND, in_cluster("c")).await;
    let (id, _) = fixture.until_joined("m").await;
    fixture.delete(PLANE, "c").await;
    fixture.until_condition(CLUSTER, "c", "ControlPlaneDeleting", "True/Deleting", "").await;
    fixture.crash();
    tcp_proxy.set(ProxyState::Cut);
    fixture.cloud.backend.destroy(&id).await;
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.delete(MACHINE, "m").await;
    fixture.restart(&[SHORT_SETTLE]);
    fixture.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn worker_goes_after_every_control_plane_machine_was_deleted() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.running_machine("first", merged(in_cluster("c"), labelled("cluster.x-k8s.io/control-plane", "")))
        .await;
    env.blocked_machine("m", in_cluster("c")).await;
    env.delete(MACHINE, "first").await;
    env.until_condition(CLUSTER, "c", "ControlPlaneDeleting", "True/Deleting", "every control-plane Machine")
        .await;
    tcp_proxy.set(ProxyState::Cut);
    env.finish_removal("first").await;
    env.remove_machine("m").await;
}

#[tokio::test]
async fn tombstone_ends_with_a_report_once_its_cluster_and_its_kubeconfig_are_gone() {
    let mut env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    let node = env.running_machine("m", merged(in_cluster("c"), annotated(FORCE_DELETE))).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.kill();
    env.delete(SECRET, "c-kubeconfig").await;
    env.start();
    env.remove_machine("m").await;
    let tombstone = env.until_tombstone().await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/DeletingNode", "does not exist").await;

    env.delete(CLUSTER, "c").await;
    let event = promptly(env.until_event(&tombstone, "ClusterGone")).await;
    assert!(event.starts_with("Warning") && event.contains(&node), "{event}");
    assert!(env.list(TOMBSTONE).await.is_empty());
}
