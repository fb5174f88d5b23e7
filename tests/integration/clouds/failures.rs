//! A cloud that refuses, lags, throttles, or loses its replies.

use std::time::Duration;

use machinist_actuator::{Removal, State};

use super::{fake::*, on_both};
use crate::env::*;

async fn until_told<B: Backend>(fixture: &CloudFixture<B>, CloudError(_, code, words): CloudError) {
    fixture.until(MACHINE, "m", |machine| machine.message(READY).contains(&format!("{code}: {words}"))).await;
}

async fn what_can_heal_is_shown_in_the_clouds_words_and_tried_again<B: Backend>() {
    let heal = async |refusal| {
        let fixture = CloudFixture::<B>::new(&[]).await;
        fixture.cloud.controls().error = Some((Verb::Launch, refusal));
        fixture.create_machine("m", json!({})).await;
        until_told(&fixture, refusal).await;
        fixture.cloud.controls().error = None;
        fixture.until_provisioned("m").await;
        let tries = fixture.cloud.requests(Verb::Launch);
        assert!(tries.windows(2).all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1)), "it hammers");
    };
    futures::future::join_all(B::FIXABLE_ERRORS.map(heal)).await;
}

async fn an_invalid_spec_is_shown_and_never_sent_again_and_its_machine_can_go<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[SHORT_SETTLE]).await;
    fixture.cloud.controls().error = Some((Verb::Launch, B::INVALID));
    fixture.create_machine("m", json!({})).await;
    until_told(&fixture, B::INVALID).await;
    // That is longer than the first wait after any other refusal.
    fixture.cloud.until_requests(Verb::Describe, 3).await;
    assert_eq!(fixture.after_next_reconcile("m").await.status_reason(READY), "False/ActuatorFailed");
    fixture.delete(MACHINE, "m").await;
    fixture.until_gone(MACHINE, "m").await;
    assert_eq!((fixture.cloud.requests(Verb::Launch).len(), fixture.cloud.removals()), (1, vec![]));
}

async fn what_no_cloud_would_take_is_refused_without_a_call<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    let tags = json!({"Machinist.cluster.x-k8s.io/name": "a", "Machinist.cluster.x-k8s.io_name": "a"});
    fixture.create_machine("tagged", json!({"tags": tags})).await;
    fixture.secret("long", &"a".repeat(70_000)).await;
    fixture.create(B::KIND, "long", json!({"spec": fixture.cloud.backend.spec()})).await;
    fixture.machine("long", B::KIND, json!({"spec": {"bootstrap": {"dataSecretName": "long"}}})).await;
    for (name, words) in [("tagged", "uses the reserved prefix"), ("long", "has 70000 bytes")] {
        fixture.until_condition(MACHINE, name, READY, "False/ActuatorFailed", words).await;
    }
    assert!(fixture.cloud.requests(Verb::Launch).is_empty());
}

/// The worst case for a leak: nobody has heard of the instance, and the cloud denies it.
async fn a_launch_whose_reply_is_lost_in_a_lagging_cloud_is_neither_doubled_nor_leaked<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.cloud.controls().rule = Some(Box::new(lose_writes));
    fixture.create_machine("m", json!({})).await;
    fixture.cloud.until_requests(Verb::Launch, 2).await;
    fixture.crash();
    fixture.cloud.controls().rule = None;
    fixture.delete(MACHINE, "m").await;
    fixture.restart(&[]);
    fixture
        .until_deletion_waits("m", REMOVING, "the cloud API does not return the instance, but may lag")
        .await;
    fixture.cloud.until_requests(Verb::Describe, 5).await;
    fixture.cloud.until_states(&[State::Running]).await;

    fixture.cloud.controls().behavior.hides_instances = false;
    fixture.until_all_is_gone("m").await;
}

async fn a_refused_deletion_says_why_and_finishes_once_it_is_allowed<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    let (_, node) = fixture.running("m").await;
    let denial = B::FIXABLE_ERRORS[2];
    fixture.cloud.controls().error = Some((Verb::Remove(Removal::Graceful), denial));
    fixture.delete(MACHINE, "m").await;
    fixture.until_deletion_waits("m", "True/ActuatorFailed", denial.2).await;
    assert!(fixture.is_intact(NODE, &node).await);
    fixture.cloud.controls().error = None;
    promptly(fixture.until_all_is_gone("m")).await;
}

async fn throttling_slows_the_polls_and_leaves_a_running_machine_ready<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.running("m").await;
    fixture.cloud.controls().error = Some((Verb::Describe, B::THROTTLING));
    fixture.cloud.until_requests(Verb::Describe, 2).await;
    assert_eq!(fixture.after_next_reconcile("m").await.status_reason(READY), "True/Ready");

    // One that has never been seen is asked about at every poll.
    let before = fixture.cloud.requests(Verb::Describe).len();
    fixture.create_machine("new", json!({})).await;
    fixture.until_condition(MACHINE, "new", READY, "Unknown/ActuatorFailed", B::THROTTLING.1).await;
    fixture.cloud.until_requests(Verb::Describe, 2).await;
    let looks = fixture.cloud.requests(Verb::Describe).split_off(before);
    assert!(looks.windows(3).all(|three| three[2].at - three[0].at >= Duration::from_secs(1)), "it hammers");
    fixture.cloud.controls().error = None;
    fixture.until_provisioned("new").await;
}

on_both!(
    what_can_heal_is_shown_in_the_clouds_words_and_tried_again,
    an_invalid_spec_is_shown_and_never_sent_again_and_its_machine_can_go,
    what_no_cloud_would_take_is_refused_without_a_call,
    a_launch_whose_reply_is_lost_in_a_lagging_cloud_is_neither_doubled_nor_leaked,
    a_refused_deletion_says_why_and_finishes_once_it_is_allowed,
    throttling_slows_the_polls_and_leaves_a_running_machine_ready,
);
