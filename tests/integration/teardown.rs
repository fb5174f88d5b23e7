//! Related objects can be deleted in any order. Either the instance is still removed, or the Machine keeps
//! its finalizer and reports what is missing.

use kube::api::DeleteParams;

use crate::env::*;

#[tokio::test]
async fn machine_is_drained_and_removed_after_its_cluster_owner_and_secrets_are_gone() {
    let env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    env.secret("boot", "data").await;
    let uid = env.create(CONFIG_MAP, "group", json!({})).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "group", "uid": uid, "controller": true});
    let spec = json!({"clusterName": "c", "bootstrap": {"dataSecretName": "boot"}});
    env.local_machine("m", json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).await;
    let node = env.until_available("m").await["status"]["nodeRef"]["name"].take();
    env.pod("app", node.text(), json!({})).await;

    env.annotate(CLUSTER, "c", "cluster.x-k8s.io/paused", Some("")).await;
    env.until_condition(CLUSTER, "c", "Paused", "True/Paused", "").await;
    env.delete(CLUSTER, "c").await;
    env.strip_finalizers(CLUSTER, "c").await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/WaitingForCluster", "").await;
    for (kind, name) in [(SECRET, "boot"), (SECRET, "c-kubeconfig"), (CONFIG_MAP, "group")] {
        env.delete(kind, name).await;
    }
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.instance_count(), env.find(NODE, node.text()).await), (0, None));
    assert_eq!(env.find(POD, "app").await, None);
}

#[tokio::test]
async fn drain_reports_a_missing_kubeconfig_after_a_restart_even_during_cluster_deletion() {
    let mut env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    let node = env.running_machine("m", in_cluster("c")).await;
    env.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    env.kill();
    env.delete(SECRET, "c-kubeconfig").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until_deletion_waits("m", DRAINING, "Secret c-kubeconfig does not exist").await;

    env.delete(CLUSTER, "c").await;
    env.until_condition(CLUSTER, "c", "Deleting", "True/WaitingForWorkersDeletion", "m").await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
    env.annotate(MACHINE, "m", FORCE_DELETE, Some("")).await;
    env.finish_removal("m").await;
    env.until_gone(CLUSTER, "c").await;
    assert!(env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn foreground_deletion_does_not_skip_the_drain_of_a_built_in_instance() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.pod("db", &node, json!({})).await;
    env.pdb("quorum", "db", 1).await;
    env.api(MACHINE).delete("m", &DeleteParams::foreground()).await.unwrap();
    env.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
    assert!(
        env.after_next_reconcile("m").await.message("Deleting").contains("quorum")
            && process.is_running().unwrap()
    );

    env.delete(PDB, "quorum").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.instance_count(), env.find(NODE, &node).await), (0, None));
}

#[tokio::test]
async fn node_is_drained_while_an_externally_deleted_infrastructure_object_is_terminating() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.heartbeat(&node, 3600).await;
    env.delete(SERVER, "m").await;
    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    let deleting = env.until_condition(MACHINE, "m", "InstanceRemoved", "False/GoingUnasked", "").await;
    assert!(deleting.status_reason("Deleting") == DRAINING && env.is_intact(NODE, &node).await);

    promptly(env.finish_removal("m")).await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn machine_waits_for_a_running_instance_whose_built_in_object_was_force_removed() {
    let mut env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.until(NODE_LEASE, &node, |_| true).await;
    env.kill();
    env.strip_finalizers(LOCAL_MACHINE, "m").await;
    env.delete(LOCAL_MACHINE, "m").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until_deletion_waits("m", REMOVING, "no instance can be found for LocalMachine m").await;
    assert!(process.is_running().unwrap() && env.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn node_is_deleted_if_the_infrastructure_object_was_deleted_first_even_if_its_name_is_reused() {
    for is_name_reused in [false, true] {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", json!({})).await;
        env.heartbeat(&node, 1).await;
        env.delete(SERVER, "m").await;
        env.finish_deleting(SERVER, "m").await;
        env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;
        if is_name_reused {
            let uid = env.create(CONFIG_MAP, "other", json!({})).await["metadata"]["uid"].take();
            let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": uid, "controller": true});
            env.create_with_finalizer(SERVER, "m", json!({"metadata": {"ownerReferences": [owner]}})).await;
            env.until_condition(MACHINE, "m", "InfrastructureReady", "False/OwnedByAnother", "").await;
        }
        env.delete(MACHINE, "m").await;
        env.until_gone(MACHINE, "m").await;
        assert_eq!((env.find(NODE, &node).await, env.is_intact(SERVER, "m").await), (None, is_name_reused));
    }
}
