//! A Machine is not removed as unregistered while it may have joined, or may still be provisioning.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::env::*;

async fn deleted_at(env: &TestEnv, machine: &str) -> Timestamp {
    let machine = env.until(MACHINE, machine, Object::is_deleting).await;
    deletion_timestamp(&machine)
}

#[tokio::test]
async fn newer_unclaimed_worker_node_blocks_removal_of_a_machine_without_a_provider_id() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), autoscaled(0, 5)).await;
    let node = env.node("ip-10-0-0-7", &env.provider_id("i-7")).await;
    let taint = json!({"key": "odd", "effect": "NoSchedule", "timeAdded": "9999-12-31T23:59:59Z"});
    env.patch(NODE, &node, json!({"spec": {"taints": [taint]}})).await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Trim", "1s")).await;
    env.until_reported(
        MACHINE_DEPLOYMENT,
        "UnmatchedNodes",
        &format!("Node {node}, which no Machine claims"),
    )
    .await;
    assert!(env.is_intact(MACHINE, &dead[0]).await);

    env.server("other", &env.provider_id("i-7")).await;
    env.machine("other", SERVER, json!({})).await;
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead).await, 0);
}

#[tokio::test]
async fn infrastructure_status_changes_extend_the_wait_to_at_most_twelve_timeouts() {
    let env = TestEnv::new().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 2), autoscaled(0, 5)).await;
    let report = async |name: &str, step: u32| {
        let _ = env.try_patch(SERVER, name, json!({"status": {"step": step}})).await;
    };
    let (started, timeout) = (created(&env.get(MACHINE, &dead[1]).await), Duration::from_secs(3));
    // The first Server's status stops changing after three timeouts. The second Server's status never stops
    // changing.
    let stalls_at = now() + timeout * 3;
    let provider = async {
        for step in 0.. {
            if now() < stalls_at {
                report(&dead[0], step).await;
            }
            report(&dead[1], step).await;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    let outcome = async {
        env.until(SERVER, &dead[1], |server| server["status"]["step"].as_u64() > Some(1)).await;
        env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Trim", "3s")).await;
        assert!(deleted_at(&env, &dead[0]).await > stalls_at);
        let deleted = deleted_at(&env, &dead[1]).await;
        assert!(
            (started + timeout * 12..started + timeout * 17).contains(&deleted),
            "{started} to {deleted}"
        );
    };
    tokio::select! {
        () = provider => {}
        () = outcome => {}
    }
}

#[tokio::test]
async fn default_timeout_is_longer_than_the_autoscalers_max_node_provision_time() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&["--unregistered-timeout=1s"]);
    let provision_time = json!({"metadata": {"annotations": {"cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime": "9s"}}});
    let (_, dead) =
        env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), merged(autoscaled(0, 5), provision_time)).await;
    let started = created(&env.get(MACHINE, &dead[0]).await);
    assert!(deleted_at(&env, &dead[0]).await >= started + Duration::from_secs(12));
}
