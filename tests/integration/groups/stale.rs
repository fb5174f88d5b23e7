//! A view that lags, and calls that arrive late.

use crate::world::*;

#[tokio::test]
async fn a_stale_view_of_machines_or_sets_creates_no_extra() {
    for frozen in ["machines", "machinesets"] {
        let (world, tap) = World::tapped().await;
        world.until_it_says(CLUSTER, "main", "Available", "True/Available", "").await;
        let history = History::begin(&world).await;
        tap.freeze(frozen);
        world.server_group(DEPLOYMENT, 3, json!({})).await;
        world.until_count(SET, 1).await;
        if frozen == "machines" {
            world.until_count(MACHINE, 3).await;
            world.after_another_group_pass(DEPLOYMENT).await;
        }
        world.change_group(DEPLOYMENT, replicas(4)).await;
        tap.freeze("");
        world.until(DEPLOYMENT, "g", |group| group["status"]["replicas"] == 4).await;
        world.after_another_group_pass(DEPLOYMENT).await;
        let record = history.so_far(&world).await;
        assert_eq!((record.created, record.deleted().len(), world.list(SET).await.len()), (4, 0, 1));
    }
}

#[tokio::test]
async fn a_stale_view_neither_misses_a_mark_nor_deletes_a_second_machine() {
    for kind in [SET, DEPLOYMENT] {
        let (world, tap) = World::tapped().await;
        let machines = world.running_group(kind, 3, json!({})).await;
        let history = History::begin(&world).await;
        tap.freeze("machines");
        world.annotate(MACHINE, machines[2].name(), MARK, Some("")).await;
        world.change_group(kind, replicas(2)).await;
        world.until(MACHINE, machines[2].name(), Object::is_deleting).await;
        world.after_another_group_pass(kind).await;
        tap.freeze("");
        world.until_settled(kind, 2).await;
        assert_eq!(history.so_far(&world).await.deleted(), [machines[2].name()]);
    }
}

#[tokio::test]
async fn a_scale_down_that_was_taken_back_unseen_deletes_nothing() {
    let (world, tap) = World::tapped().await;
    world.running_group(SET, 2, json!({})).await;
    let (history, counting) = (History::begin(&world).await, tap.delay("GET", "/machines"));
    world.patch(SET, "g", replicas(0)).await;
    let release = counting.await;
    world.patch(SET, "g", replicas(2)).await;
    drop(release);
    world.after_another_group_pass(SET).await;
    assert_eq!(history.so_far(&world).await.deleted(), [""; 0]);
}

#[tokio::test]
async fn a_create_that_arrives_after_its_repeat_adds_no_machine() {
    let (world, tap) = World::tapped().await;
    let (start, history) = (now(), History::begin(&world).await);
    let late = tap.overtake("POST", "/machines");
    world.server_group(SET, 1, json!({})).await;
    world.until_count(MACHINE, 1).await;
    late.await;
    world.after_another_group_pass(SET).await;
    let creates =
        world.changes_since(start).await.into_iter().filter(|it| it.starts_with("create machines "));
    assert_eq!((creates.count(), history.so_far(&world).await.created), (2, 1));
}
