//! The instance goes, then the Node, then the finalizer.

use rustix::process::Signal;

use crate::world::*;

#[tokio::test]
async fn the_node_outlives_a_slow_instance_and_goes_right_after_it() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    // A frozen process takes as long to stop as the test likes.
    assert!(process.signal(Signal::STOP).unwrap());
    world.delete(MACHINE, "m").await;
    let waiting = world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "LocalMachine m").await;
    assert_eq!(waiting["status"]["phase"], "Deleting");

    // A second pass, for an actuator that would call a repeated delete done.
    let edited = world.patch(MACHINE, "m", json!({"spec": {"minReadySeconds": 1}})).await;
    world.until_observed(&edited).await;
    assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());

    let start = now();
    assert!(process.signal(Signal::CONT).unwrap());
    at_once(world.until_gone(NODE, &node)).await;
    assert!(!process.is_running().unwrap());

    world.until_gone(MACHINE, "m").await;
    let expected = [
        &*format!("delete nodes {node}"),
        "delete localmachines m",
        "patch localmachines m",
        "patch machines m",
    ];
    assert_eq!(world.changes_since(start).await, expected);
    assert_eq!(
        world.until_event("m", "Deleted").await,
        format!("Normal: the instance of LocalMachine m is gone; Node {node} was deleted")
    );
}

#[tokio::test]
async fn behind_a_provider_the_node_delete_is_the_first_write_after_its_object_goes() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    assert!(world.get(SERVER, "m").await.is_deleting());
    assert!(world.find(NODE, &node).await.is_some());

    let start = now();
    world.strip_finalizers(SERVER, "m").await;
    at_once(world.until_gone(MACHINE, "m")).await;

    assert_eq!(world.changes_since(start).await, [&format!("delete nodes {node}"), "patch machines m"]);
}

#[tokio::test]
async fn an_instance_that_went_while_the_controller_was_down_still_loses_its_node() {
    let mut world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "").await;
    world.kill();
    world.strip_finalizers(SERVER, "m").await;

    world.start();
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn an_object_that_is_merely_absent_does_not_cost_a_node_that_heartbeats() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(SERVER, "m").await;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;

    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(world.find(NODE, &node).await.is_some());

    // The wait runs to the end of the Lease that it last read, so it is made to read this short one.
    world.heartbeat(&node, 2).await;
    world.annotate(MACHINE, "m", "poke", Some("")).await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &node).await, None);
    assert!(world.until_event("m", "Deleted").await.starts_with("Warning: nothing is left of Server m"));
}

#[tokio::test]
async fn pointing_a_deleting_machine_at_nothing_does_not_make_its_instance_gone() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "Server m").await;

    world.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "nothing"}}})).await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn an_object_that_no_provider_holds_does_not_vouch_for_its_instance() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(world.find(SERVER, "m").await.is_none() && world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn the_end_of_one_object_does_not_vouch_for_the_instance_of_another() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.held(SERVER, "other", json!({})).await;
    world.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "other"}}})).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    world.finish_deleting(SERVER, "other").await;
    world.until_it_says(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn a_further_owner_does_not_take_an_object_from_its_machine() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    let cluster = world.get(MACHINE, "m").await["metadata"]["ownerReferences"][0].take();
    let machine = world.get(SERVER, "m").await["metadata"]["ownerReferences"][0].take();
    world.patch(SERVER, "m", json!({"metadata": {"ownerReferences": [machine, cluster]}})).await;
    world.remove_machine("m").await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn the_node_does_not_wait_for_the_bootstrap_object() {
    let world = World::new().await;
    world.held(RECIPE, "m", json!({})).await;
    let node = world
        .running_machine("m", json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}}))
        .await;
    world.delete(MACHINE, "m").await;
    world.finish_deleting(SERVER, "m").await;
    let waiting =
        world.until_it_says(MACHINE, "m", "Deleting", "True/WaitingForBootstrapDeletion", "Recipe m").await;
    assert_eq!(waiting.says("InstanceRemoved"), "True/Confirmed");
    assert_eq!(world.find(NODE, &node).await, None);

    world.finish_deleting(RECIPE, "m").await;
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn hooks_hold_the_instance_in_turn() {
    let world = World::new().await;
    let [before_drain, before_termination] = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/backup"));
    let annotations = json!({&before_drain: "", &before_termination: ""});
    world.running_machine("m", json!({"metadata": {"annotations": annotations}})).await;
    world.delete(MACHINE, "m").await;
    for (hook, verdict) in [
        (before_drain, "True/WaitingForPreDrainHook"),
        (before_termination, "True/WaitingForPreTerminateHook"),
    ] {
        world.until_it_says(MACHINE, "m", "Deleting", verdict, &hook).await;
        assert!(!world.get(SERVER, "m").await.is_deleting());
        world.annotate(MACHINE, "m", &hook, None).await;
    }
    world.finish_deleting(SERVER, "m").await;
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_machine_that_never_had_anything_just_goes() {
    let world = World::new().await;
    for (name, kind, extra, verdict) in [
        ("no-object", SERVER, json!({}), "False/ObjectDoesNotExist"),
        ("no-crd", provider_kind("Typo", "typos"), json!({}), "False/ObjectDoesNotExist"),
        ("no-cluster", SERVER, json!({"spec": {"clusterName": "typo"}}), "False/WaitingForCluster"),
    ] {
        world.machine(name, kind, extra).await;
        world.until_it_says(MACHINE, name, "InfrastructureReady", verdict, "").await;
        world.delete(MACHINE, name).await;
        world.until_gone(MACHINE, name).await;
    }
}

#[tokio::test]
async fn another_finalizer_on_the_node_is_neither_stripped_nor_awaited() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.patch(NODE, &node, json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    world.remove_machine("m").await;
    assert!(world.get(NODE, &node).await.is_deleting());
}
