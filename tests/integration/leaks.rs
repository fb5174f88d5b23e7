//! No instance is leaked or duplicated when the cloud is eventually consistent or returns errors.

use machinist_actuator::State;

use crate::env::*;

/// Creates an instance that lookups do not show yet, and kills the controller before the create call returns.
async fn crash_during_create() -> (TestEnv, FakeActuator) {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    cloud.account().is_lagging = true;
    cloud.account().rule = Some(Box::new(|_| ProxyAction::WithholdReply(tokio::sync::oneshot::channel().0)));
    env.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    drop(controller);
    cloud.account().rule = None;
    assert_eq!(env.get(MACHINE, "m").await["spec"]["providerID"], Value::Null);
    (env, cloud)
}

#[tokio::test]
async fn instance_that_lookups_do_not_show_yet_is_not_created_twice() {
    let (env, cloud) = crash_during_create().await;
    let _controller = InProcessController::start(&env, &cloud);
    env.until_condition(MACHINE, "m", "InfrastructureReady", "Unknown/InstanceNotFound", "").await;
    cloud.account().is_lagging = false;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "True/Ready", "").await;
    assert_eq!(cloud.states(), [State::Running]);
}

#[tokio::test]
async fn instance_that_lookups_do_not_show_yet_is_still_removed() {
    let (env, cloud) = crash_during_create().await;
    let node = env.node("m", &env.provider_id("m")).await;
    env.delete(MACHINE, "m").await;
    let _controller = InProcessController::start(&env, &cloud);
    env.until_deletion_waits("m", REMOVING, "to confirm that the instance is gone").await;

    cloud.account().is_lagging = false;

    cloud.until_only_instance_is(State::Stopping).await;
    cloud.terminate();
    env.until_gone(MACHINE, "m").await;
    assert_eq!((cloud.states(), cloud.account().resources.len()), (vec![State::Gone], 0));
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn one_empty_lookup_does_not_affect_the_instance_or_the_node() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", json!({})).await;
    let start = now();
    cloud.account().misses = 1;
    env.annotate(MACHINE, "m", "poke", Some("")).await;
    eventually("the lookup", async || if cloud.account().misses == 0 { Ok(()) } else { Err("none".into()) })
        .await;
    env.after_next_reconcile("m").await;
    env.until_available("m").await;
    assert!(cloud.states() == [State::Running] && env.is_intact(NODE, &node).await);
    assert!(env.changes_since(start).await.iter().all(|what| !what.contains("nodes")));
}

#[tokio::test]
async fn empty_lookup_does_not_skip_the_drain() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    cloud.account().is_lagging = true;
    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    env.until_deletion_waits("m", REMOVING, "to confirm that the instance is gone").await;
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn resources_from_a_failed_create_are_removed() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    cloud.account().is_over_quota = true;
    env.local_machine("m", json!({})).await;
    let failed =
        env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ActuatorFailed", "over quota").await;
    assert!(failed["spec"]["providerID"].is_null() && !cloud.account().resources.is_empty());

    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.find(LOCAL_MACHINE, "m").await, cloud.account().resources.len()), (None, 0));
}

#[tokio::test]
async fn empty_lookup_does_not_leak_the_resources_of_a_terminated_instance() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    env.running_cloud_machine("m", json!({})).await;
    cloud.terminate();
    env.until_condition(MACHINE, "m", "InstanceRemoved", "True/GoneUnasked", "").await;
    cloud.account().is_lagging = true;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "to confirm that the instance is gone").await;
    cloud.account().is_lagging = false;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(cloud.account().resources.len(), 0);
}

#[tokio::test]
async fn node_heartbeats_block_deletion_without_an_infrastructure_object_or_a_node_ref() {
    let mut env = TestEnv::new().await;
    env.pending_machine("older").await;
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    env.until(MACHINE, "m", |machine| machine["status"]["phase"] == "Provisioned").await;
    env.kill();
    let node = env.node("m", &env.provider_id("m")).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until_deletion_waits("m", REMOVING, "still sends heartbeats").await;
}
