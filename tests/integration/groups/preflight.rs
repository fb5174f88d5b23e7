//! A MachineSet's preflight checks.

use crate::env::*;

const SKIP: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
const FAILED: &str = "PreflightCheckFailed";

async fn cluster_with_control_plane(env: &TestEnv) {
    env.secret("c-kubeconfig", &env.admin_kubeconfig().to_string()).await;
    env.create(CLUSTER, "c", json!({"spec": {"controlPlaneRef": PLANE.reference("p")}})).await;
}

fn versions(desired: &str, running: Option<&str>) -> Value {
    let status = json!({"version": running, "initialization": {"controlPlaneInitialized": true}});
    json!({"spec": {"version": desired}, "status": status})
}

fn in_c_at(version: &str) -> Value {
    [in_template(in_cluster("c")), at_version(version)].into_iter().fold(in_cluster("c"), merged)
}

#[tokio::test]
async fn no_machine_is_created_until_the_control_plane_is_stable_and_new_enough() {
    let env = TestEnv::new().await;
    cluster_with_control_plane(&env).await;
    env.server_group(MACHINE_DEPLOYMENT, 1, in_c_at("v1.34.3")).await;
    env.until_blocked(MACHINE_DEPLOYMENT, FAILED, "Plane p does not exist").await;
    env.create(PLANE, "p", versions("v1.33.0", None)).await;
    for (plane, words) in [
        (versions("v1.33.0", None), "Plane p is still being provisioned"),
        (versions("v1.33.0", Some("v1.33.0")), ": the version v1.34.3 is newer than v1.33.0 of Plane p"),
        (versions("v1.34.0", Some("v1.33.0")), "Plane p is being upgraded from v1.33.0 to v1.34.0"),
    ] {
        env.patch(PLANE, "p", plane).await;
        let group = env.until_blocked(MACHINE_DEPLOYMENT, FAILED, words).await;
        assert!(group.message("ScalingUp").contains(words));
    }
    assert!(env.until_event("g", FAILED).await.starts_with("Warning"));
    assert!(env.list(MACHINE).await.is_empty());
    env.patch(PLANE, "p", versions("v1.34.0", Some("v1.34.0"))).await;
    promptly(env.until_count(MACHINE, 1)).await;

    env.patch(PLANE, "p", versions("v1.35.0", Some("v1.34.0"))).await;
    env.until(CLUSTER, "c", |it| it["status"]["workers"]["replicas"] == 1).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    env.until_blocked(MACHINE_DEPLOYMENT, FAILED, &format!("{SKIP}=ControlPlaneIsStable")).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", SKIP, Some("KubeadmVersionSkew, ControlPlaneIsStable")).await;
    env.until_count(MACHINE, 2).await;
}

#[tokio::test]
async fn machine_is_not_repaired_while_no_replacement_can_be_created() {
    let env = TestEnv::new().await;
    cluster_with_control_plane(&env).await;
    env.create(PLANE, "p", versions("v1.34.0", Some("v1.34.0"))).await;
    let machine = env.running_group(MACHINE_SET, 1, in_c_at("v1.34.0")).await.remove(0);
    env.patch(PLANE, "p", versions("v1.35.0", Some("v1.34.0"))).await;
    env.patch(PLANE, "p", json!({"status": {"replicas": 7}})).await;
    env.until(CLUSTER, "c", |it| it["status"]["controlPlane"]["replicas"] == 7).await;
    let selector = json!({"spec": {"selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "c"}}}});
    env.health_check("h", merged(in_cluster("c"), selector)).await;
    env.annotate(MACHINE, machine.name(), "cluster.x-k8s.io/remediate-machine", Some("")).await;
    let words = "no replacement can be created: Plane p is being upgraded";
    env.until_condition(MACHINE, machine.name(), "OwnerRemediated", "False/RemediationDeferred", words).await;
    assert!(env.is_intact(MACHINE, machine.name()).await);

    env.patch(PLANE, "p", versions("v1.35.0", Some("v1.35.0"))).await;
    env.until_promptly_deleted(machine.name()).await;
}
