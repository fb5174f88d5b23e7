//! A removal that hangs or fails holds up nothing else, and leaves nothing held.

use kube::api::DeleteParams;

use crate::world::*;

#[tokio::test]
async fn a_removal_that_hangs_blocks_neither_other_removals_nor_other_groups_nor_scaling() {
    let world = World::new().await;
    let (healthy, dead) = world.mixed_group(DEPLOYMENT, (2, 2), autoscaled(0, 9)).await;
    world.jam(&dead[0]).await;
    let spare = |value| world.annotate(MACHINE, &dead[1], "cluster.x-k8s.io/skip-remediation", value);
    spare(Some("")).await;
    world.patch(DEPLOYMENT, "g", rules("Trim", "1s")).await;
    world.until(MACHINE, &dead[0], |machine| machine.is_deleting() && !is_held(machine)).await;
    let other =
        [made_from(SERVER_TEMPLATE, "small"), replicas(1), rules("Force", "1s")].into_iter().reduce(merged);
    world.another_group(SET, "other", other.unwrap()).await;
    spare(None).await;
    world
        .until(SET, "other", |group| group["spec"]["replicas"] == 0 && group["status"]["replicas"] == 0)
        .await;
    assert_eq!(world.replicas_without(DEPLOYMENT, &dead[1..]).await, 2);

    let history = History::begin(&world).await;
    world.patch(DEPLOYMENT, "g", merged(replicas(3), rules("Trim", "1h"))).await;
    let machines = names(&at_once(world.until_count(MACHINE, 4)).await);
    let fresh = machines.into_iter().find(|name| !healthy.contains(name) && !dead.contains(name)).unwrap();
    world.patch(DEPLOYMENT, "g", replicas(2)).await;
    world.until_gone(MACHINE, &fresh).await;
    world.until_held(&dead[0], REMOVING, "provider.example/busy").await;
    assert_eq!(history.so_far(&world).await.deleted().len(), 2);
}

#[tokio::test]
async fn a_machine_that_cannot_be_deleted_does_not_keep_the_headroom_from_the_next() {
    let (world, tap) = World::tapped().await;
    let (_, mut dead) = world.mixed_group(SET, (0, 2), autoscaled(1, 5)).await;
    world.until_overdue(SET, &dead).await;
    let machines = world.list(MACHINE).await;
    dead.sort_by_key(|name| machines.iter().find(|it| it.name() == name).map(created));
    let oldest = format!("machines/{}", dead[0]);
    tap.handle(move |call| if call.is("DELETE", &oldest) { Handling::Forbid } else { Handling::Pass });
    world.annotate(SET, "g", POLICY, Some("Trim")).await;

    assert_eq!(world.replicas_without(SET, &dead[1..]).await, 1);
    assert!(
        world.until_event("g", "InternalError").await.contains(&format!("cannot delete Machine {}", dead[0]))
    );
    assert!(!world.until(MACHINE, &dead[0], |machine| !is_held(machine)).await.is_deleting());
}

#[tokio::test]
async fn a_count_that_cannot_be_lowered_is_reported_and_its_victim_is_let_go_and_replaced() {
    let (world, tap) = World::tapped().await;
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 1), autoscaled(0, 5)).await;
    world.until_overdue(DEPLOYMENT, &dead).await;
    let deletion = tap.delay("DELETE", &format!("machines/{}", dead[0]));
    world.annotate(DEPLOYMENT, "g", POLICY, Some("Trim")).await;
    let deletion = deletion.await;
    tap.handle(
        |call| if call.is("PATCH", "machinedeployments/g") { Handling::Forbid } else { Handling::Pass },
    );
    drop(deletion);
    world.until_reported(DEPLOYMENT, "InternalError", "cannot update MachineDeployment g").await;
    assert_eq!(world.replicas_without(DEPLOYMENT, &dead).await, 1);
    world.until_count(MACHINE, 1).await;
}

#[tokio::test]
async fn a_victim_is_let_go_whatever_becomes_of_its_group() {
    let story = async |change: &dyn Fn(&World) -> futures::future::LocalBoxFuture<'_, ()>| {
        let (mut world, tap) = World::tapped().await;
        let (_, dead) = world.mixed_group(SET, (0, 1), autoscaled(0, 5)).await;
        world.until_overdue(SET, &dead).await;
        let deletion = tap.delay("DELETE", &format!("machines/{}", dead[0]));
        world.annotate(SET, "g", POLICY, Some("Trim")).await;
        let deletion = deletion.await;
        world.kill();
        world.delete(MACHINE, &dead[0]).await;
        drop(deletion);
        world.until_held_and_deleted(&dead[0]).await;
        change(&world).await;
        world.start_with(&["--dry-run"]);
        world.until_logged("a dry run cannot lift").await;
        world.start();
        world.until_gone(MACHINE, &dead[0]).await;
        assert!(world.find(SET, "g").await.is_none_or(|group| group["spec"]["replicas"] == 1));
    };
    tokio::join!(
        story(&|world| Box::pin(world.delete(SET, "g"))),
        story(&|world| Box::pin(world.annotate(SET, "g", POLICY, Some("nonsense")))),
        story(&|world| Box::pin(world.annotate(SET, "g", "cluster.x-k8s.io/paused", Some("")))),
        story(&|world| Box::pin(async {
            world.api(SET).delete("g", &DeleteParams::orphan()).await.unwrap();
            world.until_all(MACHINE, |machines| machines[0]["metadata"]["ownerReferences"].is_null()).await;
        })),
    );
}
