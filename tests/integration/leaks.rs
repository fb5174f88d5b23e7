//! No leaked instance and no second one, on a cloud that lags and fails.

use machinist_actuator::State;

use crate::world::*;

/// The create takes effect, lookups do not show it, and the controller dies without having heard back.
async fn launched_unseen() -> (World, Cloud) {
    let (world, cloud, controller) = World::on_a_cloud().await;
    cloud.account().is_lagging = true;
    cloud.account().rule = Some(Box::new(|_| Handling::WithholdReply(tokio::sync::oneshot::channel().0)));
    world.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    drop(controller);
    cloud.account().rule = None;
    assert_eq!(world.get(MACHINE, "m").await["spec"]["providerID"], Value::Null);
    (world, cloud)
}

#[tokio::test]
async fn an_instance_that_lookups_hide_is_not_made_twice() {
    let (world, cloud) = launched_unseen().await;
    let _controller = Embedded::start(&world, &cloud);
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "Unknown/InstanceNotFound", "").await;
    cloud.account().is_lagging = false;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "True/Ready", "").await;
    assert_eq!(cloud.states(), [State::Running]);
}

#[tokio::test]
async fn an_instance_that_lookups_hide_is_still_removed() {
    let (world, cloud) = launched_unseen().await;
    let node = world.node("m", &world.provider_id("m")).await;
    world.delete(MACHINE, "m").await;
    let _controller = Embedded::start(&world, &cloud);
    world.until_held("m", REMOVING, "to confirm the instance gone").await;

    cloud.account().is_lagging = false;

    cloud.until_only_instance_is(State::Stopping).await;
    cloud.terminate();
    world.until_gone(MACHINE, "m").await;
    assert_eq!((cloud.states(), cloud.account().parts.len()), (vec![State::Gone], 0));
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn one_empty_lookup_costs_nothing() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world.running_cloud_machine("m", json!({})).await;
    let start = now();
    cloud.account().misses = 1;
    world.annotate(MACHINE, "m", "poke", Some("")).await;
    eventually("the lookup", async || if cloud.account().misses == 0 { Ok(()) } else { Err("none".into()) })
        .await;
    world.after_another_pass("m").await;
    world.until_available("m").await;
    assert!(cloud.states() == [State::Running] && world.is_intact(NODE, &node).await);
    assert!(world.changes_since(start).await.iter().all(|what| !what.contains("nodes")));
}

#[tokio::test]
async fn an_empty_lookup_does_not_skip_the_drain() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world.running_cloud_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    cloud.account().is_lagging = true;
    world.delete(MACHINE, "m").await;
    world.finish_evicting("app").await;
    world.until_held("m", REMOVING, "to confirm the instance gone").await;
    assert!(world.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn what_a_failed_create_left_behind_is_removed() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    cloud.account().is_over_quota = true;
    world.local_machine("m", json!({})).await;
    let failed =
        world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/ActuatorFailed", "over quota").await;
    assert!(failed["spec"]["providerID"].is_null() && !cloud.account().parts.is_empty());

    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!((world.find(LOCAL_MACHINE, "m").await, cloud.account().parts.len()), (None, 0));
}

#[tokio::test]
async fn an_empty_lookup_does_not_leak_the_parts_of_an_instance_that_vanished() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    world.running_cloud_machine("m", json!({})).await;
    cloud.terminate();
    world.until_it_says(MACHINE, "m", "InstanceRemoved", "True/GoneUnasked", "").await;
    cloud.account().is_lagging = true;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "to confirm the instance gone").await;
    cloud.account().is_lagging = false;
    world.until_gone(MACHINE, "m").await;
    assert_eq!(cloud.account().parts.len(), 0);
}

#[tokio::test]
async fn a_lost_instance_that_heartbeats_holds_its_machine_even_if_it_was_never_bound() {
    let mut world = World::new().await;
    world.pending_machine("older").await;
    world.server("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, json!({})).await;
    world.until(MACHINE, "m", |machine| machine["status"]["phase"] == "Provisioned").await;
    world.kill();
    let node = world.node("m", &world.provider_id("m")).await;
    world.heartbeat(&node, 3600).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.start();
    world.until_held("m", REMOVING, "still heartbeats").await;
}
