//! Every Node of an instance goes, and a host that lives on gets back what the drain took.

use crate::env::*;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Whether the Node is cordoned, and its load balancer label.
fn drain_state(node: &Value) -> (bool, Option<&str>) {
    (node["spec"]["unschedulable"] == true, node.label(EXCLUDED))
}

#[tokio::test]
async fn node_leaves_its_load_balancers_before_the_instance_is_removed_even_without_a_drain() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let skip = "machine.cluster.x-k8s.io/exclude-node-draining";
    for (name, annotation, is_cordoned) in
        [("drained", "example.com/a", true), ("forced", FORCE_DELETE, false), ("skipped", skip, false)]
    {
        let node = env.running_machine(name, annotated(annotation)).await;
        let removal = proxy.delay("DELETE", &format!("/servers/{name}"));
        env.delete(MACHINE, name).await;
        let removal = removal.await;
        assert_eq!(drain_state(&env.get(NODE, &node).await), (is_cordoned, Some("true")), "{name}");
        drop(removal);
        env.finish_removal(name).await;
    }
}

#[tokio::test]
async fn forced_deletion_goes_on_with_an_event_if_the_node_cannot_be_labelled() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", annotated(FORCE_DELETE)).await;
    proxy
        .handle(move |call| if call.is("PATCH", &node) { ProxyAction::Forbid } else { ProxyAction::Forward });
    promptly(env.remove_machine("m")).await;
    assert!(env.until_event("m", "NodeStillInLoadBalancers").await.contains("forbidden"));
}

#[tokio::test]
async fn drain_goes_on_if_only_the_cordon_with_the_label_is_refused() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    let (name, mut patches) = (node.clone(), 0..);
    proxy.handle(move |call| match call.is("PATCH", &name) && patches.next() != Some(1) {
        true => ProxyAction::Forbid,
        false => ProxyAction::Forward,
    });
    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    env.until_event("m", "NodeStillInLoadBalancers").await;
    assert_eq!(drain_state(&env.get(NODE, &node).await), (true, None));
    env.finish_removal("m").await;
}

#[tokio::test]
async fn both_nodes_of_a_host_that_came_back_under_a_new_name_are_drained_and_deleted() {
    let env = TestEnv::new().await;
    let old = env.blocked_machine("m", json!({})).await;
    env.set_readiness(&old, "Unknown").await;
    let new = env.node("renamed", &env.provider_id("m")).await;
    env.heartbeat(&new, 3).await;
    env.pod("app", &new, json!({})).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &new).await;

    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.delete(PDB, "quorum").await;
    env.finish_removal("m").await;
    assert_eq!([env.find(NODE, &old).await, env.find(NODE, &new).await], [None, None]);
}

#[tokio::test]
async fn live_host_that_has_copied_the_provider_id_keeps_its_node_and_its_volume() {
    for is_bound_node_alive in [true, false] {
        let env = TestEnv::new().await;
        let own = env.running_machine("m", json!({})).await;
        let copy = env.node("copy", &env.provider_id("m")).await;
        let volume = env.attach("data", &copy).await;
        let steps = async {
            if is_bound_node_alive {
                env.heartbeat(&own, 3600).await;
                env.pod("app", &copy, json!({})).await;
                env.delete(MACHINE, "m").await;
                env.until_deletion_waits("m", DRAINING, "each sends heartbeats").await;
                assert_eq!(drain_state(&env.get(NODE, &copy).await), (false, None));
                assert!(env.is_intact(POD, "app").await);
            } else {
                // This looks like one host under a new name, until the instance is gone.
                env.set_readiness(&own, "Unknown").await;
                env.delete(MACHINE, "m").await;
                env.until(NODE, &copy, |node| drain_state(node).0).await;
            }
            env.annotate(MACHINE, "m", FORCE_DELETE, Some("true")).await;
            env.finish_removal("m").await;
            env.until_count(TOMBSTONE, 0).await;
        };
        env.while_heartbeating(&copy, 0, steps).await;
        assert!(env.find(NODE, &own).await.is_none() && env.is_intact(VOLUME_ATTACHMENT, &volume).await);
        assert_eq!(drain_state(&env.get(NODE, &copy).await), (false, None));
    }
}

#[tokio::test]
async fn neither_node_of_an_instance_that_cannot_be_found_is_deleted_while_one_heartbeats() {
    let env = TestEnv::new().await;
    let old = env.running_machine("m", json!({})).await;
    let new = env.node("renamed", &env.provider_id("m")).await;
    env.heartbeat(&new, 3600).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &new).await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "still sends heartbeats").await;
    assert!(env.is_intact(NODE, &old).await && env.is_intact(NODE, &new).await);
}

#[tokio::test]
async fn node_from_before_a_rebuild_goes_even_if_the_machine_went_during_an_outage() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let first = env.running_machine("m", in_cluster("c")).await;
    let second = env.node("rebuilt", &env.provider_id("rebuilt")).await;
    env.provision("m", &env.provider_id("rebuilt")).await;
    env.until(MACHINE, "m", |machine| machine["status"]["nodeRef"]["name"] == second).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    tcp_proxy.set(ProxyState::Cut);
    env.finish_removal("m").await;

    tcp_proxy.set(ProxyState::Up);
    env.until_gone(NODE, &second).await;
    env.until_gone(NODE, &first).await;
    env.until_count(TOMBSTONE, 0).await;
}

#[tokio::test]
async fn node_that_registers_after_its_machine_is_gone_is_deleted_after_a_restart() {
    let mut env = TestEnv::new().await;
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "True/Ready", "").await;
    env.remove_machine("m").await;
    env.kill();
    let node = env.node("m", &env.provider_id("m")).await;
    env.start();
    env.until_gone(NODE, &node).await;
    env.until_count(TOMBSTONE, 0).await;
}

#[tokio::test]
async fn new_machine_on_the_same_host_undoes_the_drain_and_only_that() {
    let env = TestEnv::new().await;
    let by_hand = merged(labelled(EXCLUDED, "by-hand"), json!({"spec": {"unschedulable": true}}));
    for (name, before, expected) in
        [("plain", json!({}), (false, None)), ("cordoned", by_hand, (true, Some("by-hand")))]
    {
        let (node, successor) = (env.running_machine(name, json!({})).await, format!("{name}-successor"));
        env.patch(NODE, &node, before).await;
        env.delete(MACHINE, name).await;
        env.until_deletion_waits(name, REMOVING, "").await;
        env.server(&successor, &env.provider_id(name)).await;
        env.machine(&successor, SERVER, json!({})).await;
        env.until_condition(MACHINE, &successor, "NodeReady", "Unknown/NodeConflict", "").await;
        assert!(drain_state(&env.get(NODE, &node).await).0);

        env.finish_removal(name).await;
        env.until_available(&successor).await;
        assert_eq!(drain_state(&env.get(NODE, &node).await), expected, "{name}");
    }
}

#[tokio::test]
async fn abandoning_a_machine_undoes_its_drain_even_if_the_controller_has_just_started() {
    let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let node = env.blocked_machine("m", in_cluster("c")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    env.kill();
    env.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/abandon", Some(&env.provider_id("m"))).await;
    env.start();
    env.until_gone(MACHINE, "m").await;
    assert_eq!(drain_state(&env.get(NODE, &node).await), (false, None));
}
