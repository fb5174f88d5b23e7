//! The instance goes, then the Node, then the finalizer.

use rustix::process::Signal;

use crate::env::*;

#[tokio::test]
async fn the_node_outlives_a_slow_instance_and_goes_right_after_it() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    // A frozen process takes as long to stop as the test likes.
    assert!(process.signal(Signal::STOP).unwrap());
    env.delete(MACHINE, "m").await;
    let waiting = env.until_condition(MACHINE, "m", "Deleting", REMOVING, "LocalMachine m").await;
    assert_eq!(waiting["status"]["phase"], "Deleting");

    // A second pass, for an actuator that would call a repeated delete done.
    let edited = env.patch(MACHINE, "m", json!({"spec": {"minReadySeconds": 1}})).await;
    env.until_observed(&edited).await;
    assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());

    let start = now();
    assert!(process.signal(Signal::CONT).unwrap());
    promptly(env.until_gone(NODE, &node)).await;
    assert!(!process.is_running().unwrap());

    env.until_gone(MACHINE, "m").await;
    let expected = [
        &*format!("delete nodes {node}"),
        "delete localmachines m",
        "patch localmachines m",
        "patch machines m",
    ];
    assert_eq!(env.changes_since(start).await, expected);
    assert_eq!(
        env.until_event("m", "Deleted").await,
        format!("Normal: the instance of LocalMachine m is gone; Node {node} was deleted")
    );
}

#[tokio::test]
async fn behind_a_provider_the_node_delete_is_the_first_write_after_its_object_goes() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    assert!(env.get(SERVER, "m").await.is_deleting());
    assert!(env.find(NODE, &node).await.is_some());

    let start = now();
    env.strip_finalizers(SERVER, "m").await;
    promptly(env.until_gone(MACHINE, "m")).await;

    assert_eq!(env.changes_since(start).await, [&format!("delete nodes {node}"), "patch machines m"]);
}

#[tokio::test]
async fn an_instance_that_went_while_the_controller_was_down_still_loses_its_node() {
    let mut env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "").await;
    env.kill();
    env.strip_finalizers(SERVER, "m").await;

    env.start();
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn an_object_that_is_merely_absent_does_not_cost_a_node_that_heartbeats() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(SERVER, "m").await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;

    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());

    // The wait runs to the end of the Lease that it last read, so it is made to read this short one.
    env.heartbeat(&node, 2).await;
    env.annotate(MACHINE, "m", "poke", Some("")).await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
    assert!(env.until_event("m", "Deleted").await.starts_with("Warning: nothing is left of Server m"));
}

#[tokio::test]
async fn pointing_a_deleting_machine_at_nothing_does_not_make_its_instance_gone() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "Server m").await;

    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "nothing"}}})).await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn an_object_that_no_provider_holds_does_not_vouch_for_its_instance() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(env.find(SERVER, "m").await.is_none() && env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn the_end_of_one_object_does_not_vouch_for_the_instance_of_another() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.create_with_finalizer(SERVER, "other", json!({})).await;
    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "other"}}})).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    env.finish_deleting(SERVER, "other").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn a_further_owner_does_not_take_an_object_from_its_machine() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let cluster = env.get(MACHINE, "m").await["metadata"]["ownerReferences"][0].take();
    let machine = env.get(SERVER, "m").await["metadata"]["ownerReferences"][0].take();
    env.patch(SERVER, "m", json!({"metadata": {"ownerReferences": [machine, cluster]}})).await;
    env.remove_machine("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn the_node_does_not_wait_for_the_bootstrap_object() {
    let env = TestEnv::new().await;
    env.create_with_finalizer(RECIPE, "m", json!({})).await;
    let node =
        env.running_machine("m", json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}})).await;
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    let waiting =
        env.until_condition(MACHINE, "m", "Deleting", "True/WaitingForBootstrapDeletion", "Recipe m").await;
    assert_eq!(waiting.status_reason("InstanceRemoved"), "True/Confirmed");
    assert_eq!(env.find(NODE, &node).await, None);

    env.finish_deleting(RECIPE, "m").await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn hooks_hold_the_instance_in_turn() {
    let env = TestEnv::new().await;
    let [before_drain, before_termination] = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/backup"));
    let annotations = json!({&before_drain: "", &before_termination: ""});
    env.running_machine("m", json!({"metadata": {"annotations": annotations}})).await;
    env.delete(MACHINE, "m").await;
    for (hook, verdict) in [
        (before_drain, "True/WaitingForPreDrainHook"),
        (before_termination, "True/WaitingForPreTerminateHook"),
    ] {
        env.until_condition(MACHINE, "m", "Deleting", verdict, &hook).await;
        assert!(!env.get(SERVER, "m").await.is_deleting());
        env.annotate(MACHINE, "m", &hook, None).await;
    }
    env.finish_deleting(SERVER, "m").await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_machine_that_never_had_anything_just_goes() {
    let env = TestEnv::new().await;
    for (name, kind, extra, verdict) in [
        ("no-object", SERVER, json!({}), "False/ObjectDoesNotExist"),
        ("no-crd", provider_kind("Typo", "typos"), json!({}), "False/ObjectDoesNotExist"),
        ("no-cluster", SERVER, json!({"spec": {"clusterName": "typo"}}), "False/WaitingForCluster"),
    ] {
        env.machine(name, kind, extra).await;
        env.until_condition(MACHINE, name, "InfrastructureReady", verdict, "").await;
        env.delete(MACHINE, name).await;
        env.until_gone(MACHINE, name).await;
    }
}

#[tokio::test]
async fn another_finalizer_on_the_node_is_neither_stripped_nor_awaited() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.patch(NODE, &node, json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    env.remove_machine("m").await;
    assert!(env.get(NODE, &node).await.is_deleting());
}
