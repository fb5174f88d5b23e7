//! `clusterctl move`, and what it must not cost even if it leaves something behind.

use crate::world::*;

#[tokio::test]
async fn clusterctl_can_see_every_kind_of_ours() {
    let world = World::bare().await;
    let seen = world
        .kubectl
        .run(&["get", "crds", "-l", "clusterctl.cluster.x-k8s.io", "-o", "name"], "")
        .await
        .unwrap();
    // Upstream's get the label from `clusterctl init`.
    let is_ours = |name: &&str| tools().upstream_crds().is_none() || name.matches('.').count() > 3;
    for name in machinist_api::crd_names().filter(is_ours) {
        assert!(seen.lines().any(|line| line.ends_with(&format!("/{name}"))), "{name}");
    }
}

#[tokio::test]
async fn a_built_in_object_that_a_move_leaves_behind_keeps_its_instance() {
    for has_secret_moved in [false, true] {
        let mut world = World::new().await;
        world.remote_cluster("c", &world.kubeconfig()).await;
        world.local_machine("m", in_cluster("c")).await;
        let machine = world.until_available("m").await;
        world.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
        world.kill();
        if has_secret_moved {
            world.delete(SECRET, "c-kubeconfig").await;
        }
        for (kind, name) in [(MACHINE, "m"), (CLUSTER, "c")] {
            world.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
            world.delete(kind, name).await;
            world.strip_finalizers(kind, name).await;
        }
        world.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
        world.start();

        let event = world.until_event("m", "DeletionWithheld").await;
        let words = if has_secret_moved { "cannot be asked" } else { node_of(&machine) };
        assert!(event.starts_with("Warning") && event.contains(words), "{event}");
        assert!(world.process_of(&machine).is_running().unwrap());

        world.annotate(LOCAL_MACHINE, "m", FORCE, Some("true")).await;
        world.until_gone(LOCAL_MACHINE, "m").await;
        assert_eq!(world.instance_count(), 0);
    }
}
