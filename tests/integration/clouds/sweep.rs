//! Instances that have our tags and no Machine.

use std::time::{Duration, Instant};

use machinist_actuator::{Instance, Launch, Notifier, State};
use machinist_api::Name;

use super::{on_both, stand::*};
use crate::world::*;

const OFTEN: &str = "--sweep-interval=200ms";
const DELETING: &str = "--sweep-delete-after=1ms";
const STRAYS: &str = "StrayInstances";

/// A scene in which the Machine `kept` runs, and `lost` has been taken away by hand. Gives the latter's Node.
async fn with_a_stray<B: Backend>() -> (Scene<B>, String) {
    let mut scene = Scene::<B>::new(&[]).await;
    scene.running("kept").await;
    let (_, node) = scene.running("lost").await;
    scene.crash();
    for kind in [B::KIND, MACHINE] {
        scene.strip_finalizers(kind, "lost").await;
        scene.delete(kind, "lost").await;
    }
    (scene, node)
}

async fn until_found<B: Backend>(scene: &Scene<B>, words: &str) -> String {
    scene.until_it_says(CLUSTER, "main", STRAYS, "True/StraysFound", words).await.message(STRAYS).into()
}

async fn a_stray_is_reported_and_deleted_only_when_nothing_speaks_against_it<B: Backend>() {
    let (mut scene, node) = with_a_stray::<B>().await;
    scene.restart(&[OFTEN, DELETING]);
    let message = until_found(&scene, &format!("Node {node} is Ready")).await;
    assert!(message.contains(&format!("{} lost", B::KIND.kind)) && !message.contains(" kept)"), "{message}");
    assert!(scene.until_event("main", "StrayInstance").await.starts_with("Warning"));

    scene.crash();
    scene.set_readiness(&node, "Unknown").await;
    scene.restart(&[OFTEN]);
    until_found(&scene, "is only reported").await;
    scene.restart(&[OFTEN, "--sweep-delete-after=1h"]);
    until_found(&scene, "after the grace period").await;

    scene.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    scene.restart(&[OFTEN, DELETING]);
    scene.create(CLUSTER, "other", json!({"spec": {"paused": false}})).await;
    scene.template("small", json!({})).await;
    let elsewhere = merged(in_cluster("other"), in_template(in_cluster("other")));
    scene.group(SET, 0, merged(made_from(B::TEMPLATE, "small"), elsewhere)).await;
    // Those are the sweeps for the other Cluster.
    scene.cloud.until_asked(Verb::Look, 4).await;
    assert!(scene.cloud.removals().is_empty());

    scene.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    scene.until_event("main", "StrayRemoved").await;
    assert_eq!(
        (scene.cloud.states().await, scene.find(NODE, &node).await),
        (vec![State::Running, State::Gone], None)
    );
    assert!(scene.cloud.backend.leftovers().iter().all(|part| part.contains("/kept-")));
    scene.until_it_says(CLUSTER, "main", STRAYS, "False/NoneFound", "").await;
}

async fn the_grace_period_begins_when_the_node_stops_being_ready<B: Backend>() {
    let (mut scene, node) = with_a_stray::<B>().await;
    let grace = Duration::from_secs(2);
    scene.restart(&[OFTEN, "--sweep-delete-after=2s"]);
    until_found(&scene, &format!("Node {node} is Ready")).await;
    until_after(now() + grace).await;
    let began = Instant::now();
    scene.set_readiness(&node, "Unknown").await;
    eventually("a removal", async || scene.cloud.removals().pop().ok_or(String::new())).await;
    assert!(began.elapsed() >= grace);
}

async fn what_may_be_anothers_is_never_deleted<B: Backend>() {
    let mut scene = Scene::<B>::new(&[]).await;
    scene.order("abandoned", json!({})).await;
    scene.until_provisioned("abandoned").await;
    scene.crash();
    scene.patch(B::KIND, "abandoned", json!({"metadata": {"ownerReferences": null}})).await;
    scene.strip_finalizers(MACHINE, "abandoned").await;
    scene.delete(MACHINE, "abandoned").await;

    let actuator = scene.cloud.actuator(Duration::MAX, Duration::MAX, Notifier::channel().0);
    let ours = scene.get(NAMESPACE, "kube-system").await["metadata"]["uid"].text().to_owned();
    for (name, cluster, uid) in [
        ("namesake", "main", Some("another")),
        ("unproven", "main", None),
        ("unknown", "absent", Some(&ours)),
    ] {
        let (instance, launch) =
            scene.cloud.prepare(Name::new(&scene.namespace, name), actuator.scope().await.unwrap());
        let launch = Launch { cluster_uid: uid.map(String::from), ..launch };
        actuator.create(&Instance { cluster: cluster.into(), ..instance }, &launch).await.unwrap();
    }
    scene.restart(&[OFTEN, DELETING]);
    let message = until_found(&scene, "unproven), which is kept because its tags do not prove").await;
    assert!(
        message.contains("abandoned still names it")
            && !message.contains("namesake")
            && !message.contains("unknown"),
        "{message}"
    );
    scene.cloud.until_asked(Verb::Look, 6).await;
    assert!(scene.cloud.removals().is_empty());
}

async fn a_strays_node_goes_although_the_answer_to_its_deletion_is_lost<B: Backend>() {
    let (mut scene, node) = with_a_stray::<B>().await;
    scene.set_readiness(&node, "False").await;
    scene.cloud.controls().rule = Some(Box::new(lose_writes));
    scene.restart(&[OFTEN, DELETING, SHORT_SETTLE]);
    scene.until_gone(NODE, &node).await;
    assert_eq!(scene.cloud.states().await, [State::Running, State::Gone]);
}

async fn a_search_that_fails_says_so<B: Backend>() {
    let scene = Scene::<B>::new(&[OFTEN]).await;
    scene.running("m").await;
    assert!(scene.get(CLUSTER, "main").await.condition(STRAYS).is_null());
    scene.cloud.controls().refusal = Some((Verb::Look, B::HEALABLE[2]));
    scene.until_it_says(CLUSTER, "main", STRAYS, "Unknown/SweepFailed", B::HEALABLE[2].2).await;
}

on_both!(
    a_stray_is_reported_and_deleted_only_when_nothing_speaks_against_it,
    the_grace_period_begins_when_the_node_stops_being_ready,
    what_may_be_anothers_is_never_deleted,
    a_strays_node_goes_although_the_answer_to_its_deletion_is_lost,
    a_search_that_fails_says_so,
);
