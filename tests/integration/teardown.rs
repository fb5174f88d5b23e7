//! Whatever is deleted first, the instance still goes, or the finalizer stays and says what is missing.

use kube::api::DeleteParams;

use crate::world::*;

#[tokio::test]
async fn a_machine_whose_cluster_owner_and_secrets_have_vanished_is_still_drained_and_removed() {
    let world = World::new().await;
    world.remote_cluster("c", &world.kubeconfig()).await;
    world.secret("boot", "data").await;
    let uid = world.create(CONFIG_MAP, "group", json!({})).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "group", "uid": uid, "controller": true});
    let spec = json!({"clusterName": "c", "bootstrap": {"dataSecretName": "boot"}});
    world.local_machine("m", json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})).await;
    let node = world.until_available("m").await["status"]["nodeRef"]["name"].take();
    world.pod("app", node.text(), json!({})).await;

    world.annotate(CLUSTER, "c", "cluster.x-k8s.io/paused", Some("")).await;
    world.until_it_says(CLUSTER, "c", "Paused", "True/Paused", "").await;
    world.delete(CLUSTER, "c").await;
    world.strip_finalizers(CLUSTER, "c").await;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/WaitingForCluster", "").await;
    for (kind, name) in [(SECRET, "boot"), (SECRET, "c-kubeconfig"), (CONFIG_MAP, "group")] {
        world.delete(kind, name).await;
    }
    world.until_gone(MACHINE, "m").await;
    assert_eq!((world.instance_count(), world.find(NODE, node.text()).await), (0, None));
    assert_eq!(world.find(POD, "app").await, None);
}

#[tokio::test]
async fn without_its_kubeconfig_after_a_restart_a_drain_says_what_is_missing_even_once_the_cluster_is_deleted()
 {
    let mut world = World::new().await;
    world.remote_cluster("c", &world.kubeconfig()).await;
    let node = world.running_machine("m", in_cluster("c")).await;
    world.set_timeouts("m", json!({"nodeDeletionTimeoutSeconds": 1})).await;
    world.kill();
    world.delete(SECRET, "c-kubeconfig").await;
    world.delete(MACHINE, "m").await;
    world.start();
    world.until_held("m", DRAINING, "Secret c-kubeconfig does not exist").await;

    world.delete(CLUSTER, "c").await;
    world.until_it_says(CLUSTER, "c", "Deleting", "True/WaitingForWorkersDeletion", "m").await;
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), DRAINING);
    world.annotate(MACHINE, "m", FORCE, Some("")).await;
    world.finish_removal("m").await;
    world.until_gone(CLUSTER, "c").await;
    world.secret("c-kubeconfig", &world.kubeconfig().to_string()).await;
    world.until_gone(NODE, &node).await;
}

#[tokio::test]
async fn foreground_deletion_does_not_cost_a_built_in_instance_its_drain() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.pod("db", &node, json!({})).await;
    world.budget("quorum", "db", 1).await;
    world.api(MACHINE).delete("m", &DeleteParams::foreground()).await.unwrap();
    world.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
    assert!(
        world.after_another_pass("m").await.message("Deleting").contains("quorum")
            && process.is_running().unwrap()
    );

    world.delete(BUDGET, "quorum").await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!((world.instance_count(), world.find(NODE, &node).await), (0, None));
}

#[tokio::test]
async fn a_providers_object_that_someone_deletes_is_drained_for_as_long_as_its_instance_lasts() {
    let world = World::new().await;
    let node = world.blocked_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    world.heartbeat(&node, 3600).await;
    world.delete(SERVER, "m").await;
    world.delete(MACHINE, "m").await;
    world.finish_evicting("app").await;
    let going = world.until_it_says(MACHINE, "m", "InstanceRemoved", "False/GoingUnasked", "").await;
    assert!(going.says("Deleting") == DRAINING && world.is_intact(NODE, &node).await);

    at_once(world.finish_removal("m")).await;
    assert_eq!(world.find(NODE, &node).await, None);
}

#[tokio::test]
async fn a_built_in_object_that_was_forced_away_holds_its_machine_while_the_instance_runs() {
    let mut world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.until(LEASE, &node, |_| true).await;
    world.kill();
    world.strip_finalizers(LOCAL_MACHINE, "m").await;
    world.delete(LOCAL_MACHINE, "m").await;
    world.delete(MACHINE, "m").await;
    world.start();
    world.until_held("m", REMOVING, "no instance can be found through LocalMachine m").await;
    assert!(process.is_running().unwrap() && world.is_intact(NODE, &node).await);
}

#[tokio::test]
async fn a_node_goes_with_its_machine_after_a_providers_object_went_first_even_if_another_has_its_name() {
    for is_name_reused in [false, true] {
        let world = World::new().await;
        let node = world.running_machine("m", json!({})).await;
        world.heartbeat(&node, 1).await;
        world.delete(SERVER, "m").await;
        world.finish_deleting(SERVER, "m").await;
        world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;
        if is_name_reused {
            let uid = world.create(CONFIG_MAP, "other", json!({})).await["metadata"]["uid"].take();
            let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": uid, "controller": true});
            world.held(SERVER, "m", json!({"metadata": {"ownerReferences": [owner]}})).await;
            world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/OwnedByAnother", "").await;
        }
        world.delete(MACHINE, "m").await;
        world.until_gone(MACHINE, "m").await;
        assert_eq!(
            (world.find(NODE, &node).await, world.is_intact(SERVER, "m").await),
            (None, is_name_reused)
        );
    }
}
