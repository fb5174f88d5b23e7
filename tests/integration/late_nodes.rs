//! A "late Node" is a Node that registers after its instance is gone. A LateNodeWatch has it deleted.

use std::time::Duration;

use crate::env::*;

/// A LateNodeWatch ends this long after its instance is gone.
const WATCH_TIME: Duration = Duration::from_secs(150);

async fn until_tombstone_waits(env: &TestEnv, message: &str) -> Value {
    let tombstone = env.until_tombstone().await;
    env.until_condition(TOMBSTONE, &tombstone, "Deleting", "True/DeletingNode", message).await
}

/// Makes the only LateNodeWatch say that its instance has been gone for this long. Returns its name.
async fn backdate_watch(env: &TestEnv, age: Duration) -> String {
    let [mut watch] = env.list(LATE_NODE_WATCH).await.try_into().unwrap();
    watch["spec"]["instances"][0]["since"] = json!(format!("{:.0}", now() - age));
    env.patch(LATE_NODE_WATCH, watch.name(), json!({"spec": watch["spec"]})).await;
    watch.name().into()
}

/// Removes a Machine of Cluster `c`, and then makes that cluster unreachable.
async fn remove_machine_before_outage() -> (TestEnv, TcpProxy) {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.running_machine("m", in_cluster("c")).await;
    env.remove_machine("m").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    (env, tcp_proxy)
}

#[tokio::test]
async fn node_that_registers_again_after_machine_deletion_is_deleted_again() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.remove_machine("m").await;
    for name in ["m", "m", "another-name"] {
        let node = env.node(name, &env.provider_id("m")).await;
        promptly(env.until_gone(NODE, &node)).await;
    }
    assert_eq!((env.find(NODE, &node).await, env.list(TOMBSTONE).await), (None, vec![]));
}

#[tokio::test]
async fn late_node_with_a_reusable_provider_id_is_kept_until_pending_machines_have_ids() {
    for is_id_reused in [true, false] {
        let env = TestEnv::new().await;
        let id = env.provider_id("m");
        env.running_machine("m", json!({})).await;
        env.pending_machine("successor").await;
        env.remove_machine("m").await;
        let node = env.node("late", &id).await;
        let tombstone =
            until_tombstone_waits(&env, "must first get a provider ID or be deleted: successor").await;
        assert!(env.is_intact(NODE, &node).await);

        env.provision("successor", &if is_id_reused { id } else { env.provider_id("successor") }).await;
        promptly(env.until_gone(TOMBSTONE, tombstone.name())).await;
        assert_eq!(env.is_intact(NODE, &node).await, is_id_reused);
    }
}

#[tokio::test]
async fn late_node_with_a_provider_id_that_is_never_reused_is_deleted_immediately() {
    let env = TestEnv::new().await;
    env.pending_machine("other").await;
    env.running_local_machine("m").await;
    let id = env.get(MACHINE, "m").await["spec"]["providerID"].take();
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    let node = env.node("late", id.text()).await;
    promptly(env.until_gone(NODE, &node)).await;
}

#[tokio::test]
async fn late_node_that_another_machine_claims_is_kept() {
    let env = TestEnv::new().await;
    let id = env.provider_id("m");
    env.running_machine("m", json!({})).await;
    env.remove_machine("m").await;
    env.pending_machine("successor").await;
    env.provision("successor", &id).await;
    env.until(MACHINE, "successor", |machine| machine["spec"]["providerID"] == id).await;
    let node = env.node("m", &id).await;
    env.until_logged("kept a Node that registered late").await;
    assert_eq!(env.until_available("successor").await["status"]["nodeRef"]["name"], node);
}

#[tokio::test]
async fn late_node_is_deleted_although_the_controller_is_killed() {
    for has_had_a_node in [true, false] {
        let mut env = TestEnv::new().await;
        let id = env.provider_id("m");
        if has_had_a_node {
            env.running_machine("m", json!({})).await;
        } else {
            env.pending_machine("m").await;
            env.provision("m", &id).await;
            env.until(MACHINE, "m", |machine| machine["spec"]["providerID"] == id).await;
        }
        env.remove_machine("m").await;
        env.kill();
        let while_down = env.node("m", &id).await;
        env.start();
        env.until_gone(NODE, &while_down).await;

        let after_restart = env.node("m", &id).await;
        promptly(env.until_gone(NODE, &after_restart)).await;
        assert_eq!((env.list(LATE_NODE_WATCH).await.len(), env.list(TOMBSTONE).await.len()), (1, 0));
    }
}

#[tokio::test]
async fn late_node_is_deleted_after_an_outage_that_outlasts_the_watch() {
    let (mut env, tcp_proxy) = remove_machine_before_outage().await;
    let node = env.node("m", &env.provider_id("m")).await;
    // The Node then counts as registered 118 s after the instance was gone, just inside the limit.
    let age = Duration::from_secs(118);
    let watch = backdate_watch(&env, age).await;
    until_after(now() + WATCH_TIME - age + Duration::from_secs(2)).await;
    env.start();
    assert!(env.is_intact(NODE, &node).await && env.is_intact(LATE_NODE_WATCH, &watch).await);

    tcp_proxy.set(ProxyState::Up);
    env.until_gone(NODE, &node).await;
    env.until_gone(LATE_NODE_WATCH, &watch).await;
}

#[tokio::test]
async fn watch_ends_by_itself_and_keeps_a_node_that_is_too_late_to_be_the_instances() {
    let mut env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    env.remove_machine("m").await;
    env.kill();
    let watch = backdate_watch(&env, WATCH_TIME.saturating_sub(Duration::from_secs(8))).await;
    let node = env.node("other", &env.provider_id("m")).await;
    env.start();
    env.until_logged("registered long after the instance was gone").await;
    env.until_gone(LATE_NODE_WATCH, &watch).await;
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn watch_does_not_wait_for_an_unreachable_cluster_that_has_been_deleted() {
    let (env, _tcp_proxy) = remove_machine_before_outage().await;
    let watch = backdate_watch(&env, WATCH_TIME).await;
    env.running_machine("sentinel", json!({})).await;
    assert!(env.is_intact(LATE_NODE_WATCH, &watch).await);
    env.delete(CLUSTER, "c").await;
    promptly(env.until_gone(LATE_NODE_WATCH, &watch)).await;
}

#[tokio::test]
async fn watch_ends_if_a_new_cluster_has_taken_the_name() {
    let ((env, _tcp_proxy), plane) = (remove_machine_before_outage().await, start_control_plane().await);
    let other = TestEnv::on(plane.kubectl()).await;
    other.create(NODE, "namesake", json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.delete(SECRET, "c-kubeconfig").await;
    env.delete(CLUSTER, "c").await;
    env.until_gone(CLUSTER, "c").await;
    env.remote_cluster("c", &other.kubeconfig()).await;
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "True/ProbeSucceeded", "").await;
    let watch = backdate_watch(&env, WATCH_TIME).await;
    promptly(env.until_gone(LATE_NODE_WATCH, &watch)).await;
    assert!(other.is_intact(NODE, "namesake").await);
}

#[tokio::test]
async fn watch_expires_with_a_warning_if_its_cluster_stays_unreachable() {
    let (env, _tcp_proxy) = remove_machine_before_outage().await;
    let watch = backdate_watch(&env, Duration::from_hours(72)).await;
    let event = env.until_event(&watch, "Expired").await;
    assert!(event.starts_with("Warning") && event.ends_with("by hand: m"), "{event}");
    assert_eq!(env.find(LATE_NODE_WATCH, &watch).await, None);
}

#[tokio::test]
async fn late_node_of_a_paused_cluster_is_kept_until_the_pause_ends() {
    let env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    env.remove_machine("m").await;
    env.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    env.until_condition(CLUSTER, "main", "Paused", "True/Paused", "").await;
    let node = env.node("m", &env.provider_id("m")).await;
    env.until_condition(TOMBSTONE, &env.until_tombstone().await, "Deleting", WITHHELD, "spec.paused").await;
    assert!(env.is_intact(NODE, &node).await);
    env.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    promptly(env.until_gone(NODE, &node)).await;
}

#[tokio::test]
async fn late_node_is_deleted_after_a_tombstone_has_deleted_the_first_node() {
    let (mut env, proxy) = TestEnv::with_fault_proxy().await;
    let node =
        env.running_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    let path = node.clone();
    proxy.handle(
        move |call| if call.is("DELETE", &path) { ProxyAction::Forbid } else { ProxyAction::Forward },
    );
    env.remove_machine("m").await;
    let tombstone = env.until_tombstone().await;
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(TOMBSTONE, &tombstone).await;

    env.kill();
    env.node("m", &env.provider_id("m")).await;
    env.start();
    env.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn machine_keeps_its_finalizer_until_its_watch_is_stored() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    proxy.handle(|call| {
        if call.is("POST", "/latenodewatches") { ProxyAction::Forbid } else { ProxyAction::Forward }
    });
    env.delete(MACHINE, "m").await;
    env.finish_deleting(SERVER, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "cannot create LateNodeWatch").await;
    assert_eq!(env.find(NODE, &node).await, None, "the Node must not wait for the LateNodeWatch");
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.list(LATE_NODE_WATCH).await.len(), 1);
}

#[tokio::test]
async fn machines_that_are_deleted_during_a_write_share_the_next_watch() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    // These are more than the reconciles that run at once for a Cluster.
    let names: Vec<_> = (0..12).map(|index| format!("m{index}")).collect();
    futures::future::join_all(names.iter().map(|name| env.running_machine(name, json!({})))).await;
    let mut first_write = Some(proxy.delay("POST", "/latenodewatches"));
    let mut held = None;
    for name in &names {
        env.delete(MACHINE, name).await;
        env.finish_deleting(SERVER, name).await;
        env.until_gone(NODE, &env.unique(name)).await;
        if let Some(write) = first_write.take() {
            held = Some(write.await);
        }
    }
    env.until_deletion_waits("m0", "True/DeletingNode", "to store a LateNodeWatch").await;
    env.until_deletion_waits("m11", "True/DeletingNode", "to store a LateNodeWatch").await;
    drop(held);
    env.until_count(MACHINE, 0).await;
    let watches = env.list(LATE_NODE_WATCH).await;
    let mut sizes: Vec<_> = watches.iter().map(|watch| items(&watch["spec"]["instances"]).len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 11]);

    for name in &names {
        env.node(name, &env.provider_id(name)).await;
    }
    for name in &names {
        env.until_gone(NODE, &env.unique(name)).await;
    }
}
