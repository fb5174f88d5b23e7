//! An instance is not deleted while an undrained Node belongs, or may belong, to its Machine.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::env::*;

const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// Deletes the Machine, and asserts that the Node blocks the deletion and is neither cordoned nor drained.
async fn assert_node_blocks_deletion(env: &TestEnv, machine: &str, node: &str, text: &str) {
    env.pod(machine, node, json!({})).await;
    env.delete(MACHINE, machine).await;
    let blocked = env.until_deletion_waits(machine, DRAINING, text).await;
    assert!(blocked.message("Deleting").contains(node), "{blocked}");
    assert!(env.is_intact(SERVER, machine).await && env.is_intact(POD, machine).await);
    assert_eq!(env.get(NODE, node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn node_that_registers_again_without_a_provider_id_blocks_instance_deletion_until_resolved() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    for resolution in ["timeout", "skip", "force", "empty", "deleted"] {
        let node = env.running_machine(resolution, json!({})).await;
        env.delete(NODE, &node).await;
        env.node(resolution, "").await;
        assert_node_blocks_deletion(&env, resolution, &node, "no provider ID").await;
        match resolution {
            "timeout" => env.set_timeouts(resolution, json!({"nodeDrainTimeoutSeconds": 1})).await,
            "skip" => {
                env.annotate(MACHINE, resolution, "machine.cluster.x-k8s.io/exclude-node-draining", Some(""))
                    .await
            }
            "force" => env.annotate(MACHINE, resolution, FORCE_DELETE, Some("")).await,
            "empty" => env.remove_pod(resolution).await,
            _ => env.delete(NODE, &node).await,
        }
        promptly(env.finish_removal(resolution)).await;
    }
}

#[tokio::test]
async fn unmatched_node_blocks_deletion_of_the_instance_that_it_may_run_on() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    for (name, id, text) in
        [("anonymous", "", "no provider ID"), ("misspelled", "k3s://host", "are both known as 10.0.0.10")]
    {
        let (node, address) = (env.node(name, id).await, format!("10.0.0.{}", name.len()));
        let addresses = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        env.patch_status(NODE, &node, addresses.clone()).await;
        env.server(name, &env.provider_id(name)).await;
        env.patch(SERVER, name, json!({"status": addresses})).await;
        env.machine(name, SERVER, json!({})).await;
        env.until(MACHINE, name, |machine| machine["status"]["phase"] == "Provisioned").await;
        assert_node_blocks_deletion(&env, name, &node, text).await;
        // Otherwise this Node could also block the next Machine, if that Machine is created within the same
        // second.
        env.delete(NODE, &node).await;
    }

    env.pending_machine("unreported").await;
    let node = env.node("ip-10-0-0-7", &env.provider_id("i-7")).await;
    assert_node_blocks_deletion(&env, "unreported", &node, "has no provider ID yet").await;
    env.provision("unreported", &env.provider_id("i-7")).await;
    promptly(env.finish_evicting("unreported")).await;
}

#[tokio::test]
async fn outage_blocks_deletion_of_a_machine_without_a_provider_id_once_provisioning_has_started() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.until_condition(CLUSTER, "c", "ControlPlaneInitialized", "True/Initialized", "").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    env.create_with_finalizer(SERVER, "m", json!({})).await;
    env.until_observed(&env.machine("m", SERVER, in_cluster("c")).await).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "cannot be reached").await;
    assert!(env.is_intact(SERVER, "m").await);
    tcp_proxy.set(ProxyState::Up);
    env.finish_removal("m").await;
}

#[tokio::test]
async fn node_with_a_previous_provider_id_is_drained_and_deleted_once_its_lease_is_no_longer_renewed() {
    let env = TestEnv::new().await;
    let first = env.blocked_machine("m", json!({})).await;
    env.heartbeat(&first, 1).await;
    env.provision("m", &env.provider_id("rebuilt")).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &first).await;
    let second = env.node("rebuilt", &env.provider_id("rebuilt")).await;
    env.until(MACHINE, "m", |machine| node_of(machine) == second).await;
    env.pod("app", &second, json!({})).await;

    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.let_drain_finish().await;
    env.finish_removal("m").await;
    for node in [first, second] {
        env.until_gone(NODE, &node).await;
    }
}

#[tokio::test]
async fn node_is_drained_even_if_the_infrastructure_object_is_missing() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn node_with_a_taint_from_the_year_9999_is_drained_and_keeps_the_taint() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    let taint = json!({"key": "odd", "effect": "NoSchedule", "timeAdded": "9999-12-31T23:59:59Z"});
    env.patch(NODE, &node, json!({"spec": {"taints": [taint]}})).await;
    let machine_taint = json!({"key": "ours", "effect": "NoSchedule", "propagation": "Always"});
    env.patch(MACHINE, "m", json!({"spec": {"taints": [machine_taint]}})).await;
    let tainted = env.until(NODE, &node, |node| items(&node["spec"]["taints"]).len() == 2).await;
    assert_eq!(tainted["spec"]["taints"][0], taint);

    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.let_drain_finish().await;
    env.finish_removal("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn undecodable_node_is_reported_and_blocks_only_the_machine_that_it_may_belong_to() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    let proxy = FaultProxy::on(&env).await;
    proxy.corrupt(r#""key":"corrupt""#, r#""key":1"#);
    env.start();
    let node = env.running_machine("m", json!({})).await;
    env.running_machine("bystander", json!({})).await;
    env.patch(NODE, &node, json!({"spec": {"taints": [{"key": "corrupt", "effect": "NoSchedule"}]}})).await;
    let text = format!("Node {node} cannot be decoded");
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/InspectionFailed", &text).await;

    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, &text).await;
    env.remove_machine("bystander").await;
    assert!(env.is_intact(SERVER, "m").await);
    env.patch(NODE, &node, json!({"spec": {"taints": null}})).await;
    promptly(env.finish_removal("m")).await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn failure_to_list_pods_blocks_deletion_even_after_a_finished_drain() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    proxy.handle(|call| if call.is("GET", "/pods") { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.until_deletion_waits("m", DRAINING, "cannot list pods").await;
    assert!(env.is_intact(SERVER, "m").await);
    proxy.handle(|_| ProxyAction::Forward);
    env.finish_removal("m").await;
}

#[tokio::test]
async fn node_missing_from_a_stale_cache_is_drained() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/InspectionFailed", "waiting for a Node").await;
    proxy.freeze("nodes");
    let node = env.node("m", &env.provider_id("m")).await;
    env.pod("app", &node, json!({})).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    proxy.handle(move |call| {
        counter.fetch_add(call.is("GET", "/nodes").into(), Relaxed);
        ProxyAction::Forward
    });
    env.delete(MACHINE, "m").await;
    // The Node watch is renewed every 3 s, so this number of calls shows that several reconciles have
    // finished.
    eventually("several Node requests", async || {
        (calls.load(Relaxed) > 4).then_some(()).ok_or("too few".into())
    })
    .await;
    assert!(env.is_intact(SERVER, "m").await);
    proxy.freeze("");
    env.finish_evicting("app").await;
}

#[tokio::test]
async fn node_that_reaches_the_cache_during_the_live_list_is_drained() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    for name in ["m", "witness"] {
        env.server(name, &env.provider_id(name)).await;
        env.machine(name, SERVER, json!({})).await;
        env.until_condition(MACHINE, name, "NodeReady", "Unknown/InspectionFailed", "waiting for a Node")
            .await;
    }
    proxy.freeze("nodes");
    let node = env.node("m", &env.provider_id("m")).await;
    env.pod("app", &node, json!({})).await;
    env.node("witness", &env.provider_id("witness")).await;
    let list = proxy.delay("GET", "/nodes");
    env.delete(MACHINE, "m").await;
    let list = list.await;
    proxy.freeze("");
    // The cache has the Node that was created later, so it also has the Node of `m`.
    env.until_available("witness").await;
    drop(list);
    env.finish_evicting("app").await;
}

#[tokio::test]
async fn node_of_the_last_control_plane_machine_is_kept_unless_an_unmanaged_control_plane_node_exists() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let role = || labelled(CONTROL_PLANE, "");
    let (first, last) =
        (env.running_machine("first", role()).await, env.running_machine("last", role()).await);
    env.pod("app", &last, json!({})).await;
    env.remove_machine("first").await;
    env.remove_machine("last").await;
    assert_eq!(env.find(NODE, &first).await, None);
    assert!(env.is_intact(NODE, &last).await && env.is_intact(POD, "app").await);

    let unmanaged = env.node("unmanaged", &env.provider_id("unmanaged")).await;
    env.patch(NODE, &unmanaged, labelled("node-role.kubernetes.io/control-plane", "")).await;
    let only = env.running_machine("only", role()).await;
    env.pod("other", &only, json!({})).await;
    env.delete(CLUSTER, "main").await;
    env.finish_evicting("other").await;
    env.finish_removal("only").await;
    assert_eq!(env.find(NODE, &only).await, None);
}

#[tokio::test]
async fn unmanaged_control_plane_node_is_remembered_across_a_restart_and_an_outage() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let unmanaged = env.node("unmanaged", &env.provider_id("unmanaged")).await;
    env.patch(NODE, &unmanaged, labelled("node-role.kubernetes.io/control-plane", "")).await;
    let node = env.running_machine("only", merged(labelled(CONTROL_PLANE, ""), in_cluster("c"))).await;
    env.until_condition(MACHINE, "only", "ControlPlaneShared", "True/NodeWithoutMachine", "").await;
    env.pod("app", &node, json!({})).await;

    env.kill();
    tcp_proxy.set(ProxyState::Cut);
    env.set_readiness(&unmanaged, "Unknown").await;
    env.delete(MACHINE, "only").await;
    env.start();
    env.until_deletion_waits("only", DRAINING, "cannot be reached").await;
    tcp_proxy.set(ProxyState::Up);
    env.finish_evicting("app").await;
    env.finish_removal("only").await;
}
