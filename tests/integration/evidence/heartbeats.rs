//! A Node whose Lease keeps changing is alive, even if its instance is not found, and whatever `renewTime`
//! the Lease has.

use std::time::Duration;

use machinist_actuator::State;

use crate::{
    clouds::{fake::*, test_each_cloud},
    env::*,
};

/// Waits for longer than the Lease duration, to show that the Node is kept beyond that deadline.
async fn wait_past_lease_duration() {
    until_after(now() + Duration::from_secs(LEASE_SECONDS + 6)).await;
}

#[tokio::test]
async fn kubelet_clock_skew_neither_hastens_nor_prevents_node_deletion() {
    let scenario = async |skew: i64| {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", json!({})).await;
        let steps = async {
            env.strip_finalizers(SERVER, "m").await;
            env.delete(SERVER, "m").await;
            env.delete(MACHINE, "m").await;
            env.until_deletion_waits("m", REMOVING, "still sends heartbeats").await;
            wait_past_lease_duration().await;
            assert!(env.is_intact(NODE, &node).await, "{skew}");
        };
        env.while_heartbeating(&node, skew, steps).await;
        env.until_gone(MACHINE, "m").await;
        assert_eq!(env.find(NODE, &node).await, None);
    };
    tokio::join!(scenario(-60), scenario(3600));
}

async fn wrong_not_found_from_the_cloud_deletes_nothing_while_the_node_renews_its_lease<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[SHORT_SETTLE]).await;
    fixture.template("small", json!({})).await;
    fixture.group(MACHINE_DEPLOYMENT, 1, made_from(B::TEMPLATE, "small")).await;
    let name = names(&fixture.until_count(MACHINE, 1).await).remove(0);
    let (_, node) = fixture.until_joined(&name).await;
    let steps = async {
        fixture.cloud.controls().behavior.hides_instances = true;
        fixture
            .until_condition(MACHINE, &name, READY, "Unknown/InstanceNotFound", "still sends heartbeats")
            .await;
        wait_past_lease_duration().await;
        assert!(fixture.is_intact(MACHINE, &name).await && fixture.is_intact(NODE, &node).await);

        fixture.patch(MACHINE_DEPLOYMENT, "g", replicas(0)).await;
        fixture.until_deletion_waits(&name, REMOVING, &format!("Node {node} still sends heartbeats")).await;
        fixture.cloud.until_requests(Verb::Describe, 2).await;
        assert!(fixture.is_intact(NODE, &node).await && fixture.cloud.states().await == [State::Running]);
    };
    fixture.while_heartbeating(&node, -60, steps).await;
    fixture.cloud.controls().behavior.hides_instances = false;
    fixture.until_all_is_gone(&name).await;
}

async fn instance_that_is_not_found_is_gone_once_the_node_lease_is_no_longer_renewed<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    let (id, node) = fixture.running("m").await;
    fixture.heartbeat(&node, 3).await;
    fixture.crash();
    fixture.cloud.backend.destroy(&id).await;
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.restart(&[SHORT_SETTLE]);
    fixture.until_condition(MACHINE, "m", READY, "False/InstanceGone", "").await;
    fixture.until_gone(NODE, &node).await;
}

test_each_cloud!(
    wrong_not_found_from_the_cloud_deletes_nothing_while_the_node_renews_its_lease,
    instance_that_is_not_found_is_gone_once_the_node_lease_is_no_longer_renewed,
);
