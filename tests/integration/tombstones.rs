//! A Node that cannot be deleted in time is owed a deletion after its Machine has gone.

use std::time::Duration;

use crate::env::*;

const DELETING_NODE: &str = "True/DeletingNode";

/// A Machine whose instance has gone while its cluster cannot be reached. Returns the name of its Node.
async fn stranded(env: &TestEnv, tcp_proxy: &TcpProxy, timeout: u32) -> String {
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let node = env.running_machine("m", in_cluster("c")).await;
    env.heartbeat(&node, 3600).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": timeout})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    assert_eq!(
        env.after_next_reconcile("m").await.status_reason("NodeReady"),
        "True/NodeReady",
        "an outage is not a deleted Node"
    );
    env.finish_deleting(SERVER, "m").await;
    env.until_deletion_waits("m", DELETING_NODE, "cluster c cannot be reached").await;
    node
}

/// The same, once only a tombstone is left. Returns the names of the Node and the tombstone.
async fn buried(env: &TestEnv, tcp_proxy: &TcpProxy) -> (String, String) {
    let node = stranded(env, tcp_proxy, 0).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.until_gone(MACHINE, "m").await;
    (node, env.until_tombstone().await)
}

#[tokio::test]
async fn the_machine_finishes_in_an_outage_and_the_node_goes_when_the_cluster_returns_across_restarts() {
    let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = stranded(&env, &tcp_proxy, 4).await;
    let gone_at = env.get(MACHINE, "m").await.condition("InstanceRemoved")["lastTransitionTime"].clone();
    env.start();
    env.until_gone(MACHINE, "m").await;
    assert!(now().duration_since(gone_at.text().parse().unwrap()).as_secs() >= 4);

    let name = env.until_tombstone().await;
    let tombstone =
        env.until_condition(TOMBSTONE, &name, "Deleting", DELETING_NODE, "cannot be reached").await;
    assert_eq!(tombstone["spec"]["clusterUID"], env.get(NAMESPACE, "kube-system").await["metadata"]["uid"]);
    assert_eq!((&tombstone["spec"]["since"], tombstone["spec"]["nodeName"].text()), (&gone_at, &*node));
    let event = env.until_event("m", "Deleted").await;
    assert!(event.starts_with("Warning") && event.contains(&name), "{event}");

    env.start();
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(TOMBSTONE, &name).await;
    assert_eq!((env.find(NODE, &node).await, env.find(NODE_LEASE, &node).await), (None, None));
}

#[tokio::test]
async fn a_timeout_of_zero_keeps_the_machine_until_the_node_is_deleted() {
    let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = stranded(&env, &tcp_proxy, 0).await;
    env.start();
    assert!(env.after_next_reconcile("m").await.message("Deleting").ends_with("this has no limit"));
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.find(NODE, &node).await, env.list(TOMBSTONE).await), (None, vec![]));
}

#[tokio::test]
async fn a_node_that_has_heartbeated_since_is_spared() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = buried(&env, &tcp_proxy).await;
    env.heartbeat(&node, 3600).await;
    tcp_proxy.set(ProxyState::Up);
    assert!(env.until_event(&tombstone, "NodeSpared").await.contains("has heartbeated since"));
    env.until_condition(CLUSTER, "c", "OrphanNodes", "True/MachineVanished", &node).await;
    assert!(env.is_intact(NODE, &node).await && env.is_intact(NODE_LEASE, &node).await);
}

#[tokio::test]
async fn a_node_that_only_has_the_name_is_spared() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = buried(&env, &tcp_proxy).await;
    env.swap_node("m").await;
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(TOMBSTONE, &tombstone).await;
    assert!(env.is_intact(NODE, &node).await && env.is_intact(NODE_LEASE, &node).await);
}

#[tokio::test]
async fn nothing_is_touched_in_another_cluster_or_in_a_paused_one() {
    let ((env, tcp_proxy), plane) = (TestEnv::with_tcp_proxy().await, start_control_plane().await);
    let other = TestEnv::on(plane.kubectl()).await;
    let (node, tombstone) = buried(&env, &tcp_proxy).await;
    other.create(NODE, &node, json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.set_kubeconfig("c", &other.kubeconfig()).await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", DELETING_NODE, "leads to another cluster").await;

    env.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/DeletionWithheld", "spec.paused").await;
    env.set_kubeconfig("c", &env.kubeconfig()).await;
    env.patch(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    env.until_gone(NODE, &node).await;
    assert!(other.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn a_tombstone_outlives_its_cluster_and_its_secret() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = stranded(&env, &tcp_proxy, 3).await;
    env.delete(SECRET, "c-kubeconfig").await;
    env.delete(CLUSTER, "c").await;
    env.until_gone(CLUSTER, "c").await;
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn a_tombstone_expires_with_a_report() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = buried(&env, &tcp_proxy).await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", DELETING_NODE, "").await;
    let expires = env.get(TOMBSTONE, &tombstone).await["spec"]["expires"].take();
    assert_eq!(now().duration_until(expires.text().parse().unwrap()).as_hours(), 71);
    let soon = now() + Duration::from_secs(3);
    env.patch(TOMBSTONE, &tombstone, json!({"spec": {"expires": format!("{soon:.0}")}})).await;
    let event = env.until_event(&tombstone, "Expired").await;
    assert!(
        event.starts_with("Warning") && event.contains(&node) && event.contains("cannot be reached"),
        "{event}"
    );
    assert_eq!(env.list(TOMBSTONE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn the_finalizer_stays_until_a_refused_delete_has_its_tombstone() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node =
        env.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    let forbid = |also: &'static str| {
        let node = node.clone();
        proxy.handle(move |call| {
            if call.is("DELETE", &node) || call.is("POST", also) {
                ProxyAction::Forbid
            } else {
                ProxyAction::Forward
            }
        });
    };
    forbid("/nodetombstones");
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "cannot create NodeTombstone").await;
    forbid("/nothing");
    env.until_gone(MACHINE, "m").await;
    let tombstone = env.until_tombstone().await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/InternalError", "cannot delete Node").await;
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn an_outage_does_not_release_a_machine_whose_lost_instance_was_last_seen_running() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    // Otherwise the drain might be what waits for the cluster.
    let skips = merged(
        annotated("machine.cluster.x-k8s.io/exclude-node-draining"),
        annotated("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"),
    );
    let node = env.running_machine("m", merged(in_cluster("c"), skips)).await;
    env.heartbeat(&node, 3600).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "still heartbeats").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_deletion_waits("m", DELETING_NODE, "was last seen running").await;
    until_after(now() + Duration::from_secs(2)).await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DELETING_NODE);
}

#[tokio::test]
async fn a_lost_instance_that_has_fallen_silent_no_longer_keeps_its_machine_from_timing_out() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node =
        env.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "still heartbeats").await;
    proxy.handle(|call| if call.method == "DELETE" { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.heartbeat(&node, 1).await;
    env.annotate(MACHINE, "m", "poke", Some("")).await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.get(TOMBSTONE, &env.until_tombstone().await).await["spec"]["confirmed"], Value::Null);
}
