//! A workload cluster that refuses connections, hangs or changes its address affects only its own Machines.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::env::*;

/// More Machines than the controller reconciles concurrently across all Clusters.
const MACHINE_COUNT: usize = 270;

/// Asserts that `steps` finish within ten seconds. Call this right after a cluster becomes reachable again.
async fn within_ten_seconds(steps: impl Future<Output = Value>) {
    let start = Instant::now();
    steps.await;
    assert!(start.elapsed() < Duration::from_secs(10), "it took {:?}", start.elapsed());
}

async fn until_all(env: &TestEnv, what: &str, condition: impl Fn(&Value) -> bool) {
    // Poll slowly, because each poll lists many Machines.
    let (deadline, mut remaining) = (Instant::now() + Duration::from_mins(3), usize::MAX);
    while remaining > 0 {
        assert!(Instant::now() < deadline, "{remaining} Machines are not {what}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        remaining = env
            .list(MACHINE)
            .await
            .iter()
            .filter(|it| it["spec"]["clusterName"] == "a" && !condition(it))
            .count();
    }
}

#[tokio::test]
async fn hung_cluster_with_many_machines_honors_timeouts_and_does_not_delay_other_clusters() {
    // Use a separate API server, so that these Nodes do not slow down the controllers of other tests.
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("a", &tcp_proxy.kubeconfig).await;
    let timeouts =
        json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1, "nodeVolumeDetachTimeoutSeconds": 1}}});
    let machine_names = || stream::iter((0..MACHINE_COUNT).map(|index| format!("a{index}")));
    let create = async |name: String| {
        env.server(&name, &env.provider_id(&name)).await;
        env.node(&name, &env.provider_id(&name)).await;
        env.machine(&name, SERVER, merged(in_cluster("a"), timeouts.clone())).await;
    };
    machine_names().for_each(create).await;
    until_all(&env, "running", |machine| machine["status"]["phase"] == "Running").await;
    env.running_machine("b", json!({})).await;

    // Unpausing the Cluster starts all deletions at once, before the controller has noticed the hang.
    env.patch(CLUSTER, "a", json!({"spec": {"paused": true}})).await;
    machine_names().for_each(async |name| env.delete(MACHINE, &name).await).await;
    until_all(&env, "paused", |machine| {
        machine.condition("Paused")["observedGeneration"] == machine["metadata"]["generation"]
    })
    .await;
    tcp_proxy.set(ProxyState::Hung);
    env.patch(CLUSTER, "a", json!({"spec": {"paused": false}})).await;
    env.delete(MACHINE, "b").await;
    promptly(env.until(SERVER, "b", Object::is_deleting)).await;
    promptly(env.finish_removal("b")).await;
    until_all(&env, "past their timeouts", |machine| {
        machine.status_reason("Deleting") == REMOVING
            && machine.message("NodeDrained").contains("no answer within 12s")
    })
    .await;
}

#[tokio::test]
async fn drain_waits_during_an_outage_and_resumes_within_ten_seconds() {
    // A new connection lists every Node, and the shared API server also has those of other tests.
    let (plane, _) = TestEnv::with_own_control_plane().await;
    for (state, cause) in [(ProxyState::Cut, ""), (ProxyState::Hung, "no answer within 12s")] {
        let mut env = TestEnv::on(plane.kubectl()).await;
        env.start();
        let tcp_proxy = env.tcp_proxy().await;
        env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
        let node = env.running_machine("m", in_cluster("c")).await;
        env.pod("app", &node, json!({})).await;
        tcp_proxy.set(state);

        let began = Instant::now();
        env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", cause).await;
        assert!(began.elapsed() < Duration::from_secs(22), "it was reported after {:?}", began.elapsed());
        env.delete(MACHINE, "m").await;
        env.until_deletion_waits("m", DRAINING, &format!("cluster c cannot be reached: {cause}")).await;
        assert!(env.is_intact(SERVER, "m").await);

        tcp_proxy.set(ProxyState::Up);
        within_ten_seconds(env.until(POD, "app", Object::is_deleting)).await;
    }
}

#[tokio::test]
async fn drain_uses_a_new_kubeconfig_unless_it_points_to_another_cluster() {
    let (env, plane) = (TestEnv::new().await, start_control_plane().await);
    let (tcp_proxy, other) = (env.tcp_proxy().await, TestEnv::on(plane.kubectl()).await);
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let node = env.blocked_machine("m", in_cluster("c")).await;
    other.create(NODE, &node, json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.running_machine("written-off", in_cluster("c")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;

    env.set_kubeconfig("c", &other.kubeconfig()).await;
    env.until_deletion_waits("m", DRAINING, "points to another cluster").await;
    env.annotate(MACHINE, "written-off", "machinist.cluster.x-k8s.io/cluster-uid", None).await;
    env.remove_machine("written-off").await;
    tcp_proxy.set(ProxyState::Hung);
    env.set_kubeconfig("c", &env.kubeconfig()).await;
    within_ten_seconds(env.until_deletion_waits("m", DRAINING, "quorum")).await;
    env.delete(PDB, "quorum").await;
    promptly(env.finish_evicting("db")).await;
    env.finish_removal("m").await;
    assert_eq!(other.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn outage_does_not_restart_the_drain_of_a_machine_waiting_for_its_pre_terminate_hook() {
    let mut env = TestEnv::new().await;
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.running_machine("m", merged(in_cluster("c"), annotated(PRE_TERMINATE_HOOK))).await;
    env.delete(MACHINE, "m").await;
    let before = env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    tcp_proxy.set(ProxyState::Cut);
    env.start();
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    assert_eq!(env.after_next_reconcile("m").await.message("Deleting"), before.message("Deleting"));
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.until(SERVER, "m", Object::is_deleting).await;
}

#[tokio::test]
async fn cluster_that_was_never_reachable_does_not_block_machine_deletion() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    tcp_proxy.set(ProxyState::Cut);
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, in_cluster("c")).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/ConnectionDown", "").await;
    env.remove_machine("m").await;
    assert!(env.until_event("m", "Deleted").await.contains("never been initialized"));
    assert_eq!(env.list(TOMBSTONE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn drain_resumes_within_ten_seconds_after_its_connections_are_silently_dropped() {
    let (_plane, mut env) = TestEnv::with_own_control_plane().await;
    env.start();
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.blocked_machine("m", in_cluster("c")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.after_next_reconcile("m").await;
    tcp_proxy.set(ProxyState::Hung);
    env.delete(PDB, "quorum").await;
    tcp_proxy.set(ProxyState::Up);
    within_ten_seconds(env.until(POD, "db", Object::is_deleting)).await;
}

#[tokio::test]
async fn drain_is_not_skipped_after_a_restart_when_the_cluster_object_is_gone() {
    let mut env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    env.blocked_machine("m", merged(in_cluster("c"), labelled("cluster.x-k8s.io/set-name", "unowned"))).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.kill();
    env.strip_finalizers(CLUSTER, "c").await;
    env.delete(CLUSTER, "c").await;
    env.start();
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
}
