//! A workload cluster that refuses, hangs or moves affects only its own Machines.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::world::*;

/// More than the controller works on at once, in all its clusters together.
const FLEET: usize = 270;

/// For what must follow from a cluster's return.
async fn picked_up(steps: impl Future<Output = Value>) {
    let returned = Instant::now();
    steps.await;
    assert!(returned.elapsed() < Duration::from_secs(10), "it took {:?}", returned.elapsed());
}

async fn until_all(world: &World, what: &str, holds: impl Fn(&Value) -> bool) {
    // Slowly, since each look is a long list.
    let (deadline, mut behind) = (Instant::now() + Duration::from_mins(3), usize::MAX);
    while behind > 0 {
        assert!(Instant::now() < deadline, "{behind} Machines are not {what}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        behind = world
            .list(MACHINE)
            .await
            .iter()
            .filter(|it| it["spec"]["clusterName"] == "a" && !holds(it))
            .count();
    }
}

#[tokio::test]
async fn a_fleet_whose_cluster_hangs_keeps_its_timeouts_and_delays_no_other_cluster() {
    // On a control plane of its own, so that its Nodes do not burden every other test's controller.
    let (_plane, mut world) = World::apart().await;
    world.start();
    let relay = Relay::to(world.kubeconfig()).await;
    world.remote_cluster("a", &relay.kubeconfig).await;
    let timeouts =
        json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1, "nodeVolumeDetachTimeoutSeconds": 1}}});
    let fleet = || stream::iter((0..FLEET).map(|index| format!("a{index}")));
    let create = async |name: String| {
        world.server(&name, &world.provider_id(&name)).await;
        world.node(&name, &world.provider_id(&name)).await;
        world.machine(&name, SERVER, merged(in_cluster("a"), timeouts.clone())).await;
    };
    fleet().for_each(create).await;
    until_all(&world, "running", |machine| machine["status"]["phase"] == "Running").await;
    world.running_machine("b", json!({})).await;

    // The pause lets all the deletions begin at one instant, before the hang has been noticed.
    world.patch(CLUSTER, "a", json!({"spec": {"paused": true}})).await;
    fleet().for_each(async |name| world.delete(MACHINE, &name).await).await;
    until_all(&world, "paused", |machine| {
        machine.condition("Paused")["observedGeneration"] == machine["metadata"]["generation"]
    })
    .await;
    relay.set(Line::Hung);
    world.patch(CLUSTER, "a", json!({"spec": {"paused": false}})).await;
    at_once(world.remove_machine("b")).await;
    until_all(&world, "past their timeouts", |machine| {
        machine.says("Deleting") == REMOVING && machine.message("NodeDrained").contains("no answer within 8s")
    })
    .await;
}

#[tokio::test]
async fn a_drain_waits_out_an_outage_and_resumes_within_ten_seconds() {
    for (line, cause) in [(Line::Cut, ""), (Line::Hung, "no answer within 8s")] {
        let world = World::new().await;
        let relay = Relay::to(world.kubeconfig()).await;
        world.remote_cluster("c", &relay.kubeconfig).await;
        let node = world.running_machine("m", in_cluster("c")).await;
        world.pod("app", &node, json!({})).await;
        relay.set(line);

        world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", cause).await;
        world.delete(MACHINE, "m").await;
        world.until_held("m", DRAINING, &format!("cluster c cannot be reached: {cause}")).await;
        assert!(world.is_intact(SERVER, "m").await);

        relay.set(Line::Up);
        picked_up(world.until(POD, "app", Object::is_deleting)).await;
    }
}

#[tokio::test]
async fn a_drain_follows_a_new_kubeconfig_but_not_into_another_cluster() {
    let (world, plane) = (World::new().await, private_plane().await);
    let (relay, other) = (Relay::to(world.kubeconfig()).await, World::on(plane.kubectl()).await);
    world.remote_cluster("c", &relay.kubeconfig).await;
    let node = world.blocked_machine("m", in_cluster("c")).await;
    other.create(NODE, &node, json!({"spec": {"providerID": world.provider_id("m")}})).await;
    world.running_machine("written-off", in_cluster("c")).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;

    world.set_kubeconfig("c", &other.kubeconfig()).await;
    world.until_held("m", DRAINING, "leads to another cluster").await;
    world.annotate(MACHINE, "written-off", "machinist.cluster.x-k8s.io/cluster-uid", None).await;
    world.remove_machine("written-off").await;
    relay.set(Line::Hung);
    world.set_kubeconfig("c", &world.kubeconfig()).await;
    picked_up(world.until_held("m", DRAINING, "quorum")).await;
    world.delete(BUDGET, "quorum").await;
    at_once(world.finish_evicting("db")).await;
    world.finish_removal("m").await;
    assert_eq!(other.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn an_outage_does_not_send_a_drained_machine_back_from_its_hook() {
    let mut world = World::new().await;
    let relay = Relay::to(world.kubeconfig()).await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.running_machine("m", merged(in_cluster("c"), annotated(PRE_TERMINATE_HOOK))).await;
    world.delete(MACHINE, "m").await;
    let before = world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    relay.set(Line::Cut);
    world.start();
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    assert_eq!(world.after_another_pass("m").await.message("Deleting"), before.message("Deleting"));
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    world.until(SERVER, "m", Object::is_deleting).await;
}

#[tokio::test]
async fn a_cluster_that_never_answered_holds_no_machine() {
    let (world, relay) = World::relayed().await;
    relay.set(Line::Cut);
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.server("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, in_cluster("c")).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/ConnectionDown", "").await;
    world.remove_machine("m").await;
    assert!(world.until_event("m", "Deleted").await.contains("never been initialized"));
    assert_eq!(world.list(TOMBSTONE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_drain_whose_connections_all_die_in_silence_resumes_within_ten_seconds() {
    let (world, relay) = World::relayed().await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.blocked_machine("m", in_cluster("c")).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    world.after_another_pass("m").await;
    relay.set(Line::Hung);
    world.delete(BUDGET, "quorum").await;
    relay.set(Line::Up);
    picked_up(world.until(POD, "db", Object::is_deleting)).await;
}

#[tokio::test]
async fn a_restart_does_not_skip_the_drain_of_a_machine_whose_cluster_object_has_vanished() {
    let mut world = World::new().await;
    world.remote_cluster("c", &world.kubeconfig()).await;
    world
        .blocked_machine("m", merged(in_cluster("c"), labelled("cluster.x-k8s.io/set-name", "unowned")))
        .await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    world.kill();
    world.strip_finalizers(CLUSTER, "c").await;
    world.delete(CLUSTER, "c").await;
    world.start();
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), DRAINING);
}
