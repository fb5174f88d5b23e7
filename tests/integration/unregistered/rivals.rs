//! Others change the count too.

use crate::world::*;

/// As the autoscaler does it: a mark, and then an absolute count from what it saw earlier.
async fn autoscale(world: &World, kind: Kind, victim: &str, count: usize) {
    world.annotate(MACHINE, victim, MARK, Some("now")).await;
    world.patch(kind, "g", replicas(count)).await;
}

async fn only_the_dead_went(world: &World, kind: Kind, dead: &[String], history: History) {
    assert_eq!(world.replicas_without(kind, dead).await, 2);
    assert_eq!(world.after_another_group_pass(kind).await["spec"]["replicas"], 2);
    let record = history.so_far(world).await;
    assert_eq!((record.created, record.deleted()), (0, vec![&*dead[0]]));
}

/// The autoscaler chooses the same Machine just as one of our writes is on its way.
async fn race(method: &'static str, of_group: bool) {
    let (world, tap) = World::tapped().await;
    let (_, dead) = world.mixed_group(DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
    world.until_overdue(DEPLOYMENT, &dead).await;
    let (history, mut call) =
        (History::begin(&world).await, tap.delay(method, &format!("machines/{}", dead[0])));
    world.annotate(DEPLOYMENT, "g", POLICY, Some("Trim")).await;
    if of_group {
        drop(call.await);
        call = tap.delay("PATCH", "machinedeployments/g");
    }
    let call = call.await;
    autoscale(&world, DEPLOYMENT, &dead[0], 2).await;
    drop(call);
    only_the_dead_went(&world, DEPLOYMENT, &dead, history).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_just_before_our_hold_pays_alone() {
    race("PATCH", false).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_between_our_hold_and_our_delete_pays_alone() {
    race("DELETE", false).await;
}

#[tokio::test]
async fn an_autoscaler_that_overtakes_our_lowering_pays_alone() {
    race("DELETE", true).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_after_our_delete_or_our_lowering_does_not_add_to_it() {
    let story = async |count_is_lowered: bool| {
        let world = World::new().await;
        let (_, dead) = world.mixed_group(DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
        let history = History::begin(&world).await;
        world.jam(&dead[0]).await;
        world.give_up_on(DEPLOYMENT, &dead, "Trim").await;
        world.until_held_and_deleted(&dead[0]).await;
        world.until(DEPLOYMENT, "g", |group| !count_is_lowered || group["spec"]["replicas"] == 2).await;
        autoscale(&world, DEPLOYMENT, &dead[0], 2).await;
        world.finish_deleting(SERVER, &dead[0]).await;
        only_the_dead_went(&world, DEPLOYMENT, &dead, history).await;
    };
    tokio::join!(story(false), story(true));
}

#[tokio::test]
async fn a_healthy_machine_with_a_forgotten_mark_does_not_pay_for_a_dead_one() {
    let story = async |kind| {
        let world = World::new().await;
        let (healthy, dead) = world.mixed_group(kind, (2, 1), autoscaled(0, 5)).await;
        world.annotate(MACHINE, &healthy[0], MARK, Some("")).await;
        let history = History::begin(&world).await;
        world.give_up_on(kind, &dead, "Trim").await;
        only_the_dead_went(&world, kind, &dead, history).await;
    };
    tokio::join!(story(DEPLOYMENT), story(SET));
}

#[tokio::test]
async fn a_count_that_another_changes_meanwhile_is_theirs_and_so_is_the_victim() {
    let (world, tap) = World::tapped().await;
    let (healthy, dead) = world.mixed_group(DEPLOYMENT, (3, 1), autoscaled(0, 5)).await;
    world.until_overdue(DEPLOYMENT, &dead).await;
    let deletion = tap.delay("DELETE", &format!("machines/{}", dead[0]));
    world.annotate(DEPLOYMENT, "g", POLICY, Some("Trim")).await;
    drop(deletion.await);
    let lowering = tap.delay("PATCH", "machinedeployments/g").await;
    autoscale(&world, DEPLOYMENT, &healthy[1], 3).await;
    world.annotate(DEPLOYMENT, "g", TIMEOUT, None).await;
    drop(lowering);
    assert_eq!(world.replicas_without(DEPLOYMENT, &[dead[0].clone(), healthy[1].clone()]).await, 3);
    let left = names(&world.until_count(MACHINE, 3).await);
    assert!(left.contains(&healthy[0]) && left.contains(&healthy[2]), "{left:?}");
}
