//! Once the instance is gone its Node goes too, whenever it registered and whatever else happened.

use machinist_actuator::State;
use rustix::process::Signal;

use crate::world::*;

async fn until_tombstone(world: &World, words: &str) -> Value {
    let tombstone = world.until_tombstone().await;
    world.until_it_says(TOMBSTONE, &tombstone, "Deleting", "True/DeletingNode", words).await
}

#[tokio::test]
async fn a_node_that_registers_while_its_instance_is_dying_goes_before_the_finalizer() {
    for has_id_on_machine in [true, false] {
        let world = World::new().await;
        let id = world.provider_id("m");
        world.pending_machine("m").await;
        if has_id_on_machine {
            world.provision("m", &id).await;
            world.until(MACHINE, "m", |machine| machine["status"]["phase"] == "Provisioned").await;
        }
        // It could be heir to the ID, but not while the instance still runs.
        world.pending_machine("replacement").await;
        world.delete(MACHINE, "m").await;
        world.until(SERVER, "m", Object::is_deleting).await;
        world.patch(SERVER, "m", json!({"spec": {"providerID": id}})).await;
        let node = world.node("m", &id).await;
        // A Machine that is bound to a later Node shows that the Node watch has brought this one.
        world.running_machine("sentinel", json!({})).await;
        world.after_another_pass("m").await;

        at_once(world.finish_removal("m")).await;
        assert_eq!(world.find(NODE, &node).await, None);
    }
}

#[tokio::test]
async fn an_id_that_appears_only_in_an_objects_last_moment_still_finds_its_node() {
    let (world, tap) = World::tapped().await;
    world.pending_machine("m").await;
    let busy = tap.delay("PATCH", "/machines/m/status");
    world.delete(MACHINE, "m").await;
    let busy = busy.await;
    let node = world.node("m", &world.provider_id("m")).await;
    world.patch(SERVER, "m", json!({"spec": {"providerID": world.provider_id("m")}})).await;
    world.finish_deleting(SERVER, "m").await;
    // This comes behind the object's end on the same watch.
    world.running_machine("sentinel", json!({})).await;
    drop(busy);
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_node_that_comes_back_after_its_machine_has_gone_goes_again() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.remove_machine("m").await;
    for name in ["m", "m", "another-name"] {
        let node = world.node(name, &world.provider_id("m")).await;
        at_once(world.until_gone(NODE, &node)).await;
    }
    assert_eq!((world.find(NODE, &node).await, world.list(TOMBSTONE).await), (None, vec![]));
}

#[tokio::test]
async fn a_late_node_with_a_reusable_id_waits_for_the_machines_that_had_no_id() {
    for is_inherited in [true, false] {
        let world = World::new().await;
        let id = world.provider_id("m");
        world.running_machine("m", json!({})).await;
        world.pending_machine("heir").await;
        world.remove_machine("m").await;
        let node = world.node("late", &id).await;
        let tombstone = until_tombstone(&world, "must first get a provider ID or go: heir").await;
        assert!(world.is_intact(NODE, &node).await);

        world.provision("heir", &if is_inherited { id } else { world.provider_id("heir") }).await;
        at_once(world.until_gone(TOMBSTONE, tombstone.name())).await;
        assert_eq!(world.is_intact(NODE, &node).await, is_inherited);
    }
}

#[tokio::test]
async fn a_late_node_with_an_id_that_is_never_reused_waits_for_nobody() {
    let world = World::new().await;
    world.pending_machine("other").await;
    world.running_local_machine("m").await;
    let id = world.get(MACHINE, "m").await["spec"]["providerID"].take();
    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    let node = world.node("late", id.text()).await;
    at_once(world.until_gone(NODE, &node)).await;
}

#[tokio::test]
async fn a_late_node_that_a_live_machine_claims_is_spared() {
    let world = World::new().await;
    let id = world.provider_id("m");
    world.running_machine("m", json!({})).await;
    world.remove_machine("m").await;
    world.pending_machine("heir").await;
    world.provision("heir", &id).await;
    world.until(MACHINE, "heir", |machine| machine["spec"]["providerID"] == id).await;
    let node = world.node("m", &id).await;
    world.until_logged("spared a late Node").await;
    assert_eq!(world.until_available("heir").await["status"]["nodeRef"]["name"], node);
}

#[tokio::test]
async fn two_machines_that_go_together_do_not_leave_their_node_to_each_other() {
    let (world, both) = (World::new().await, ["first", "second"]);
    let node = world.running_machine("first", json!({})).await;
    world.server("second", &world.provider_id("first")).await;
    world.machine("second", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;
    for name in both {
        // The extra finalizer keeps each one's claim standing while the other is judged.
        let finalizers = json!({"finalizers": ["machine.cluster.x-k8s.io", "example.com/hold"]});
        let no_limit = json!({"deletion": {"nodeDeletionTimeoutSeconds": 0}});
        world.patch(MACHINE, name, json!({"metadata": finalizers, "spec": no_limit})).await;
        world.delete(MACHINE, name).await;
        world.until_held(name, REMOVING, "").await;
    }
    for name in both {
        world.finish_deleting(SERVER, name).await;
        let event = world.until_event(name, "Deleted").await;
        assert!(event.contains("and is being deleted; NodeTombstone"), "{event}");
    }
    assert!(world.is_intact(NODE, &node).await);

    for name in both {
        world.strip_finalizers(MACHINE, name).await;
    }
    at_once(world.until_gone(NODE, &node)).await;
    world.until_count(TOMBSTONE, 0).await;
}

#[tokio::test]
async fn a_node_without_an_id_is_drained_and_deleted_if_the_actuator_knows_its_name() {
    let ((_plane, world), cloud) = (World::apart().await, Cloud::default());
    let _controller = Embedded::start(&world, &cloud);
    world.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    let node = world.node("m", "").await;
    world.pod("app", &node, json!({})).await;
    world.running_machine("sentinel", json!({})).await;
    world.delete(MACHINE, "m").await;
    world.finish_evicting("app").await;
    cloud.until_only_instance_is(State::Stopping).await;
    assert!(world.is_intact(NODE, &node).await);
    cloud.terminate();
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_node_without_an_id_is_only_reported_if_nothing_proves_it_or_another_claims_it() {
    let ((_plane, world), cloud) = (World::apart().await, Cloud::default());
    let _controller = Embedded::start(&world, &cloud);
    world.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    let node = world.node("m", "").await;
    world.pending_machine("outside").await;
    world
        .patch(SERVER, "outside", json!({"status": {"addresses": [{"type": "Hostname", "address": node}]}}))
        .await;
    world.provision("outside", &world.provider_id("outside")).await;
    world.until_it_says(MACHINE, "outside", "NodeReady", "Unknown/InspectionFailed", &node).await;

    world.delete(MACHINE, "m").await;
    cloud.until_only_instance_is(State::Stopping).await;
    cloud.terminate();
    assert!(world.until_event("m", "Deleted").await.contains("Machine outside also claims"));
    world.remove_machine("outside").await;
    let event = world.until_event("outside", "Deleted").await;
    assert!(
        event.starts_with("Warning") && event.contains(&format!("Node {node} has this Machine's name")),
        "{event}"
    );
    assert_eq!(world.get(NODE, &node).await["spec"], json!({}));
}

#[tokio::test]
async fn the_node_of_a_machine_whose_finalizer_was_stripped_is_reported_and_kept() {
    for is_controller_down in [true, false] {
        let mut world = World::new().await;
        let node = world.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
        let unmanaged = world.node("unmanaged", &world.provider_id("unmanaged")).await;

        if is_controller_down {
            world.kill();
        }
        world.delete(MACHINE, "m").await;
        world.strip_finalizers(MACHINE, "m").await;
        if is_controller_down {
            world.start();
        }
        let cluster =
            world.until_it_says(CLUSTER, "main", "OrphanNodes", "True/MachineVanished", &node).await;
        assert!(!cluster.message("OrphanNodes").contains(&unmanaged));
        assert!(world.until_event("main", "MachineVanished").await.starts_with("Warning"));
        assert!(world.is_intact(NODE, &node).await && world.is_intact(NODE, &unmanaged).await);

        world.delete(NODE, &node).await;
        world.until_it_says(CLUSTER, "main", "OrphanNodes", "False/NoneFound", "").await;
    }
}

#[tokio::test]
async fn an_unreachable_node_with_a_stateful_pod_stays_while_its_instance_shuts_down() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world
        .running_cloud_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}}))
        .await;
    let pod = world.controlled_pod(STATEFUL_SET, "db", world.pod_spec(&node)).await;
    world.set_readiness(&node, "Unknown").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "it is Stopping").await;
    // The Node's timeout has not begun, however long this takes.
    until_after(now() + std::time::Duration::from_secs(2)).await;
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), REMOVING);
    assert!(world.is_intact(NODE, &node).await && world.get(POD, &pod).await.is_deleting());

    cloud.terminate();
    at_once(world.until_gone(NODE, &node)).await;
}

#[tokio::test]
async fn an_instance_that_vanishes_loses_its_node_at_once_and_is_not_made_again() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    let start = now();
    assert!(process.signal(Signal::KILL).unwrap());
    at_once(world.until_gone(NODE, &node)).await;
    let machine = world.until_it_says(MACHINE, "m", "NodeReady", "False/NodeDeleted", "").await;
    assert_eq!(machine.says("InfrastructureReady"), "False/InstanceGone");
    assert_eq!(machine.says("InstanceRemoved"), "True/GoneUnasked");
    assert!(world.until_event("m", "InstanceGone").await.contains("its process has ended"));
    assert_eq!(
        (world.changes_since(start).await.remove(0), world.instance_count()),
        (format!("delete nodes {node}"), 0)
    );

    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_hook_holds_the_machine_of_a_vanished_instance_but_not_its_node() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world.running_cloud_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    cloud.terminate();
    at_once(world.until_gone(NODE, &node)).await;
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), "True/WaitingForPreTerminateHook");
}

#[tokio::test]
async fn an_instance_that_vanished_unseen_does_not_cost_a_possible_heir_its_node() {
    for is_restart in [true, false] {
        let (world, cloud, controller) = World::on_a_cloud().await;
        let node = world.running_cloud_machine("m", json!({})).await;
        world.pending_machine("heir").await;
        world.heartbeat(&node, 3600).await;
        let _controller = if is_restart {
            drop(controller);
            cloud.terminate();
            Embedded::start(&world, &cloud)
        } else {
            cloud.account().is_lagging = true;
            assert_eq!(
                world.after_another_pass("m").await.says("InfrastructureReady"),
                "Unknown/InstanceNotFound"
            );
            cloud.terminate();
            cloud.account().is_lagging = false;
            controller
        };
        world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/InstanceGone", "or go: heir").await;
        world.provision("heir", &world.provider_id("m")).await;
        assert_eq!(world.until_available("heir").await["status"]["nodeRef"]["name"], node);
        world
            .until_it_says(MACHINE, "m", "InfrastructureReady", "False/InstanceGone", "heir also claims")
            .await;
    }
}

#[tokio::test]
async fn a_lease_is_removed_only_if_nothing_else_will() {
    let world = World::new().await;
    let (owned, stray) =
        (world.running_machine("owned", json!({})).await, world.running_machine("stray", json!({})).await);
    world.heartbeat(&owned, 3600).await;
    world.heartbeat(&stray, 3600).await;
    let uid = world.get(NODE, &owned).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": owned, "uid": uid});
    world.patch(LEASE, &owned, json!({"metadata": {"ownerReferences": [owner]}})).await;
    let start = now();
    for (machine, node) in [("owned", &owned), ("stray", &stray)] {
        world.remove_machine(machine).await;
        world.until_gone(LEASE, node).await;
    }
    let mut changes = world.changes_since(start).await;
    changes.retain(|what| what.contains("leases"));
    assert_eq!(changes, [format!("delete leases {stray}")]);
}
