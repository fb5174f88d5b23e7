//! Instances that have our tags and no Machine.

use std::time::{Duration, Instant};

use machinist_actuator::{Instance, Launch, Notifier, State};
use machinist_api::Name;

use super::{fake::*, on_both};
use crate::env::*;

const OFTEN: &str = "--sweep-interval=200ms";
const DELETING: &str = "--sweep-delete-after=1ms";
const STRAYS: &str = "StrayInstances";

/// A scene in which the Machine `kept` runs, and `lost` has been taken away by hand. Gives the latter's Node.
async fn with_a_stray<B: Backend>() -> (CloudFixture<B>, String) {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    fixture.running("kept").await;
    let (_, node) = fixture.running("lost").await;
    fixture.crash();
    for kind in [B::KIND, MACHINE] {
        fixture.strip_finalizers(kind, "lost").await;
        fixture.delete(kind, "lost").await;
    }
    (fixture, node)
}

async fn until_found<B: Backend>(fixture: &CloudFixture<B>, words: &str) -> String {
    fixture.until_condition(CLUSTER, "main", STRAYS, "True/StraysFound", words).await.message(STRAYS).into()
}

async fn a_stray_is_reported_and_deleted_only_when_nothing_speaks_against_it<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    fixture.restart(&[OFTEN, DELETING]);
    let message = until_found(&fixture, &format!("Node {node} is Ready")).await;
    assert!(message.contains(&format!("{} lost", B::KIND.kind)) && !message.contains(" kept)"), "{message}");
    assert!(fixture.until_event("main", "StrayInstance").await.starts_with("Warning"));

    fixture.crash();
    fixture.set_readiness(&node, "Unknown").await;
    fixture.restart(&[OFTEN]);
    until_found(&fixture, "is only reported").await;
    fixture.restart(&[OFTEN, "--sweep-delete-after=1h"]);
    until_found(&fixture, "after the grace period").await;

    fixture.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    fixture.restart(&[OFTEN, DELETING]);
    fixture.create(CLUSTER, "other", json!({"spec": {"paused": false}})).await;
    fixture.template("small", json!({})).await;
    let elsewhere = merged(in_cluster("other"), in_template(in_cluster("other")));
    fixture.group(MACHINE_SET, 0, merged(made_from(B::TEMPLATE, "small"), elsewhere)).await;
    // Those are the sweeps for the other Cluster.
    fixture.cloud.until_requests(Verb::Describe, 4).await;
    assert!(fixture.cloud.removals().is_empty());

    fixture.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    fixture.until_event("main", "StrayRemoved").await;
    assert_eq!(
        (fixture.cloud.states().await, fixture.find(NODE, &node).await),
        (vec![State::Running, State::Gone], None)
    );
    assert!(fixture.cloud.backend.leftovers().iter().all(|part| part.contains("/kept-")));
    fixture.until_condition(CLUSTER, "main", STRAYS, "False/NoneFound", "").await;
}

async fn the_grace_period_begins_when_the_node_stops_being_ready<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    let grace = Duration::from_secs(2);
    fixture.restart(&[OFTEN, "--sweep-delete-after=2s"]);
    until_found(&fixture, &format!("Node {node} is Ready")).await;
    until_after(now() + grace).await;
    let began = Instant::now();
    fixture.set_readiness(&node, "Unknown").await;
    eventually("a removal", async || fixture.cloud.removals().pop().ok_or(String::new())).await;
    assert!(began.elapsed() >= grace);
}

async fn what_may_be_anothers_is_never_deleted<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    fixture.create_machine("abandoned", json!({})).await;
    fixture.until_provisioned("abandoned").await;
    fixture.crash();
    fixture.patch(B::KIND, "abandoned", json!({"metadata": {"ownerReferences": null}})).await;
    fixture.strip_finalizers(MACHINE, "abandoned").await;
    fixture.delete(MACHINE, "abandoned").await;

    let actuator = fixture.cloud.actuator(Duration::MAX, Duration::MAX, Notifier::channel().0);
    let ours = fixture.get(NAMESPACE, "kube-system").await["metadata"]["uid"].text().to_owned();
    for (name, cluster, uid) in [
        ("namesake", "main", Some("another")),
        ("unproven", "main", None),
        ("unknown", "absent", Some(&ours)),
    ] {
        let (instance, launch) =
            fixture.cloud.prepare(Name::new(&fixture.namespace, name), actuator.scope().await.unwrap());
        let launch = Launch { cluster_uid: uid.map(String::from), ..launch };
        actuator.create(&Instance { cluster: cluster.into(), ..instance }, &launch).await.unwrap();
    }
    fixture.restart(&[OFTEN, DELETING]);
    let message = until_found(&fixture, "unproven), which is kept because its tags do not prove").await;
    assert!(
        message.contains("abandoned still names it")
            && !message.contains("namesake")
            && !message.contains("unknown"),
        "{message}"
    );
    fixture.cloud.until_requests(Verb::Describe, 6).await;
    assert!(fixture.cloud.removals().is_empty());
}

async fn a_strays_node_goes_although_the_answer_to_its_deletion_is_lost<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    fixture.set_readiness(&node, "False").await;
    fixture.cloud.controls().rule = Some(Box::new(lose_writes));
    fixture.restart(&[OFTEN, DELETING, SHORT_SETTLE]);
    fixture.until_gone(NODE, &node).await;
    assert_eq!(fixture.cloud.states().await, [State::Running, State::Gone]);
}

async fn a_search_that_fails_says_so<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[OFTEN]).await;
    fixture.running("m").await;
    assert!(fixture.get(CLUSTER, "main").await.condition(STRAYS).is_null());
    fixture.cloud.controls().error = Some((Verb::Describe, B::FIXABLE_ERRORS[2]));
    fixture.until_condition(CLUSTER, "main", STRAYS, "Unknown/SweepFailed", B::FIXABLE_ERRORS[2].2).await;
}

on_both!(
    a_stray_is_reported_and_deleted_only_when_nothing_speaks_against_it,
    the_grace_period_begins_when_the_node_stops_being_ready,
    what_may_be_anothers_is_never_deleted,
    a_strays_node_goes_although_the_answer_to_its_deletion_is_lost,
    a_search_that_fails_says_so,
);
