//! An instance is not ended under a Node that is, or may be, its Machine's.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::env::*;

const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// Deletes the Machine, and shows that the Node holds it without being touched.
async fn is_held_by(env: &TestEnv, machine: &str, node: &str, words: &str) {
    env.pod(machine, node, json!({})).await;
    env.delete(MACHINE, machine).await;
    let held = env.until_deletion_waits(machine, DRAINING, words).await;
    assert!(held.message("Deleting").contains(node), "{held}");
    assert!(env.is_intact(SERVER, machine).await && env.is_intact(POD, machine).await);
    assert_eq!(env.get(NODE, node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn a_node_that_registered_again_without_its_id_holds_the_instance_until_something_releases_it() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    for release in ["timeout", "skip", "force", "empty", "deleted"] {
        let node = env.running_machine(release, json!({})).await;
        env.delete(NODE, &node).await;
        env.node(release, "").await;
        is_held_by(&env, release, &node, "no provider ID").await;
        match release {
            "timeout" => env.set_timeouts(release, json!({"nodeDrainTimeoutSeconds": 1})).await,
            "skip" => {
                env.annotate(MACHINE, release, "machine.cluster.x-k8s.io/exclude-node-draining", Some(""))
                    .await
            }
            "force" => env.annotate(MACHINE, release, FORCE_DELETE, Some("")).await,
            "empty" => env.remove_pod(release).await,
            _ => env.delete(NODE, &node).await,
        }
        promptly(env.finish_removal(release)).await;
    }
}

#[tokio::test]
async fn a_node_that_was_never_bound_holds_the_instance_that_it_may_run_on() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    for (name, id, words) in
        [("anonymous", "", "no provider ID"), ("misspelled", "k3s://host", "both go by 10.0.0.10")]
    {
        let (node, address) = (env.node(name, id).await, format!("10.0.0.{}", name.len()));
        let addresses = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        env.patch_status(NODE, &node, addresses.clone()).await;
        env.server(name, &env.provider_id(name)).await;
        env.patch(SERVER, name, json!({"status": addresses})).await;
        env.machine(name, SERVER, json!({})).await;
        env.until(MACHINE, name, |machine| machine["status"]["phase"] == "Provisioned").await;
        is_held_by(&env, name, &node, words).await;
        // Otherwise it could also hold the next Machine, if that is made within the same second.
        env.delete(NODE, &node).await;
    }

    env.pending_machine("unreported").await;
    let node = env.node("ip-10-0-0-7", &env.provider_id("i-7")).await;
    is_held_by(&env, "unreported", &node, "has no provider ID yet").await;
    env.provision("unreported", &env.provider_id("i-7")).await;
    promptly(env.finish_evicting("unreported")).await;
}

#[tokio::test]
async fn an_outage_holds_a_machine_without_an_id_once_its_provider_has_begun() {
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
async fn a_node_that_was_bound_under_an_earlier_id_is_drained_and_goes_once_its_lease_has_stopped() {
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
async fn a_node_is_drained_although_its_providers_object_is_missing() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn a_node_with_a_taint_from_the_year_9999_is_drained_and_keeps_the_taint() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    let taint = json!({"key": "odd", "effect": "NoSchedule", "timeAdded": "9999-12-31T23:59:59Z"});
    env.patch(NODE, &node, json!({"spec": {"taints": [taint]}})).await;
    let ours = json!({"key": "ours", "effect": "NoSchedule", "propagation": "Always"});
    env.patch(MACHINE, "m", json!({"spec": {"taints": [ours]}})).await;
    let tainted = env.until(NODE, &node, |node| items(&node["spec"]["taints"]).len() == 2).await;
    assert_eq!(tainted["spec"]["taints"][0], taint);

    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.let_drain_finish().await;
    env.finish_removal("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_node_that_cannot_be_decoded_holds_what_it_may_concern_and_is_named() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let node = env.running_machine("m", json!({})).await;
    env.running_machine("bystander", json!({})).await;
    // With a label of this name, the managed fields are decoded too.
    let entry = json!({
        "manager": "odd", "operation": "Update", "apiVersion": "v1", "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:providerID": {}}},
    });
    let damage = json!({"metadata": {"labels": {"spec": ""}, "managedFields": [entry]}}).to_string();
    env.kubectl.run(&["patch", "node", &node, "--type=merge", "-p", &damage], "").await.unwrap();
    let words = format!("Node {node} cannot be decoded");
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/InspectionFailed", &words).await;

    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, &words).await;
    env.remove_machine("bystander").await;
    assert!(env.is_intact(SERVER, "m").await);
    let repair = json!({"metadata": {"managedFields": [{}]}});
    env.patch(NODE, &node, repair).await;
    promptly(env.finish_removal("m")).await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_drain_that_has_finished_does_not_cover_pods_that_cannot_be_listed() {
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
async fn a_node_that_the_watch_has_not_brought_is_drained() {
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
    // Its watch is renewed every 3 s, so this many show that passes have come and gone.
    eventually("lists", async || (calls.load(Relaxed) > 4).then_some(()).ok_or("too few".into())).await;
    assert!(env.is_intact(SERVER, "m").await);
    proxy.freeze("");
    env.finish_evicting("app").await;
}

#[tokio::test]
async fn a_node_that_the_watch_brings_during_the_list_is_drained() {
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
    // The cache has the later Node, so it has the earlier one too.
    env.until_available("witness").await;
    drop(list);
    env.finish_evicting("app").await;
}

#[tokio::test]
async fn the_last_control_plane_machine_keeps_its_node_unless_the_control_plane_outlives_it() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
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
async fn a_control_plane_that_outlives_its_machine_is_remembered_through_a_restart_and_an_outage() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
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
