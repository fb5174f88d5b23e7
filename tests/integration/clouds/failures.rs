//! A cloud that refuses, lags, throttles, or loses its replies.

use std::time::Duration;

use machinist_actuator::{Removal, State};

use super::{on_both, stand::*};
use crate::world::*;

async fn until_told<B: Backend>(scene: &Scene<B>, Refusal(_, code, words): Refusal) {
    scene.until(MACHINE, "m", |machine| machine.message(READY).contains(&format!("{code}: {words}"))).await;
}

async fn what_can_heal_is_shown_in_the_clouds_words_and_tried_again<B: Backend>() {
    let heal = async |refusal| {
        let scene = Scene::<B>::new(&[]).await;
        scene.cloud.controls().refusal = Some((Verb::Launch, refusal));
        scene.order("m", json!({})).await;
        until_told(&scene, refusal).await;
        scene.cloud.controls().refusal = None;
        scene.until_provisioned("m").await;
        let tries = scene.cloud.asked(Verb::Launch);
        assert!(tries.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1)), "it hammers");
    };
    futures::future::join_all(B::HEALABLE.map(heal)).await;
}

async fn an_invalid_spec_is_shown_and_never_sent_again_and_its_machine_can_go<B: Backend>() {
    let scene = Scene::<B>::new(&[SHORT_SETTLE]).await;
    scene.cloud.controls().refusal = Some((Verb::Launch, B::INVALID));
    scene.order("m", json!({})).await;
    until_told(&scene, B::INVALID).await;
    // That is longer than the first wait after any other refusal.
    scene.cloud.until_asked(Verb::Look, 3).await;
    assert_eq!(scene.after_another_pass("m").await.says(READY), "False/ActuatorFailed");
    scene.delete(MACHINE, "m").await;
    scene.until_gone(MACHINE, "m").await;
    assert_eq!((scene.cloud.asked(Verb::Launch).len(), scene.cloud.removals()), (1, vec![]));
}

async fn what_no_cloud_would_take_is_refused_without_a_call<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    let tags = json!({"Machinist.cluster.x-k8s.io/name": "a", "Machinist.cluster.x-k8s.io_name": "a"});
    scene.order("tagged", json!({"tags": tags})).await;
    scene.secret("long", &"a".repeat(70_000)).await;
    scene.create(B::KIND, "long", json!({"spec": scene.cloud.backend.spec()})).await;
    scene.machine("long", B::KIND, json!({"spec": {"bootstrap": {"dataSecretName": "long"}}})).await;
    for (name, words) in [("tagged", "the controller's own"), ("long", "has 70000 bytes")] {
        scene.until_it_says(MACHINE, name, READY, "False/ActuatorFailed", words).await;
    }
    assert!(scene.cloud.asked(Verb::Launch).is_empty());
}

/// The worst case for a leak: nobody has heard of the instance, and the cloud denies it.
async fn a_launch_whose_reply_is_lost_in_a_lagging_cloud_is_neither_doubled_nor_leaked<B: Backend>() {
    let mut scene = Scene::<B>::new(&[]).await;
    scene.cloud.controls().mood.lags = true;
    scene.cloud.controls().rule = Some(Box::new(lose_writes));
    scene.order("m", json!({})).await;
    scene.cloud.until_asked(Verb::Launch, 2).await;
    scene.crash();
    scene.cloud.controls().rule = None;
    scene.delete(MACHINE, "m").await;
    scene.restart(&[]);
    scene.until_held("m", REMOVING, "the cloud does not show it, but may lag").await;
    scene.cloud.until_asked(Verb::Look, 5).await;
    scene.cloud.until_states(&[State::Running]).await;

    scene.cloud.controls().mood.lags = false;
    scene.until_all_is_gone("m").await;
}

async fn a_refused_deletion_says_why_and_finishes_once_it_is_allowed<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    let (_, node) = scene.running("m").await;
    let denial = B::HEALABLE[2];
    scene.cloud.controls().refusal = Some((Verb::Remove(Removal::Graceful), denial));
    scene.delete(MACHINE, "m").await;
    scene.until_held("m", "True/ActuatorFailed", denial.2).await;
    assert!(scene.is_intact(NODE, &node).await);
    scene.cloud.controls().refusal = None;
    at_once(scene.until_all_is_gone("m")).await;
}

async fn throttling_slows_the_polls_and_leaves_a_running_machine_ready<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    scene.running("m").await;
    scene.cloud.controls().refusal = Some((Verb::Look, B::THROTTLING));
    scene.cloud.until_asked(Verb::Look, 2).await;
    assert_eq!(scene.after_another_pass("m").await.says(READY), "True/Ready");

    // One that has never been seen is asked about at every poll.
    let before = scene.cloud.asked(Verb::Look).len();
    scene.order("new", json!({})).await;
    scene.until_it_says(MACHINE, "new", READY, "Unknown/ActuatorFailed", B::THROTTLING.1).await;
    scene.cloud.until_asked(Verb::Look, 2).await;
    let looks = scene.cloud.asked(Verb::Look).split_off(before);
    assert!(looks.windows(3).all(|three| three[2].at - three[0].at >= Duration::from_secs(1)), "it hammers");
    scene.cloud.controls().refusal = None;
    scene.until_provisioned("new").await;
}

on_both!(
    what_can_heal_is_shown_in_the_clouds_words_and_tried_again,
    an_invalid_spec_is_shown_and_never_sent_again_and_its_machine_can_go,
    what_no_cloud_would_take_is_refused_without_a_call,
    a_launch_whose_reply_is_lost_in_a_lagging_cloud_is_neither_doubled_nor_leaked,
    a_refused_deletion_says_why_and_finishes_once_it_is_allowed,
    throttling_slows_the_polls_and_leaves_a_running_machine_ready,
);
