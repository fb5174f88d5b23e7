//! `clusterctl move` finds every kind, and deletes no instance even if it leaves an object behind.

use crate::env::*;

#[tokio::test]
async fn every_crd_has_the_clusterctl_label() {
    let env = TestEnv::without_controller().await;
    let seen = env
        .kubectl
        .run(&["get", "crds", "-l", "clusterctl.cluster.x-k8s.io", "-o", "name"], "")
        .await
        .unwrap();
    // Upstream's CRDs get the label from `clusterctl init`.
    for name in machinist_api::crd_names().filter(|name| !tools().is_upstream_crd(name)) {
        assert!(seen.lines().any(|line| line.ends_with(&format!("/{name}"))), "{name}");
    }
}

#[tokio::test]
async fn built_in_infrastructure_object_left_behind_by_a_move_keeps_its_instance() {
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
        let text = if has_secret_moved { "cannot be reached to check for a Node" } else { node_of(&machine) };
        assert!(event.starts_with("Warning") && event.contains(text), "{event}");
        assert!(env.process_of(&machine).is_running().unwrap());

        env.annotate(LOCAL_MACHINE, "m", FORCE_DELETE, Some("true")).await;
        env.until_gone(LOCAL_MACHINE, "m").await;
        assert_eq!(env.instance_count(), 0);
    }
}
