//! A failure that a provider reports causes a replacement only after the Node has been down for some time.

use std::time::Duration;

use crate::env::*;

/// Replaces the default of five minutes.
const DOWN_AFTER: Duration = Duration::from_secs(6);

/// Creates the MachineSet `g`, whose Machines are healthy although their provider reports a terminal failure.
async fn machines_reported_as_failed(env: &TestEnv, count: usize, extra: Value) -> Vec<String> {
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

async fn make_node_unreachable(env: &TestEnv, machine: &str) {
    let down = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    env.patch_status(NODE, &env.unique(machine), json!({"conditions": [down]})).await;
    env.until_condition(MACHINE, machine, "NodeReady", "Unknown/NodeReadyUnknown", "").await;
}

#[tokio::test]
async fn failed_machine_is_kept_while_its_node_is_briefly_down_and_deleted_once_its_node_is_deleted() {
    let env = TestEnv::new().await;
    let machines = machines_reported_as_failed(&env, 2, json!({})).await;
    let history = History::begin(&env).await;
    for name in &machines {
        make_node_unreachable(&env, name).await;
    }
    assert!(env.after_next_group_reconcile(MACHINE_SET).await.message("MachinesReady").contains("on fire"));
    assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);

    env.annotate(MACHINE, &machines[1], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    for name in [&machines[1], &machines[0]] {
        env.delete(NODE, &env.unique(name)).await;
    }
    env.until_promptly_deleted(&machines[0]).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert_eq!(history.so_far(&env).await.deleted(), [&machines[0]]);
}

#[tokio::test]
async fn node_down_timer_resets_after_a_recovery_a_restart_or_an_outage() {
    let scenario = async |interruption: &str| {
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
            machines_reported_as_failed(&env, 1, merged(in_cluster("c"), in_template(in_cluster("c"))))
                .await
                .remove(0);
        env.block_server_deletion(&name).await;
        // The annotation prevents remediation during the first period of downtime, however slowly this test
        // runs.
        env.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", Some("")).await;
        make_node_unreachable(&env, &name).await;
        env.until_condition(MACHINE, &name, "NodeDown", "True/NodeStaysDown", "").await;

        match interruption {
            "recovery" => env.set_readiness(&env.unique(&name), "True").await,
            "restart" => drop(controller.take()),
            _ => tcp_proxy.set(ProxyState::Cut),
        }
        env.until(MACHINE, &name, |it| it.condition("NodeDown").is_null() || controller.is_none()).await;
        env.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", None).await;
        let started = now();
        env.set_readiness(&env.unique(&name), "Unknown").await;
        tcp_proxy.set(ProxyState::Up);
        controller.get_or_insert_with(start);

        let machine = env.until(MACHINE, &name, Object::is_deleting).await;
        let deleted = deletion_timestamp(&machine);
        assert!(
            deleted.as_second() >= (started + DOWN_AFTER).as_second(),
            "{interruption}: {started}, {deleted}"
        );
    };
    tokio::join!(scenario("recovery"), scenario("restart"), scenario("outage"));
}
