//! Machine deletion removes the instance, then the Node, then the Machine's finalizer.

use rustix::process::Signal;

use crate::env::*;

#[tokio::test]
async fn node_is_kept_during_a_slow_shutdown_and_deleted_right_after_it() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    // SIGSTOP keeps the instance from shutting down until the test sends SIGCONT.
    assert!(process.signal(Signal::STOP).unwrap());
    env.delete(MACHINE, "m").await;
    let waiting = env.until_condition(MACHINE, "m", "Deleting", REMOVING, "LocalMachine m").await;
    assert_eq!(waiting["status"]["phase"], "Deleting");

    // Trigger a second reconcile, to catch an actuator that reports a repeated delete as complete.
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
        "create latenodewatches",
        "delete localmachines m",
        "patch localmachines m",
        "patch machines m",
    ];
    assert_eq!(env.changes_since(start).await, expected);
    let outcome =
        format!("Normal: the instance of LocalMachine m is gone; Node {node} was deleted; cause: User;");
    let event = env.until_event("m", "Deleted").await;
    assert!(event.starts_with(&outcome), "{event}");
}

#[tokio::test]
async fn node_deletion_is_the_first_write_after_the_infrastructure_object_is_gone() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    assert!(env.get(SERVER, "m").await.is_deleting());
    assert!(env.find(NODE, &node).await.is_some());

    let start = now();
    env.strip_finalizers(SERVER, "m").await;
    promptly(env.until_gone(MACHINE, "m")).await;

    assert_eq!(
        env.changes_since(start).await,
        [&format!("delete nodes {node}"), "create latenodewatches", "patch machines m"]
    );
}

#[tokio::test]
async fn node_is_deleted_if_the_instance_was_removed_while_the_controller_was_down() {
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
async fn node_with_heartbeats_is_kept_if_the_infrastructure_object_is_missing() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(SERVER, "m").await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;

    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still sends heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());

    // The controller waits until the Lease that it last read expires. Trigger a reconcile so that it reads
    // this shorter Lease.
    env.heartbeat(&node, 2).await;
    env.annotate(MACHINE, "m", "poke", Some("")).await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
    assert!(env.until_event("m", "Deleted").await.starts_with("Warning: no instance was found for Server m"));
}

#[tokio::test]
async fn changing_infrastructure_ref_to_a_missing_object_does_not_confirm_instance_removal() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "Server m").await;

    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "nothing"}}})).await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still sends heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn deleting_an_infrastructure_object_without_a_finalizer_does_not_confirm_instance_removal() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still sends heartbeats").await;
    assert!(env.find(SERVER, "m").await.is_none() && env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn deleting_a_different_infrastructure_object_does_not_confirm_instance_removal() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.create_with_finalizer(SERVER, "other", json!({})).await;
    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "other"}}})).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "provider.example/busy").await;
    env.finish_deleting(SERVER, "other").await;
    env.until_condition(MACHINE, "m", "Deleting", REMOVING, "still sends heartbeats").await;
    assert!(env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn infrastructure_object_with_a_second_owner_is_deleted_with_its_machine() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let cluster = env.get(MACHINE, "m").await["metadata"]["ownerReferences"][0].take();
    let machine = env.get(SERVER, "m").await["metadata"]["ownerReferences"][0].take();
    env.patch(SERVER, "m", json!({"metadata": {"ownerReferences": [machine, cluster]}})).await;
    env.remove_machine("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn node_deletion_does_not_wait_for_the_bootstrap_object() {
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
async fn pre_drain_and_pre_terminate_hooks_block_instance_removal_in_order() {
    let env = TestEnv::new().await;
    let [pre_drain, pre_terminate] = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/backup"));
    let annotations = json!({&pre_drain: "", &pre_terminate: ""});
    env.running_machine("m", json!({"metadata": {"annotations": annotations}})).await;
    env.delete(MACHINE, "m").await;
    for (hook, status_reason) in
        [(pre_drain, "True/WaitingForPreDrainHook"), (pre_terminate, "True/WaitingForPreTerminateHook")]
    {
        env.until_condition(MACHINE, "m", "Deleting", status_reason, &hook).await;
        assert!(!env.get(SERVER, "m").await.is_deleting());
        env.annotate(MACHINE, "m", &hook, None).await;
    }
    env.finish_deleting(SERVER, "m").await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn machine_that_was_never_provisioned_is_deleted() {
    let env = TestEnv::new().await;
    for (name, kind, extra, status_reason) in [
        ("no-object", SERVER, json!({}), "False/ObjectDoesNotExist"),
        ("no-crd", provider_kind("Typo", "typos"), json!({}), "False/ObjectDoesNotExist"),
        ("no-cluster", SERVER, json!({"spec": {"clusterName": "typo"}}), "False/WaitingForCluster"),
    ] {
        env.machine(name, kind, extra).await;
        env.until_condition(MACHINE, name, "InfrastructureReady", status_reason, "").await;
        env.delete(MACHINE, name).await;
        env.until_gone(MACHINE, name).await;
    }
}

#[tokio::test]
async fn third_party_node_finalizer_is_kept_and_does_not_block_machine_deletion() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.patch(NODE, &node, json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    env.remove_machine("m").await;
    assert!(env.get(NODE, &node).await.is_deleting());
}

#[tokio::test]
async fn a_deletion_is_in_the_status_before_the_node_goes_even_if_the_provider_is_instant() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    let status_write = proxy.delay("PATCH", "/machines/m/status");
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    let release = status_write.await;
    assert!(env.find(NODE, &node).await.is_some());
    drop(release);
    env.until_gone(NODE, &node).await;
}
