//! The volumes of a dead Node are freed once its instance is confirmed gone.

use crate::env::*;

/// Creates the Machine `m` with a Node that is unreachable and has a volume, and deletes the Machine up to the removal
/// of its instance. Returns the names of the Node and the `VolumeAttachment`.
async fn dead_node_with_volume(env: &TestEnv, extra: Value) -> (String, String) {
    let node = env.running_machine("m", extra).await;
    let volume = env.attach("data", &node).await;
    env.set_readiness(&node, "Unknown").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    (node, volume)
}

#[tokio::test]
async fn volume_is_freed_once_the_instance_is_gone_and_not_before() {
    for is_node_deleted_by_another in [false, true] {
        let env = TestEnv::new().await;
        let (node, volume) = dead_node_with_volume(&env, json!({})).await;
        let unrelated = env.attach("unrelated", &env.node("other", &env.provider_id("other")).await).await;
        if is_node_deleted_by_another {
            env.delete(NODE, &node).await;
        }
        env.after_next_reconcile("m").await;
        assert!(env.is_intact(VOLUME_ATTACHMENT, &volume).await);

        env.finish_removal("m").await;
        assert_eq!(env.find(VOLUME_ATTACHMENT, &volume).await, None);
        assert!(env.is_intact(VOLUME_ATTACHMENT, &unrelated).await);
    }
}

#[tokio::test]
async fn volume_stays_if_another_node_has_the_name_even_if_the_cache_does_not_show_it() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (node, volume) = dead_node_with_volume(&env, json!({})).await;
    env.delete(NODE, &node).await;
    env.until_condition(MACHINE, "m", "NodeReady", "False/NodeDeleted", "").await;
    proxy.freeze("nodes");
    env.node("m", &env.provider_id("stranger")).await;
    env.finish_removal("m").await;
    assert!(env.is_intact(VOLUME_ATTACHMENT, &volume).await);
}

#[tokio::test]
async fn volume_stays_if_the_removal_of_the_instance_is_not_confirmed() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let volume = env.attach("data", &node).await;
    env.set_readiness(&node, "Unknown").await;
    env.strip_finalizers(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert!(env.find(NODE, &node).await.is_none() && env.is_intact(VOLUME_ATTACHMENT, &volume).await);
}

#[tokio::test]
async fn tombstone_frees_the_volume_if_the_machine_could_not() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, volume) =
        dead_node_with_volume(&env, json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}})).await;
    proxy.handle(|call| {
        if call.path.contains("/volumeattachments/") { ProxyAction::Conflict } else { ProxyAction::Forward }
    });
    env.finish_removal("m").await;
    env.until_tombstone().await;
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(VOLUME_ATTACHMENT, &volume).await;
}

#[tokio::test]
async fn missing_permission_to_delete_volume_attachments_is_reported_and_does_not_block_the_deletion() {
    let env = TestEnv::new().await;
    let role = include_str!("../../../docs/examples/workload-role.yaml");
    let earlier = role.replace("verbs: [list, watch, delete]", "verbs: [list, watch]");
    let renamed = earlier.replace("name: machinist", &format!("name: {}", env.namespace));
    env.kubectl.run(&["apply", "-f", "-"], &renamed).await.unwrap();
    env.remote_cluster("c", &env.kubeconfig_of(&env.namespace)).await;
    let no_timeout = json!({"spec": {"clusterName": "c", "deletion": {"nodeDeletionTimeoutSeconds": 0}}});
    let (node, volume) = dead_node_with_volume(&env, no_timeout).await;
    promptly(env.finish_removal("m")).await;
    let event = env.until_event("m", "VolumesNotFreed").await;
    assert!(
        event.starts_with("Warning") && event.contains("cannot delete resource \"volumeattachments\""),
        "{event}"
    );
    assert!(env.find(NODE, &node).await.is_none() && env.is_intact(VOLUME_ATTACHMENT, &volume).await);
    assert!(env.list(TOMBSTONE).await.is_empty());
}
