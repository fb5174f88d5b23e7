//! `clusterctl move`, and what it must not cost even if it leaves something behind.

use crate::env::*;

#[tokio::test]
async fn clusterctl_can_see_every_kind_of_ours() {
    let env = TestEnv::without_controller().await;
    let seen = env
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
        let mut env = TestEnv::new().await;
        env.remote_cluster("c", &env.kubeconfig()).await;
        env.local_machine("m", in_cluster("c")).await;
        let machine = env.until_available("m").await;
        env.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
        env.kill();
        if has_secret_moved {
            env.delete(SECRET, "c-kubeconfig").await;
        }
        for (kind, name) in [(MACHINE, "m"), (CLUSTER, "c")] {
            env.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
            env.delete(kind, name).await;
            env.strip_finalizers(kind, name).await;
        }
        env.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
        env.start();

        let event = env.until_event("m", "DeletionWithheld").await;
        let words = if has_secret_moved { "cannot be asked" } else { node_of(&machine) };
        assert!(event.starts_with("Warning") && event.contains(words), "{event}");
        assert!(env.process_of(&machine).is_running().unwrap());

        env.annotate(LOCAL_MACHINE, "m", FORCE_DELETE, Some("true")).await;
        env.until_gone(LOCAL_MACHINE, "m").await;
        assert_eq!(env.instance_count(), 0);
    }
}
