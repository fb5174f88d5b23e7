//! An instance is not ended under a Node that is, or may be, its Machine's.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::world::*;

const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// Deletes the Machine, and shows that the Node holds it without being touched.
async fn is_held_by(world: &World, machine: &str, node: &str, words: &str) {
    world.pod(machine, node, json!({})).await;
    world.delete(MACHINE, machine).await;
    let held = world.until_held(machine, DRAINING, words).await;
    assert!(held.message("Deleting").contains(node), "{held}");
    assert!(world.is_intact(SERVER, machine).await && world.is_intact(POD, machine).await);
    assert_eq!(world.get(NODE, node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn a_node_that_registered_again_without_its_id_holds_the_instance_until_something_releases_it() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    for release in ["timeout", "skip", "force", "empty", "deleted"] {
        let node = world.running_machine(release, json!({})).await;
        world.delete(NODE, &node).await;
        world.node(release, "").await;
        is_held_by(&world, release, &node, "no provider ID").await;
        match release {
            "timeout" => world.set_timeouts(release, json!({"nodeDrainTimeoutSeconds": 1})).await,
            "skip" => {
                world
                    .annotate(MACHINE, release, "machine.cluster.x-k8s.io/exclude-node-draining", Some(""))
                    .await
            }
            "force" => world.annotate(MACHINE, release, FORCE, Some("")).await,
            "empty" => world.remove_pod(release).await,
            _ => world.delete(NODE, &node).await,
        }
        at_once(world.finish_removal(release)).await;
    }
}

#[tokio::test]
async fn a_node_that_was_never_bound_holds_the_instance_that_it_may_run_on() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    for (name, id, words) in
        [("anonymous", "", "no provider ID"), ("misspelled", "k3s://host", "both go by 10.0.0.10")]
    {
        let (node, address) = (world.node(name, id).await, format!("10.0.0.{}", name.len()));
        let addresses = json!({"addresses": [{"type": "InternalIP", "address": address}]});
        world.patch_status(NODE, &node, addresses.clone()).await;
        world.server(name, &world.provider_id(name)).await;
        world.patch(SERVER, name, json!({"status": addresses})).await;
        world.machine(name, SERVER, json!({})).await;
        world.until(MACHINE, name, |machine| machine["status"]["phase"] == "Provisioned").await;
        is_held_by(&world, name, &node, words).await;
        // Otherwise it could also hold the next Machine, if that is made within the same second.
        world.delete(NODE, &node).await;
    }

    world.pending_machine("unreported").await;
    let node = world.node("ip-10-0-0-7", &world.provider_id("i-7")).await;
    is_held_by(&world, "unreported", &node, "has no provider ID yet").await;
    world.provision("unreported", &world.provider_id("i-7")).await;
    at_once(world.finish_evicting("unreported")).await;
}

#[tokio::test]
async fn an_outage_holds_a_machine_without_an_id_once_its_provider_has_begun() {
    let (world, relay) = World::relayed().await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.until_it_says(CLUSTER, "c", "ControlPlaneInitialized", "True/Initialized", "").await;
    relay.set(Line::Cut);
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    world.held(SERVER, "m", json!({})).await;
    world.until_observed(&world.machine("m", SERVER, in_cluster("c")).await).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "cannot be reached").await;
    assert!(world.is_intact(SERVER, "m").await);
    relay.set(Line::Up);
    world.finish_removal("m").await;
}

#[tokio::test]
async fn a_node_that_was_bound_under_an_earlier_id_is_drained_and_goes_once_its_lease_has_stopped() {
    let world = World::new().await;
    let first = world.blocked_machine("m", json!({})).await;
    world.heartbeat(&first, 1).await;
    world.provision("m", &world.provider_id("rebuilt")).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &first).await;
    let second = world.node("rebuilt", &world.provider_id("rebuilt")).await;
    world.until(MACHINE, "m", |machine| node_of(machine) == second).await;
    world.pod("app", &second, json!({})).await;

    world.delete(MACHINE, "m").await;
    world.finish_evicting("app").await;
    world.until_held("m", DRAINING, "quorum").await;
    world.let_drain_finish().await;
    world.finish_removal("m").await;
    for node in [first, second] {
        world.until_gone(NODE, &node).await;
    }
}

#[tokio::test]
async fn a_node_is_drained_although_its_providers_object_is_missing() {
    let world = World::new().await;
    let node = world.blocked_machine("m", json!({})).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    assert!(world.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn a_node_with_a_taint_from_the_year_9999_is_drained_and_keeps_the_taint() {
    let world = World::new().await;
    let node = world.blocked_machine("m", json!({})).await;
    let taint = json!({"key": "odd", "effect": "NoSchedule", "timeAdded": "9999-12-31T23:59:59Z"});
    world.patch(NODE, &node, json!({"spec": {"taints": [taint]}})).await;
    let ours = json!({"key": "ours", "effect": "NoSchedule", "propagation": "Always"});
    world.patch(MACHINE, "m", json!({"spec": {"taints": [ours]}})).await;
    let tainted = world.until(NODE, &node, |node| items(&node["spec"]["taints"]).len() == 2).await;
    assert_eq!(tainted["spec"]["taints"][0], taint);

    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    world.let_drain_finish().await;
    world.finish_removal("m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_node_that_cannot_be_decoded_holds_what_it_may_concern_and_is_named() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    let node = world.running_machine("m", json!({})).await;
    world.running_machine("bystander", json!({})).await;
    // With a label of this name, the managed fields are decoded too.
    let entry = json!({
        "manager": "odd", "operation": "Update", "apiVersion": "v1", "time": "9999-12-31T23:59:59Z",
        "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:providerID": {}}},
    });
    let damage = json!({"metadata": {"labels": {"spec": ""}, "managedFields": [entry]}}).to_string();
    world.kubectl.run(&["patch", "node", &node, "--type=merge", "-p", &damage], "").await.unwrap();
    let words = format!("Node {node} cannot be decoded");
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/InspectionFailed", &words).await;

    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, &words).await;
    world.remove_machine("bystander").await;
    assert!(world.is_intact(SERVER, "m").await);
    let repair = json!({"metadata": {"managedFields": [{}]}});
    world.patch(NODE, &node, repair).await;
    at_once(world.finish_removal("m")).await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_drain_that_has_finished_does_not_cover_pods_that_cannot_be_listed() {
    let (world, tap) = World::tapped().await;
    world.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    tap.handle(|call| if call.is("GET", "/pods") { Handling::Forbid } else { Handling::Pass });
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    world.until_held("m", DRAINING, "cannot list pods").await;
    assert!(world.is_intact(SERVER, "m").await);
    tap.handle(|_| Handling::Pass);
    world.finish_removal("m").await;
}

#[tokio::test]
async fn a_node_that_the_watch_has_not_brought_is_drained() {
    let (world, tap) = World::tapped().await;
    world.server("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/InspectionFailed", "waiting for a Node").await;
    tap.freeze("nodes");
    let node = world.node("m", &world.provider_id("m")).await;
    world.pod("app", &node, json!({})).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    tap.handle(move |call| {
        counter.fetch_add(call.is("GET", "/nodes").into(), Relaxed);
        Handling::Pass
    });
    world.delete(MACHINE, "m").await;
    // Its watch is renewed every 3 s, so this many show that passes have come and gone.
    eventually("lists", async || (calls.load(Relaxed) > 4).then_some(()).ok_or("too few".into())).await;
    assert!(world.is_intact(SERVER, "m").await);
    tap.freeze("");
    world.finish_evicting("app").await;
}

#[tokio::test]
async fn a_node_that_the_watch_brings_during_the_list_is_drained() {
    let (world, tap) = World::tapped().await;
    for name in ["m", "witness"] {
        world.server(name, &world.provider_id(name)).await;
        world.machine(name, SERVER, json!({})).await;
        world
            .until_it_says(MACHINE, name, "NodeReady", "Unknown/InspectionFailed", "waiting for a Node")
            .await;
    }
    tap.freeze("nodes");
    let node = world.node("m", &world.provider_id("m")).await;
    world.pod("app", &node, json!({})).await;
    world.node("witness", &world.provider_id("witness")).await;
    let list = tap.delay("GET", "/nodes");
    world.delete(MACHINE, "m").await;
    let list = list.await;
    tap.freeze("");
    // The cache has the later Node, so it has the earlier one too.
    world.until_available("witness").await;
    drop(list);
    world.finish_evicting("app").await;
}

#[tokio::test]
async fn the_last_control_plane_machine_keeps_its_node_unless_the_control_plane_outlives_it() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    let role = || labelled(CONTROL_PLANE, "");
    let (first, last) =
        (world.running_machine("first", role()).await, world.running_machine("last", role()).await);
    world.pod("app", &last, json!({})).await;
    world.remove_machine("first").await;
    world.remove_machine("last").await;
    assert_eq!(world.find(NODE, &first).await, None);
    assert!(world.is_intact(NODE, &last).await && world.is_intact(POD, "app").await);

    let unmanaged = world.node("unmanaged", &world.provider_id("unmanaged")).await;
    world.patch(NODE, &unmanaged, labelled("node-role.kubernetes.io/control-plane", "")).await;
    let only = world.running_machine("only", role()).await;
    world.pod("other", &only, json!({})).await;
    world.delete(CLUSTER, "main").await;
    world.finish_evicting("other").await;
    world.finish_removal("only").await;
    assert_eq!(world.find(NODE, &only).await, None);
}

#[tokio::test]
async fn a_control_plane_that_outlives_its_machine_is_remembered_through_a_restart_and_an_outage() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    let relay = Relay::to(world.kubeconfig()).await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    let unmanaged = world.node("unmanaged", &world.provider_id("unmanaged")).await;
    world.patch(NODE, &unmanaged, labelled("node-role.kubernetes.io/control-plane", "")).await;
    let node = world.running_machine("only", merged(labelled(CONTROL_PLANE, ""), in_cluster("c"))).await;
    world.until_it_says(MACHINE, "only", "ControlPlaneShared", "True/NodeWithoutMachine", "").await;
    world.pod("app", &node, json!({})).await;

    world.kill();
    relay.set(Line::Cut);
    world.set_readiness(&unmanaged, "Unknown").await;
    world.delete(MACHINE, "only").await;
    world.start();
    world.until_held("only", DRAINING, "cannot be reached").await;
    relay.set(Line::Up);
    world.finish_evicting("app").await;
    world.finish_removal("only").await;
}
