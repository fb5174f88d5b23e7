//! If a Node cannot be deleted before the timeout, a NodeTombstone deletes it after the Machine is gone.

use std::time::Duration;

use crate::env::*;

const DELETING_NODE: &str = "True/DeletingNode";

/// Creates and deletes Machine `m`, whose instance is removed while the workload cluster is unreachable. The
/// Machine then waits to delete its Node. Returns the name of the Node.
async fn delete_during_outage(env: &TestEnv, tcp_proxy: &TcpProxy, timeout: u32) -> String {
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
        "an outage must not be reported as a deleted Node"
    );
    env.finish_deleting(SERVER, "m").await;
    env.until_deletion_waits("m", DELETING_NODE, "cluster c cannot be reached").await;
    node
}

/// Like [`delete_during_outage`], but also lets the Node deletion time out, so that only a NodeTombstone is
/// left. Returns the names of the Node and the NodeTombstone.
async fn tombstone_from_outage(env: &TestEnv, tcp_proxy: &TcpProxy) -> (String, String) {
    let node = delete_during_outage(env, tcp_proxy, 0).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.until_gone(MACHINE, "m").await;
    (node, env.until_tombstone().await)
}

#[tokio::test]
async fn tombstone_deletes_the_node_after_an_outage_and_survives_restarts() {
    let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = delete_during_outage(&env, &tcp_proxy, 4).await;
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
async fn node_deletion_timeout_of_zero_keeps_the_machine_until_the_node_is_deleted() {
    let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = delete_during_outage(&env, &tcp_proxy, 0).await;
    env.start();
    assert!(env.after_next_reconcile("m").await.message("Deleting").ends_with("there is no timeout"));
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.find(NODE, &node).await, env.list(TOMBSTONE).await), (None, vec![]));
}

#[tokio::test]
async fn tombstone_keeps_a_node_with_a_newer_heartbeat() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = tombstone_from_outage(&env, &tcp_proxy).await;
    env.heartbeat(&node, 3600).await;
    tcp_proxy.set(ProxyState::Up);
    assert!(env.until_event(&tombstone, "NodeSpared").await.contains("has sent a heartbeat since"));
    env.until_condition(CLUSTER, "c", "OrphanNodes", "True/MachineVanished", &node).await;
    assert!(env.is_intact(NODE_LEASE, &node).await);
    assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null, "the drain was not undone");
}

#[tokio::test]
async fn tombstone_keeps_a_different_node_with_the_same_name() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = tombstone_from_outage(&env, &tcp_proxy).await;
    env.swap_node("m").await;
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(TOMBSTONE, &tombstone).await;
    assert!(env.is_intact(NODE, &node).await && env.is_intact(NODE_LEASE, &node).await);
}

#[tokio::test]
async fn tombstone_deletes_nothing_in_another_cluster_or_in_a_paused_cluster() {
    let ((env, tcp_proxy), plane) = (TestEnv::with_tcp_proxy().await, start_control_plane().await);
    let other = TestEnv::on(plane.kubectl()).await;
    let (node, tombstone) = tombstone_from_outage(&env, &tcp_proxy).await;
    other.create(NODE, &node, json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.set_kubeconfig("c", &other.kubeconfig()).await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", DELETING_NODE, "points to another cluster").await;

    env.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/DeletionWithheld", "spec.paused").await;
    env.set_kubeconfig("c", &env.kubeconfig()).await;
    env.patch(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    env.until_gone(NODE, &node).await;
    assert!(other.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn tombstone_ends_with_a_report_if_a_new_cluster_has_taken_the_name() {
    let ((env, tcp_proxy), plane) = (TestEnv::with_tcp_proxy().await, start_control_plane().await);
    let other = TestEnv::on(plane.kubectl()).await;
    let (node, tombstone) = tombstone_from_outage(&env, &tcp_proxy).await;
    env.delete(SECRET, "c-kubeconfig").await;
    env.delete(CLUSTER, "c").await;
    env.until_gone(CLUSTER, "c").await;
    env.remote_cluster("c", &other.kubeconfig()).await;
    assert!(env.until_event(&tombstone, "ClusterGone").await.contains("a new Cluster"));
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn tombstone_still_works_after_its_cluster_and_kubeconfig_secret_are_deleted() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let node = delete_during_outage(&env, &tcp_proxy, 3).await;
    env.delete(SECRET, "c-kubeconfig").await;
    env.delete(CLUSTER, "c").await;
    env.until_gone(CLUSTER, "c").await;
    tcp_proxy.set(ProxyState::Up);
    env.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn expired_tombstone_is_deleted_with_a_warning_event() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    let (node, tombstone) = tombstone_from_outage(&env, &tcp_proxy).await;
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
async fn machine_keeps_its_finalizer_until_the_tombstone_for_a_forbidden_node_delete_exists() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node =
        env.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    let forbid_node_delete = |create_path: &'static str| {
        let node = node.clone();
        proxy.handle(move |call| {
            if call.is("DELETE", &node) || call.is("POST", create_path) {
                ProxyAction::Forbid
            } else {
                ProxyAction::Forward
            }
        });
    };
    forbid_node_delete("/nodetombstones");
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "cannot create NodeTombstone").await;
    forbid_node_delete("/nothing");
    env.until_gone(MACHINE, "m").await;
    let tombstone = env.until_tombstone().await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/InternalError", "cannot delete Node").await;
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn outage_does_not_time_out_a_machine_whose_instance_was_last_seen_running() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    // Skip the drain and the volume wait, because these steps would also wait for the unreachable cluster.
    let skips = merged(
        annotated("machine.cluster.x-k8s.io/exclude-node-draining"),
        annotated("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"),
    );
    let node = env.running_machine("m", merged(in_cluster("c"), skips)).await;
    env.heartbeat(&node, 3600).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "still sends heartbeats").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_deletion_waits("m", DELETING_NODE, "was last seen running").await;
    until_after(now() + Duration::from_secs(2)).await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DELETING_NODE);
}

#[tokio::test]
async fn node_deletion_times_out_once_heartbeats_stop_even_if_instance_removal_is_unconfirmed() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node =
        env.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    env.heartbeat(&node, 3600).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "still sends heartbeats").await;
    proxy.handle(|call| if call.method == "DELETE" { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.heartbeat(&node, 1).await;
    env.annotate(MACHINE, "m", "poke", Some("")).await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.get(TOMBSTONE, &env.until_tombstone().await).await["spec"]["confirmed"], Value::Null);
}
