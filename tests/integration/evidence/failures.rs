//! A provider's report of a failure counts only once the Node has been down for long.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::env::*;

/// In place of five minutes.
const DOWN_AFTER: Duration = Duration::from_secs(6);

/// The group `g`, whose Machines work although their provider says that they have failed.
async fn wrongly_failed(env: &TestEnv, count: usize, extra: Value) -> Vec<String> {
    let (machines, _) = env.mixed_group(MACHINE_SET, (count, 0), extra).await;
    for name in &machines {
        env.patch(
            SERVER,
            name,
            json!({"status": {"failureReason": "UpdateError", "failureMessage": "on fire"}}),
        )
        .await;
        env.until_condition(
            MACHINE,
            name,
            "InfrastructureReady",
            "False/TerminalFailure",
            "UpdateError: on fire",
        )
        .await;
    }
    machines
}

async fn silence(env: &TestEnv, machine: &str) {
    let down = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    env.patch_status(NODE, &env.unique(machine), json!({"conditions": [down]})).await;
    env.until_condition(MACHINE, machine, "NodeReady", "Unknown/NodeReadyUnknown", "").await;
}

#[tokio::test]
async fn nodes_that_are_down_for_a_moment_cost_no_machine_and_a_deleted_one_counts_at_once() {
    let env = TestEnv::new().await;
    let machines = wrongly_failed(&env, 3, json!({})).await;
    let history = History::begin(&env).await;
    for name in &machines {
        silence(&env, name).await;
    }
    assert!(env.after_next_group_reconcile(MACHINE_SET).await.message("MachinesReady").contains("on fire"));
    assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);

    env.annotate(MACHINE, &machines[1], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    for name in [&machines[1], &machines[0]] {
        env.delete(NODE, &env.unique(name)).await;
    }
    promptly(env.until_gone(MACHINE, &machines[0])).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert_eq!(history.so_far(&env).await.deleted(), [&machines[0]]);
}

#[tokio::test]
async fn the_time_that_a_node_is_down_starts_again_after_a_recovery_a_restart_and_an_outage() {
    let story = async |interruption: &str| {
        let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
        let start = || {
            InProcessController::start_with(&env, &cloud, |settings| {
                assert_eq!(settings.node_down_after, Duration::from_mins(5));
                settings.node_down_after = DOWN_AFTER;
            })
        };
        let (mut controller, tcp_proxy) = (Some(start()), env.tcp_proxy().await);
        env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
        let name =
            wrongly_failed(&env, 1, merged(in_cluster("c"), in_template(in_cluster("c")))).await.remove(0);
        env.block_server_deletion(&name).await;
        // It is exempt for as long as the first stretch takes, however slow this test is.
        env.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", Some("")).await;
        silence(&env, &name).await;
        env.until_condition(MACHINE, &name, "NodeDown", "True/NodeStaysDown", "").await;

        match interruption {
            "recovery" => env.set_readiness(&env.unique(&name), "True").await,
            "restart" => drop(controller.take()),
            _ => tcp_proxy.set(ProxyState::Cut),
        }
        env.until(MACHINE, &name, |it| it.condition("NodeDown").is_null() || controller.is_none()).await;
        env.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", None).await;
        let began = now();
        env.set_readiness(&env.unique(&name), "Unknown").await;
        tcp_proxy.set(ProxyState::Up);
        controller.get_or_insert_with(start);

        let machine = env.until(MACHINE, &name, Object::is_deleting).await;
        let deleted: Timestamp = machine["metadata"]["deletionTimestamp"].text().parse().unwrap();
        assert!(
            deleted.as_second() >= (began + DOWN_AFTER).as_second(),
            "{interruption}: {began}, {deleted}"
        );
    };
    tokio::join!(story("recovery"), story("restart"), story("outage"));
}
