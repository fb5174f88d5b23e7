//! Before a Machine counts as dead, it must have had its time, and must really have no Node.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_actuator::{Removal, State};

use crate::world::*;

const SHORT: SignedDuration = SignedDuration::from_secs(3);

/// The clock of a Machine that would be overdue is made to start again by `restart`.
async fn waits_afresh(world: &World, victim: &str, restart: impl Future) {
    until_after(created(&world.get(MACHINE, victim).await) + SHORT * 2).await;
    let began = now();
    restart.await;
    world.patch(DEPLOYMENT, "g", rules("Force", "3s")).await;
    is_deleted_after(world, victim, began + SHORT).await;
}

async fn is_deleted_after(world: &World, victim: &str, due: Timestamp) {
    let machine = world.until(MACHINE, victim, Object::is_deleting).await;
    let deleted: Timestamp = machine["metadata"]["deletionTimestamp"].text().parse().unwrap();
    // A stored time has lost its fraction of a second.
    assert!(deleted.as_second() >= due.as_second(), "deleted at {deleted}, and due at {due}");
}

#[tokio::test]
async fn the_clock_starts_again_at_each_unpause_even_for_a_controller_that_never_saw_the_pause() {
    let annotation = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    let story = async |kind: Kind, pause: Value, unpause: Value| {
        let mut world = World::bare().await;
        world.start_with(&[ALL_BUT_UNREGISTERED]);
        let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 1), rules("Force", "10s")).await;
        let name = world.list(kind).await[0].name().to_owned();
        world.patch(kind, &name, pause).await;
        world.until_it_says(kind, &name, "Paused", "True/Paused", "").await;
        until_after(created(&world.get(MACHINE, &dead[0]).await) + SHORT * 2).await;
        let began = now();
        world.patch(kind, &name, unpause).await;
        world.until_it_says(kind, &name, "Paused", "False/NotPaused", "").await;
        let _companion = world.spawn(&["--controllers=unregistered"]);
        is_deleted_after(&world, &dead[0], began + SignedDuration::from_secs(10)).await;
    };
    tokio::join!(
        story(CLUSTER, json!({"spec": {"paused": true}}), json!({"spec": {"paused": false}})),
        story(DEPLOYMENT, annotation(json!("")), annotation(Value::Null)),
        story(MACHINE, annotation(json!("")), annotation(Value::Null)),
    );
}

#[tokio::test]
async fn the_clock_starts_again_when_the_instance_or_the_control_plane_comes_up() {
    let instance = async {
        let world = World::new().await;
        let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 1), json!({})).await;
        let provision = async {
            world.provision(&dead[0], &world.provider_id(&dead[0])).await;
            world.until_it_says(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
        };
        waits_afresh(&world, &dead[0], provision).await;
    };
    let control_plane = async {
        let mut world = World::bare().await;
        world.create(PLANE, "plane", json!({})).await;
        world.create(CLUSTER, "main", json!({"spec": {"controlPlaneRef": PLANE.reference("plane")}})).await;
        world.start();
        let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 1), rules("Force", "3s")).await;
        let initialized = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
        waits_afresh(&world, &dead[0], world.patch(PLANE, "plane", initialized)).await;
    };
    tokio::join!(instance, control_plane);
}

#[tokio::test]
async fn it_stops_and_says_so_while_a_node_may_be_a_dead_machines() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 2), json!({})).await;
    world.provision(&dead[0], "example://zone/vm-1").await;
    world.until_it_says(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    world.until_overdue(DEPLOYMENT, &dead).await;

    let anonymous = world.node("stranger", "").await;
    world.until_reported(DEPLOYMENT, "UnmatchedNodes", &format!("Node {anonymous} has no provider ID")).await;
    world.annotate(DEPLOYMENT, "g", POLICY, Some("Force")).await;
    let near = world.node("near", "example:///VM-1").await;
    world.delete(NODE, &anonymous).await;
    world.until_reported(DEPLOYMENT, "UnmatchedNodes", "are example:///VM-1 and example://zone/vm-1").await;
    assert!(world.until_event("g", "UnmatchedNodes").await.starts_with("Warning"));
    assert!(world.is_intact(MACHINE, &dead[0]).await && world.is_intact(MACHINE, &dead[1]).await);

    world.delete(NODE, &near).await;
    at_once(world.until_held_and_deleted(&dead[0])).await;
}

#[tokio::test]
async fn a_node_that_the_watch_has_not_brought_yet_saves_its_machine() {
    let (world, tap) = World::tapped().await;
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 2), json!({})).await;
    world.provision(&dead[0], &world.provider_id(&dead[0])).await;
    world.until_it_says(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    world.until_overdue(DEPLOYMENT, &dead).await;
    tap.freeze("nodes");
    world.node(&dead[0], &world.provider_id(&dead[0])).await;
    world.annotate(DEPLOYMENT, "g", POLICY, Some("Force")).await;
    world.until_held_and_deleted(&dead[1]).await;
    tap.freeze("");
    assert_eq!(world.replicas_without(DEPLOYMENT, &dead[1..]).await, 1);
    assert!(!world.until_available(&dead[0]).await.is_deleting());
}

#[tokio::test]
async fn nothing_is_removed_while_the_cluster_is_out_of_sight_or_is_another() {
    let (world, other) = (World::bare().await, private_plane().await);
    let relay = Relay::to(world.kubeconfig()).await;
    world.remote_cluster("main", &relay.kubeconfig).await;
    let _controller =
        machinist_sandbox::Daemon::start(&mut world.command(), world.dir.join("machinist.log")).unwrap();
    let (_, dead) = world.mixed_group(DEPLOYMENT, (1, 1), json!({})).await;
    world.until_overdue(DEPLOYMENT, &dead).await;

    world.set_kubeconfig("main", &World::on(other.kubectl()).await.kubeconfig()).await;
    world.until_reported(DEPLOYMENT, "ConnectionDown", "leads to another cluster").await;
    world.patch(DEPLOYMENT, "g", rules("Force", "3s")).await;
    relay.set(Line::Cut);
    world.set_kubeconfig("main", &relay.kubeconfig).await;
    world.until_it_says(CLUSTER, "main", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    world.until_reported(DEPLOYMENT, "ConnectionDown", "cluster main cannot be reached").await;
    waits_afresh(&world, &dead[0], async { relay.set(Line::Up) }).await;
}

#[tokio::test]
async fn a_node_that_joins_at_the_last_moment_is_drained_and_removed_even_under_force() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    world.group(DEPLOYMENT, 1, in_template(annotated(PRE_TERMINATE_HOOK))).await;
    cloud.until_only_instance_is(State::Running).await;
    let dead = names(&world.list(MACHINE).await);
    world.give_up_on(DEPLOYMENT, &dead, "Force").await;
    world.until_held(&dead[0], "True/WaitingForPreTerminateHook", "").await;
    world.annotate(DEPLOYMENT, "g", TIMEOUT, None).await;

    world.pod("app", &world.unique(&dead[0]), json!({})).await;
    let node = world.node(&dead[0], &world.provider_id(&dead[0])).await;
    world.until_held(&dead[0], DRAINING, "app").await;
    world.annotate(MACHINE, &dead[0], PRE_TERMINATE_HOOK, None).await;
    world.after_another_pass(&dead[0]).await;
    assert_eq!(cloud.account().removals, []);
    world.finish_evicting("app").await;
    world.until_held(&dead[0], REMOVING, "").await;
    assert_eq!(cloud.account().removals.first(), Some(&Removal::Forced));
    cloud.terminate();
    world.until_gone(MACHINE, &dead[0]).await;
    assert_eq!(world.find(NODE, &node).await, None);
}
