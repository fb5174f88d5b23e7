//! A workload cluster that refuses, hangs or moves affects only its own Machines.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::env::*;

/// More than the controller works on at once, in all its clusters together.
const FLEET: usize = 270;

/// For what must follow from a cluster's return.
async fn picked_up(steps: impl Future<Output = Value>) {
    let returned = Instant::now();
    steps.await;
    assert!(returned.elapsed() < Duration::from_secs(10), "it took {:?}", returned.elapsed());
}

async fn until_all(env: &TestEnv, what: &str, holds: impl Fn(&Value) -> bool) {
    // Slowly, since each look is a long list.
    let (deadline, mut behind) = (Instant::now() + Duration::from_mins(3), usize::MAX);
    while behind > 0 {
        assert!(Instant::now() < deadline, "{behind} Machines are not {what}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        behind = env
            .list(MACHINE)
            .await
            .iter()
            .filter(|it| it["spec"]["clusterName"] == "a" && !holds(it))
            .count();
    }
}

#[tokio::test]
async fn a_fleet_whose_cluster_hangs_keeps_its_timeouts_and_delays_no_other_cluster() {
    // On a control plane of its own, so that its Nodes do not burden every other test's controller.
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("a", &tcp_proxy.kubeconfig).await;
    let timeouts =
        json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1, "nodeVolumeDetachTimeoutSeconds": 1}}});
    let fleet = || stream::iter((0..FLEET).map(|index| format!("a{index}")));
    let create = async |name: String| {
        env.server(&name, &env.provider_id(&name)).await;
        env.node(&name, &env.provider_id(&name)).await;
        env.machine(&name, SERVER, merged(in_cluster("a"), timeouts.clone())).await;
    };
    fleet().for_each(create).await;
    until_all(&env, "running", |machine| machine["status"]["phase"] == "Running").await;
    env.running_machine("b", json!({})).await;

    // The pause lets all the deletions begin at one instant, before the hang has been noticed.
    env.patch(CLUSTER, "a", json!({"spec": {"paused": true}})).await;
    fleet().for_each(async |name| env.delete(MACHINE, &name).await).await;
    until_all(&env, "paused", |machine| {
        machine.condition("Paused")["observedGeneration"] == machine["metadata"]["generation"]
    })
    .await;
    tcp_proxy.set(ProxyState::Hung);
    env.patch(CLUSTER, "a", json!({"spec": {"paused": false}})).await;
    promptly(env.remove_machine("b")).await;
    until_all(&env, "past their timeouts", |machine| {
        machine.status_reason("Deleting") == REMOVING
            && machine.message("NodeDrained").contains("no answer within 8s")
    })
    .await;
}

#[tokio::test]
async fn a_drain_waits_out_an_outage_and_resumes_within_ten_seconds() {
    for (state, cause) in [(ProxyState::Cut, ""), (ProxyState::Hung, "no answer within 8s")] {
        let env = TestEnv::new().await;
        let tcp_proxy = env.tcp_proxy().await;
        env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
        let node = env.running_machine("m", in_cluster("c")).await;
        env.pod("app", &node, json!({})).await;
        tcp_proxy.set(state);

        env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", cause).await;
        env.delete(MACHINE, "m").await;
        env.until_deletion_waits("m", DRAINING, &format!("cluster c cannot be reached: {cause}")).await;
        assert!(env.is_intact(SERVER, "m").await);

        tcp_proxy.set(ProxyState::Up);
        picked_up(env.until(POD, "app", Object::is_deleting)).await;
    }
}

#[tokio::test]
async fn a_drain_follows_a_new_kubeconfig_but_not_into_another_cluster() {
    let (env, plane) = (TestEnv::new().await, start_control_plane().await);
    let (tcp_proxy, other) = (env.tcp_proxy().await, TestEnv::on(plane.kubectl()).await);
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let node = env.blocked_machine("m", in_cluster("c")).await;
    other.create(NODE, &node, json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.running_machine("written-off", in_cluster("c")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;

    env.set_kubeconfig("c", &other.kubeconfig()).await;
    env.until_deletion_waits("m", DRAINING, "leads to another cluster").await;
    env.annotate(MACHINE, "written-off", "machinist.cluster.x-k8s.io/cluster-uid", None).await;
    env.remove_machine("written-off").await;
    tcp_proxy.set(ProxyState::Hung);
    env.set_kubeconfig("c", &env.kubeconfig()).await;
    picked_up(env.until_deletion_waits("m", DRAINING, "quorum")).await;
    env.delete(PDB, "quorum").await;
    promptly(env.finish_evicting("db")).await;
    env.finish_removal("m").await;
    assert_eq!(other.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn an_outage_does_not_send_a_drained_machine_back_from_its_hook() {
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
async fn a_cluster_that_never_answered_holds_no_machine() {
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
async fn a_drain_whose_connections_all_die_in_silence_resumes_within_ten_seconds() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.blocked_machine("m", in_cluster("c")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.after_next_reconcile("m").await;
    tcp_proxy.set(ProxyState::Hung);
    env.delete(PDB, "quorum").await;
    tcp_proxy.set(ProxyState::Up);
    picked_up(env.until(POD, "db", Object::is_deleting)).await;
}

#[tokio::test]
async fn a_restart_does_not_skip_the_drain_of_a_machine_whose_cluster_object_has_vanished() {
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
