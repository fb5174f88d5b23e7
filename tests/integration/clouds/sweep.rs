//! The sweep for stray instances, which have machinist's tags but no Machine.

use std::time::{Duration, Instant};

use machinist_actuator::{Instance, Launch, Notifier, State};
use machinist_api::Name;

use super::{fake::*, test_each_cloud};
use crate::env::*;

const SHORT_INTERVAL: &str = "--sweep-interval=200ms";
const DELETE_AT_ONCE: &str = "--sweep-delete-after=1ms";
const STRAYS: &str = "StrayInstances";

/// Returns a fixture in which the Machine `kept` runs and the Machine `lost` was removed by stripping its
/// finalizers. Also returns the name of the Node of `lost`.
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

async fn until_strays_reported<B: Backend>(fixture: &CloudFixture<B>, text: &str) -> String {
    fixture.until_condition(CLUSTER, "main", STRAYS, "True/StraysFound", text).await.message(STRAYS).into()
}

async fn stray_instance_is_reported_and_deleted_only_when_every_check_allows_it<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    fixture.restart(&[SHORT_INTERVAL, DELETE_AT_ONCE]);
    let message = until_strays_reported(&fixture, &format!("Node {node} is Ready")).await;
    assert!(message.contains(&format!("{} lost", B::KIND.kind)) && !message.contains(" kept)"), "{message}");
    assert!(fixture.until_event("main", "StrayInstance").await.starts_with("Warning"));

    fixture.crash();
    fixture.set_readiness(&node, "Unknown").await;
    fixture.restart(&[SHORT_INTERVAL]);
    until_strays_reported(&fixture, "is only reported").await;
    fixture.restart(&[SHORT_INTERVAL, "--sweep-delete-after=1h"]);
    until_strays_reported(&fixture, "after the grace period").await;

    fixture.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    fixture.restart(&[SHORT_INTERVAL, DELETE_AT_ONCE]);
    fixture.create(CLUSTER, "other", json!({"spec": {"paused": false}})).await;
    fixture.template("small", json!({})).await;
    let in_other_cluster = merged(in_cluster("other"), in_template(in_cluster("other")));
    fixture.group(MACHINE_SET, 0, merged(made_from(B::TEMPLATE, "small"), in_other_cluster)).await;
    // These requests come from the sweeps for the other Cluster.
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

/// Only on EC2. On Azure, such a VM's network interface would block the Machine's deletion.
#[tokio::test]
async fn instance_that_appears_only_after_its_machine_is_gone_is_reported() {
    let fixture = CloudFixture::<Ec2>::new(&[SHORT_INTERVAL, SHORT_SETTLE]).await;
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.cloud.controls().rule = Some(Box::new(lose_launches));
    fixture.create_machine("late", json!({})).await;
    fixture.cloud.until_states(&[State::Running]).await;
    fixture.delete(MACHINE, "late").await;
    fixture.until_gone(MACHINE, "late").await;

    fixture.cloud.controls().behavior.hides_instances = false;
    until_strays_reported(&fixture, "EC2Machine late").await;
}

async fn grace_period_starts_when_the_node_stops_being_ready<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    let grace = Duration::from_secs(2);
    fixture.restart(&[SHORT_INTERVAL, "--sweep-delete-after=2s"]);
    until_strays_reported(&fixture, &format!("Node {node} is Ready")).await;
    until_after(now() + grace).await;
    let started = Instant::now();
    fixture.set_readiness(&node, "Unknown").await;
    eventually("a delete request", async || fixture.cloud.removals().pop().ok_or(String::new())).await;
    assert!(started.elapsed() >= grace);
}

async fn instance_that_may_have_another_owner_is_never_deleted<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    fixture.create_machine("abandoned", json!({})).await;
    fixture.until_provisioned("abandoned").await;
    fixture.crash();
    fixture.patch(B::KIND, "abandoned", json!({"metadata": {"ownerReferences": null}})).await;
    fixture.strip_finalizers(MACHINE, "abandoned").await;
    fixture.delete(MACHINE, "abandoned").await;

    let actuator = fixture.cloud.actuator(Duration::MAX, Duration::MAX, Notifier::channel().0);
    let kube_system_uid = fixture.get(NAMESPACE, "kube-system").await["metadata"]["uid"].text().to_owned();
    for (name, cluster, uid) in [
        ("namesake", "main", Some("another")),
        ("unproven", "main", None),
        ("unknown", "absent", Some(&kube_system_uid)),
    ] {
        let (instance, launch) =
            fixture.cloud.prepare(Name::new(&fixture.namespace, name), actuator.scope().await.unwrap());
        let launch = Launch { cluster_uid: uid.map(String::from), ..launch };
        actuator.create(&Instance { cluster: cluster.into(), ..instance }, &launch).await.unwrap();
    }
    fixture.restart(&[SHORT_INTERVAL, DELETE_AT_ONCE]);
    let message =
        until_strays_reported(&fixture, "unproven), which is kept because its tags do not prove").await;
    assert!(
        message.contains("abandoned still refers to it")
            && !message.contains("namesake")
            && !message.contains("unknown"),
        "{message}"
    );
    fixture.cloud.until_requests(Verb::Describe, 6).await;
    assert!(fixture.cloud.removals().is_empty());
}

async fn node_of_a_stray_instance_is_deleted_even_if_the_delete_response_is_lost<B: Backend>() {
    let (mut fixture, node) = with_a_stray::<B>().await;
    fixture.set_readiness(&node, "False").await;
    fixture.cloud.controls().rule = Some(Box::new(lose_writes));
    fixture.restart(&[SHORT_INTERVAL, DELETE_AT_ONCE, SHORT_SETTLE]);
    fixture.until_gone(NODE, &node).await;
    assert_eq!(fixture.cloud.states().await, [State::Running, State::Gone]);
}

async fn failed_sweep_is_reported_on_the_cluster<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[SHORT_INTERVAL]).await;
    fixture.running("m").await;
    assert!(fixture.get(CLUSTER, "main").await.condition(STRAYS).is_null());
    fixture.cloud.controls().error = Some((Verb::Describe, B::FIXABLE_ERRORS[2]));
    fixture.until_condition(CLUSTER, "main", STRAYS, "Unknown/SweepFailed", B::FIXABLE_ERRORS[2].2).await;
}

#[tokio::test]
async fn location_without_machines_is_forgotten_when_its_secret_is_gone_and_not_when_a_read_fails() {
    let mut fixture = CloudFixture::<Ec2>::without_controller().await;
    let proxy = FaultProxy::on(&fixture).await;
    fixture.restart(&[SHORT_INTERVAL]);
    fixture.credentials("keys", "team").await;
    fixture.create_machine("m", with_secret("keys")).await;
    fixture.until_joined("m").await;
    fixture.delete(MACHINE, "m").await;
    fixture.until_all_is_gone("m").await;

    proxy.handle(
        |call| if call.is("GET", "/secrets/keys") { ProxyAction::Forbid } else { ProxyAction::Forward },
    );
    fixture.until_condition(CLUSTER, "main", STRAYS, "Unknown/SweepFailed", "keys").await;
    fixture.delete(SECRET, "keys").await;
    proxy.handle(|_| ProxyAction::Forward);
    fixture.until_condition(CLUSTER, "main", STRAYS, "False/NoneFound", "").await;
}

test_each_cloud!(
    stray_instance_is_reported_and_deleted_only_when_every_check_allows_it,
    grace_period_starts_when_the_node_stops_being_ready,
    instance_that_may_have_another_owner_is_never_deleted,
    node_of_a_stray_instance_is_deleted_even_if_the_delete_response_is_lost,
    failed_sweep_is_reported_on_the_cluster,
);
