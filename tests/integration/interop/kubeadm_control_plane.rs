//! Tests with the real kubeadm control plane, on simulated vSphere VMs.

use k8s_openapi::jiff::Timestamp;

use super::simulated::{NAME, VERSION, VsphereCluster, WORKERS};
use crate::env::*;

const CONTROL_PLANE: Kind = Kind {
    group: "controlplane.cluster.x-k8s.io",
    kind: "KubeadmControlPlane",
    plural: "kubeadmcontrolplanes",
    ..MACHINE
};
const NEXT_VERSION: &str = "v1.34.3";

#[tokio::test]
#[ignore = "needs the kubeadm control plane, the vSphere provider and its simulator: run hack/interop"]
async fn kubeadm_control_plane_grows_to_three_and_is_upgraded_before_its_workers() {
    VsphereCluster::run(async |cluster| {
        let env = &cluster.env;
        cluster.apply_template(2).await;
        cluster.until_settled([1, 2], |_| true).await;
        until_counts(env, "controlPlane", [1, 1]).await;
        until_counts(env, "workers", [2, 2]).await;

        env.patch(CONTROL_PLANE, NAME, replicas(3)).await;
        let workers = names(&cluster.until_settled([3, 2], |_| true).await.workers);
        until_counts(env, "controlPlane", [3, 3]).await;

        env.patch(MACHINE_DEPLOYMENT, WORKERS, at_version(NEXT_VERSION)).await;
        let is_held =
            |set: &Value| [VERSION, NEXT_VERSION].iter().all(|it| set.message("ScalingUp").contains(it));
        env.until_all(MACHINE_SET, |sets| sets.iter().any(is_held)).await;
        until_counts(env, "workers", [2, 0]).await;
        assert_eq!(names(&cluster.machines().await.workers), workers);

        env.patch(CONTROL_PLANE, NAME, json!({"spec": {"version": NEXT_VERSION}})).await;
        let upgraded = cluster.until_settled([3, 2], |it| it["spec"]["version"] == NEXT_VERSION).await;
        assert!(
            upgraded.workers.iter().map(created).min() > upgraded.control_plane.iter().map(created).max(),
            "a worker was created while the control plane was being upgraded"
        );
        until_counts(env, "controlPlane", [3, 3]).await;
        until_counts(env, "workers", [2, 2]).await;
        cluster.delete().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the kubeadm control plane, the vSphere provider and its simulator: run hack/interop"]
async fn kubeadm_control_plane_replaces_an_expiring_member_and_a_failed_one() {
    VsphereCluster::run(async |cluster| {
        let env = &cluster.env;
        let history = History::begin(env).await;
        cluster.certificate_days.set(10);
        cluster.apply_template(0).await;
        let expiring = cluster.until_settled([1, 0], |_| true).await.control_plane.remove(0);
        env.until(MACHINE, expiring.name(), |it| certificate_days_left(it) == Some(9)).await;
        cluster.certificate_days.set(365);
        env.patch(CONTROL_PLANE, NAME, replicas(3)).await;
        cluster.until_settled([3, 0], |it| certificate_days_left(it).is_some()).await;

        let rollout = json!({"before": {"certificatesExpiryDays": 21}});
        env.patch(CONTROL_PLANE, NAME, json!({"spec": {"rollout": rollout}})).await;
        let rotated = cluster.until_settled([3, 0], |it| certificate_days_left(it) == Some(364)).await;
        assert_eq!(history.so_far(env).await.created, 4);

        cluster.check_health().await;
        let failed = rotated.control_plane[0].name();
        cluster.vcenter.destroy(failed).await;
        cluster.until_settled([3, 0], |it| it.name() != failed).await;
        assert_eq!(history.so_far(env).await.created, 5);
        until_counts(env, "controlPlane", [3, 3]).await;
    })
    .await;
}

/// Waits for the Cluster to report that `group` has all its `replicas` available, and how many are up to date.
async fn until_counts(env: &TestEnv, group: &str, [replicas, up_to_date]: [usize; 2]) {
    let expected = json!({
        "desiredReplicas": replicas, "replicas": replicas, "readyReplicas": replicas,
        "availableReplicas": replicas, "upToDateReplicas": up_to_date,
    });
    let has_counts = |counts: &Value| merged(counts.clone(), expected.clone()) == *counts;
    env.until(CLUSTER, NAME, |cluster| has_counts(&cluster["status"][group])).await;
}

/// In whole days, rounded down.
fn certificate_days_left(machine: &Value) -> Option<i64> {
    let expiry: Timestamp = machine["status"]["certificatesExpiryDate"].as_str()?.parse().unwrap();
    Some(expiry.duration_since(now()).as_hours() / 24)
}
