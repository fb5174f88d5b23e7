//! A Node whose Lease keeps changing is alive, whatever a lookup says and whatever time the Lease states.

use std::time::Duration;

use machinist_actuator::State;

use crate::{
    clouds::{on_both, stand::*},
    world::*,
};

/// These tests are about that deadline, and have to get past it.
async fn until_a_lease_would_have_lapsed() {
    until_after(now() + Duration::from_secs(LEASE_SECONDS + 6)).await;
}

#[tokio::test]
async fn a_kubelets_clock_neither_ends_its_node_early_nor_keeps_it() {
    let story = async |skew: i64| {
        let world = World::new().await;
        let node = world.running_machine("m", json!({})).await;
        let steps = async {
            world.strip_finalizers(SERVER, "m").await;
            world.delete(SERVER, "m").await;
            world.delete(MACHINE, "m").await;
            world.until_held("m", REMOVING, "still heartbeats").await;
            until_a_lease_would_have_lapsed().await;
            assert!(world.is_intact(NODE, &node).await, "{skew}");
        };
        world.while_heartbeating(&node, skew, steps).await;
        world.until_gone(MACHINE, "m").await;
        assert_eq!(world.find(NODE, &node).await, None);
    };
    tokio::join!(story(-60), story(3600));
}

async fn a_cloud_that_wrongly_says_not_found_costs_nothing_while_the_node_heartbeats<B: Backend>() {
    let scene = Scene::<B>::new(&[SHORT_SETTLE]).await;
    scene.template("small", json!({})).await;
    scene.group(DEPLOYMENT, 1, made_from(B::TEMPLATE, "small")).await;
    let name = names(&scene.until_count(MACHINE, 1).await).remove(0);
    let (_, node) = scene.until_joined(&name).await;
    let steps = async {
        scene.cloud.controls().mood.lags = true;
        scene.until_it_says(MACHINE, &name, READY, "Unknown/InstanceNotFound", "still heartbeats").await;
        until_a_lease_would_have_lapsed().await;
        assert!(scene.is_intact(MACHINE, &name).await && scene.is_intact(NODE, &node).await);

        scene.patch(DEPLOYMENT, "g", replicas(0)).await;
        scene.until_held(&name, REMOVING, &format!("Node {node} still heartbeats")).await;
        scene.cloud.until_asked(Verb::Look, 2).await;
        assert!(scene.is_intact(NODE, &node).await && scene.cloud.states().await == [State::Running]);
    };
    scene.while_heartbeating(&node, -60, steps).await;
    scene.cloud.controls().mood.lags = false;
    scene.until_all_is_gone(&name).await;
}

async fn an_instance_that_is_not_found_is_gone_once_its_lease_has_stopped<B: Backend>() {
    let mut scene = Scene::<B>::new(&[]).await;
    let (id, node) = scene.running("m").await;
    scene.heartbeat(&node, 3).await;
    scene.crash();
    scene.cloud.backend.destroy(&id).await;
    scene.cloud.controls().mood.lags = true;
    scene.restart(&[SHORT_SETTLE]);
    scene.until_it_says(MACHINE, "m", READY, "False/InstanceGone", "").await;
    scene.until_gone(NODE, &node).await;
}

on_both!(
    a_cloud_that_wrongly_says_not_found_costs_nothing_while_the_node_heartbeats,
    an_instance_that_is_not_found_is_gone_once_its_lease_has_stopped,
);
