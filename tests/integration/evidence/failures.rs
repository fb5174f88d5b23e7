//! A provider's report of a failure counts only once the Node has been down for long.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::world::*;

/// In place of five minutes.
const DOWN_AFTER: Duration = Duration::from_secs(6);

/// The group `g`, whose Machines work although their provider says that they have failed.
async fn wrongly_failed(world: &World, count: usize, extra: Value) -> Vec<String> {
    let (machines, _) = world.mixed_group(SET, (count, 0), extra).await;
    for name in &machines {
        world
            .patch(
                SERVER,
                name,
                json!({"status": {"failureReason": "UpdateError", "failureMessage": "on fire"}}),
            )
            .await;
        world
            .until_it_says(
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

async fn silence(world: &World, machine: &str) {
    let down = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    world.patch_status(NODE, &world.unique(machine), json!({"conditions": [down]})).await;
    world.until_it_says(MACHINE, machine, "NodeReady", "Unknown/NodeReadyUnknown", "").await;
}

#[tokio::test]
async fn nodes_that_are_down_for_a_moment_cost_no_machine_and_a_deleted_one_counts_at_once() {
    let world = World::new().await;
    let machines = wrongly_failed(&world, 3, json!({})).await;
    let history = History::begin(&world).await;
    for name in &machines {
        silence(&world, name).await;
    }
    assert!(world.after_another_group_pass(SET).await.message("MachinesReady").contains("on fire"));
    assert_eq!(history.so_far(&world).await.deleted(), [""; 0]);

    world.annotate(MACHINE, &machines[1], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    for name in [&machines[1], &machines[0]] {
        world.delete(NODE, &world.unique(name)).await;
    }
    at_once(world.until_gone(MACHINE, &machines[0])).await;
    world.after_another_group_pass(SET).await;
    assert_eq!(history.so_far(&world).await.deleted(), [&machines[0]]);
}

#[tokio::test]
async fn the_time_that_a_node_is_down_starts_again_after_a_recovery_a_restart_and_an_outage() {
    let story = async |interruption: &str| {
        let (world, cloud) = (World::bare().await, Cloud::default());
        let start = || {
            Embedded::start_with(&world, &cloud, |settings| {
                assert_eq!(settings.node_down_after, Duration::from_mins(5));
                settings.node_down_after = DOWN_AFTER;
            })
        };
        let (mut controller, relay) = (Some(start()), Relay::to(world.kubeconfig()).await);
        world.remote_cluster("c", &relay.kubeconfig).await;
        let name =
            wrongly_failed(&world, 1, merged(in_cluster("c"), in_template(in_cluster("c")))).await.remove(0);
        world.jam(&name).await;
        // It is exempt for as long as the first stretch takes, however slow this test is.
        world.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", Some("")).await;
        silence(&world, &name).await;
        world.until_it_says(MACHINE, &name, "NodeDown", "True/NodeStaysDown", "").await;

        match interruption {
            "recovery" => world.set_readiness(&world.unique(&name), "True").await,
            "restart" => drop(controller.take()),
            _ => relay.set(Line::Cut),
        }
        world.until(MACHINE, &name, |it| it.condition("NodeDown").is_null() || controller.is_none()).await;
        world.annotate(MACHINE, &name, "cluster.x-k8s.io/skip-remediation", None).await;
        let began = now();
        world.set_readiness(&world.unique(&name), "Unknown").await;
        relay.set(Line::Up);
        controller.get_or_insert_with(start);

        let machine = world.until(MACHINE, &name, Object::is_deleting).await;
        let deleted: Timestamp = machine["metadata"]["deletionTimestamp"].text().parse().unwrap();
        assert!(
            deleted.as_second() >= (began + DOWN_AFTER).as_second(),
            "{interruption}: {began}, {deleted}"
        );
    };
    tokio::join!(story("recovery"), story("restart"), story("outage"));
}
