//! Forcing a deletion, and abandoning one.

use machinist_actuator::{Removal, State};
use rustix::process::Signal;

use crate::world::*;

const FORCE: &str = "machinist.cluster.x-k8s.io/force-delete";
const ABANDON: &str = "machinist.cluster.x-k8s.io/abandon";
const ABANDONED: &str = "machinist.cluster.x-k8s.io/abandoned";

#[tokio::test]
async fn force_skips_drain_and_volumes_but_neither_hooks_nor_the_order_nor_the_node() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world.running_cloud_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    world.pod("db", &node, json!({})).await;
    world.budget("quorum", "db", 1).await;
    world.attach("data", &node).await;
    world.annotate(MACHINE, "m", FORCE, Some("False")).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;

    world.annotate(MACHINE, "m", FORCE, Some("")).await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    assert_eq!(cloud.states(), [State::Running]);
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    world.until_held("m", REMOVING, "").await;
    assert!(cloud.account().removals.iter().all(|removal| *removal == Removal::Forced));
    assert!(cloud.states() == [State::Stopping] && world.is_intact(NODE, &node).await);

    cloud.terminate();
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn force_ends_a_shutdown_that_hangs() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    assert!(process.signal(Signal::STOP).unwrap());
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    world.annotate(MACHINE, "m", FORCE, Some("true")).await;
    at_once(world.until_gone(MACHINE, "m")).await;
    assert_eq!((process.is_running().unwrap(), world.find(NODE, &node).await), (false, None));
}

#[tokio::test]
async fn force_cannot_help_behind_a_provider_and_says_what_holds_its_object() {
    let world = World::new().await;
    let node = world.blocked_machine("m", annotated(FORCE)).await;
    let condition =
        json!({"type": "InstanceReady", "status": "False", "reason": "Protected", "message": "it is locked"});
    world.patch(SERVER, "m", json!({"status": {"conditions": [condition]}})).await;
    world.delete(MACHINE, "m").await;
    let held = world.until_held("m", REMOVING, "InstanceReady=False (Protected: it is locked)").await;
    assert!(
        held.message("Deleting").contains("force cannot help")
            && held.message("Deleting").contains("provider.example/busy")
    );
    assert!(world.is_intact(NODE, &node).await);
    assert_eq!(world.get(SERVER, "m").await["metadata"]["finalizers"], json!(["provider.example/busy"]));
}

#[tokio::test]
async fn abandoning_takes_the_provider_id_leaves_the_node_and_records_the_instance() {
    let world = World::new().await;
    let (node, id) = (world.running_machine("m", json!({})).await, world.provider_id("m"));
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    for wrong in ["true", "m"] {
        world.annotate(MACHINE, "m", ABANDON, Some(wrong)).await;
        let held = world.after_another_pass("m").await;
        assert!(
            held.message("Deleting")
                .ends_with(&format!("is ignored, because its value is not the provider ID, {id}"))
        );
    }

    world.annotate(MACHINE, "m", ABANDON, Some(&id)).await;
    world.until_gone(MACHINE, "m").await;
    let event = world.until_event("m", "Abandoned").await;
    assert_eq!(
        event,
        format!("Warning: the instance {id} of Server m may still run, and Node {node} was left")
    );
    let server = world.get(SERVER, "m").await;
    assert!(server["metadata"]["annotations"][ABANDONED].text().contains(&id));
    assert_eq!(server["metadata"]["finalizers"], json!(["provider.example/busy"]));
    world.until_it_says(CLUSTER, "main", "OrphanNodes", "True/MachineVanished", &node).await;
}

#[tokio::test]
async fn abandoning_takes_the_name_of_a_machine_without_an_id_even_if_its_provider_refuses_writes() {
    let (world, tap) = World::tapped().await;
    world.pending_machine("m").await;
    tap.handle(|call| {
        if call.is_write() && call.path.contains("/servers/") { Handling::Forbid } else { Handling::Pass }
    });
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/InternalError", "cannot delete Server").await;
    world.annotate(MACHINE, "m", ABANDON, Some("true")).await;
    world.until_held("m", "True/InternalError", "is not the Machine's name, m").await;
    world.annotate(MACHINE, "m", ABANDON, Some("m")).await;
    assert!(world.until_event("m", "Abandoned").await.contains("could not be disowned"));
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn an_abandoned_built_in_instance_runs_on_and_a_new_machine_can_take_it_over() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    let id = world.get(MACHINE, "m").await["spec"]["providerID"].take();
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    world.annotate(MACHINE, "m", ABANDON, id.as_str()).await;
    assert_eq!(
        world.after_another_pass("m").await["status"]["phase"],
        "Running",
        "it acts only on a deletion"
    );
    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    let object = world.get(LOCAL_MACHINE, "m").await["metadata"].take();
    assert!(object["finalizers"].is_null() && object["ownerReferences"].is_null(), "{object}");

    world.machine("m", LOCAL_MACHINE, json!({})).await;
    assert_eq!(world.until_available("m").await["status"]["nodeRef"]["name"], node);
    assert_eq!(world.get(LOCAL_MACHINE, "m").await["metadata"]["annotations"][ABANDONED], Value::Null);
    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert!(!process.is_running().unwrap());
}
