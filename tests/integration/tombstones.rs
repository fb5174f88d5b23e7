//! A Node that cannot be deleted in time is owed a deletion after its Machine has gone.

use std::time::Duration;

use crate::world::*;

const DELETING_NODE: &str = "True/DeletingNode";

/// A Machine whose instance has gone while its cluster cannot be reached. Returns the name of its Node.
async fn stranded(world: &World, relay: &Relay, timeout: u32) -> String {
    world.remote_cluster("c", &relay.kubeconfig).await;
    let node = world.running_machine("m", in_cluster("c")).await;
    world.heartbeat(&node, 3600).await;
    world.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": timeout})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    relay.set(Line::Cut);
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    assert_eq!(
        world.after_another_pass("m").await.says("NodeReady"),
        "True/NodeReady",
        "an outage is not a deleted Node"
    );
    world.finish_deleting(SERVER, "m").await;
    world.until_held("m", DELETING_NODE, "cluster c cannot be reached").await;
    node
}

/// The same, once only a tombstone is left. Returns the names of the Node and the tombstone.
async fn buried(world: &World, relay: &Relay) -> (String, String) {
    let node = stranded(world, relay, 0).await;
    world.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    world.until_gone(MACHINE, "m").await;
    (node, world.until_tombstone().await)
}

#[tokio::test]
async fn the_machine_finishes_in_an_outage_and_the_node_goes_when_the_cluster_returns_across_restarts() {
    let (mut world, relay) = World::relayed().await;
    let node = stranded(&world, &relay, 4).await;
    let gone_at = world.get(MACHINE, "m").await.condition("InstanceRemoved")["lastTransitionTime"].clone();
    world.start();
    world.until_gone(MACHINE, "m").await;
    assert!(now().duration_since(gone_at.text().parse().unwrap()).as_secs() >= 4);

    let name = world.until_tombstone().await;
    let tombstone =
        world.until_it_says(TOMBSTONE, &name, "Deleting", DELETING_NODE, "cannot be reached").await;
    assert_eq!(tombstone["spec"]["clusterUID"], world.get(NAMESPACE, "kube-system").await["metadata"]["uid"]);
    assert_eq!((&tombstone["spec"]["since"], tombstone["spec"]["nodeName"].text()), (&gone_at, &*node));
    let event = world.until_event("m", "Deleted").await;
    assert!(event.starts_with("Warning") && event.contains(&name), "{event}");

    world.start();
    relay.set(Line::Up);
    world.until_gone(TOMBSTONE, &name).await;
    assert_eq!((world.find(NODE, &node).await, world.find(LEASE, &node).await), (None, None));
}

#[tokio::test]
async fn a_timeout_of_zero_keeps_the_machine_until_the_node_is_deleted() {
    let (mut world, relay) = World::relayed().await;
    let node = stranded(&world, &relay, 0).await;
    world.start();
    assert!(world.after_another_pass("m").await.message("Deleting").ends_with("this has no limit"));
    relay.set(Line::Up);
    world.until_gone(MACHINE, "m").await;
    assert_eq!((world.find(NODE, &node).await, world.list(TOMBSTONE).await), (None, vec![]));
}

#[tokio::test]
async fn a_node_that_has_heartbeated_since_is_spared() {
    let (world, relay) = World::relayed().await;
    let (node, tombstone) = buried(&world, &relay).await;
    world.heartbeat(&node, 3600).await;
    relay.set(Line::Up);
    assert!(world.until_event(&tombstone, "NodeSpared").await.contains("has heartbeated since"));
    world.until_it_says(CLUSTER, "c", "OrphanNodes", "True/MachineVanished", &node).await;
    assert!(world.is_intact(NODE, &node).await && world.is_intact(LEASE, &node).await);
}

#[tokio::test]
async fn a_node_that_only_has_the_name_is_spared() {
    let (world, relay) = World::relayed().await;
    let (node, tombstone) = buried(&world, &relay).await;
    world.swap_node("m").await;
    relay.set(Line::Up);
    world.until_gone(TOMBSTONE, &tombstone).await;
    assert!(world.is_intact(NODE, &node).await && world.is_intact(LEASE, &node).await);
}

#[tokio::test]
async fn nothing_is_touched_in_another_cluster_or_in_a_paused_one() {
    let ((world, relay), plane) = (World::relayed().await, private_plane().await);
    let other = World::on(plane.kubectl()).await;
    let (node, tombstone) = buried(&world, &relay).await;
    other.create(NODE, &node, json!({"spec": {"providerID": world.provider_id("m")}})).await;
    world.set_kubeconfig("c", &other.kubeconfig()).await;
    world.until_it_says(TOMBSTONE, &tombstone, "Deleting", DELETING_NODE, "leads to another cluster").await;

    world.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
    world.until_it_says(TOMBSTONE, &tombstone, "Deleting", "True/DeletionWithheld", "spec.paused").await;
    world.set_kubeconfig("c", &world.kubeconfig()).await;
    world.patch(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    world.until_gone(NODE, &node).await;
    assert!(other.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn a_tombstone_outlives_its_cluster_and_its_secret() {
    let (world, relay) = World::relayed().await;
    let node = stranded(&world, &relay, 3).await;
    world.delete(SECRET, "c-kubeconfig").await;
    world.delete(CLUSTER, "c").await;
    world.until_gone(CLUSTER, "c").await;
    relay.set(Line::Up);
    world.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn a_tombstone_expires_with_a_report() {
    let (world, relay) = World::relayed().await;
    let (node, tombstone) = buried(&world, &relay).await;
    world.until_it_says(TOMBSTONE, &tombstone, "Deleting", DELETING_NODE, "").await;
    let expires = world.get(TOMBSTONE, &tombstone).await["spec"]["expires"].take();
    assert_eq!(now().duration_until(expires.text().parse().unwrap()).as_hours(), 71);
    let soon = now() + Duration::from_secs(3);
    world.patch(TOMBSTONE, &tombstone, json!({"spec": {"expires": format!("{soon:.0}")}})).await;
    let event = world.until_event(&tombstone, "Expired").await;
    assert!(
        event.starts_with("Warning") && event.contains(&node) && event.contains("cannot be reached"),
        "{event}"
    );
    assert_eq!(world.list(TOMBSTONE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn the_finalizer_stays_until_a_refused_delete_has_its_tombstone() {
    let (world, tap) = World::tapped().await;
    let node =
        world.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    let forbid = |also: &'static str| {
        let node = node.clone();
        tap.handle(move |call| {
            if call.is("DELETE", &node) || call.is("POST", also) { Handling::Forbid } else { Handling::Pass }
        });
    };
    forbid("/nodetombstones");
    world.delete(MACHINE, "m").await;
    world.finish_deleting(SERVER, "m").await;
    world.until_held("m", "True/InternalError", "cannot create NodeTombstone").await;
    forbid("/nothing");
    world.until_gone(MACHINE, "m").await;
    let tombstone = world.until_tombstone().await;
    world.until_it_says(TOMBSTONE, &tombstone, "Deleting", "True/InternalError", "cannot delete Node").await;
    tap.handle(|_| Handling::Pass);
    world.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn an_outage_does_not_release_a_machine_whose_lost_instance_was_last_seen_running() {
    let (world, relay) = World::relayed().await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    // Otherwise the drain might be what waits for the cluster.
    let skips = merged(
        annotated("machine.cluster.x-k8s.io/exclude-node-draining"),
        annotated("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"),
    );
    let node = world.running_machine("m", merged(in_cluster("c"), skips)).await;
    world.heartbeat(&node, 3600).await;
    world.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "still heartbeats").await;
    relay.set(Line::Cut);
    world.until_held("m", DELETING_NODE, "was last seen running").await;
    until_after(now() + Duration::from_secs(2)).await;
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), DELETING_NODE);
}

#[tokio::test]
async fn a_lost_instance_that_has_fallen_silent_no_longer_keeps_its_machine_from_timing_out() {
    let (world, tap) = World::tapped().await;
    let node =
        world.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    world.heartbeat(&node, 3600).await;
    world.strip_finalizers(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "still heartbeats").await;
    tap.handle(|call| if call.method == "DELETE" { Handling::Forbid } else { Handling::Pass });
    world.heartbeat(&node, 1).await;
    world.annotate(MACHINE, "m", "poke", Some("")).await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.get(TOMBSTONE, &world.until_tombstone().await).await["spec"]["confirmed"], Value::Null);
}
