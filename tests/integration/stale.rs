//! A Node or a Pod that is replaced under its name, while the controller's view is behind or its call is on the way.

use crate::world::*;

async fn assert_untouched(world: &World, node: &str) {
    let node = world.get(NODE, node).await;
    assert_eq!(node["spec"], json!({"providerID": world.provider_id("stranger")}));
    assert!(!node.is_deleting() && node["metadata"]["annotations"]["cluster.x-k8s.io/machine"].is_null());
}

#[tokio::test]
async fn a_cordon_on_its_way_does_not_reach_a_successor() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    let cordon = tap.delay("PATCH", &node);
    world.delete(MACHINE, "m").await;
    let cordon = cordon.await;
    world.swap_node("m").await;
    world.pod("theirs", &node, json!({})).await;
    drop(cordon);
    world.finish_removal("m").await;
    assert_untouched(&world, &node).await;
    assert!(world.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn a_delete_on_its_way_does_not_reach_a_successor() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    let delete = tap.delay("DELETE", &node);
    world.delete(MACHINE, "m").await;
    world.finish_deleting(SERVER, "m").await;
    let delete = delete.await;
    world.swap_node("m").await;
    drop(delete);
    world.until_gone(MACHINE, "m").await;
    assert_untouched(&world, &node).await;
}

#[tokio::test]
async fn an_eviction_on_its_way_does_not_reach_a_successor() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    let elsewhere = world.node("elsewhere", &world.provider_id("elsewhere")).await;
    world.pod("db-0", &node, json!({})).await;
    let eviction = tap.delay("POST", "/db-0/eviction");
    world.delete(MACHINE, "m").await;
    let eviction = eviction.await;
    world.remove_pod("db-0").await;
    world.pod("db-0", &elsewhere, json!({})).await;
    drop(eviction);
    world.finish_removal("m").await;
    assert!(world.is_intact(POD, "db-0").await);
}

#[tokio::test]
async fn a_swap_in_mid_drain_that_the_node_watch_has_not_brought_costs_the_successor_no_pod() {
    let (world, tap) = World::tapped().await;
    let node = world.blocked_machine("m", json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "quorum").await;
    tap.freeze("nodes");
    world.swap_node("m").await;
    let check = tap.delay("GET", &node);
    world.pod("theirs", &node, json!({})).await;
    drop(check.await);
    // The second check shows that the first pass is over.
    drop(tap.delay("GET", &node).await);

    tap.freeze("");
    world.finish_removal("m").await;
    assert_untouched(&world, &node).await;
    assert!(world.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn a_pod_that_the_watch_has_not_brought_is_still_drained() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("job", &node, labelled("app", "job")).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "job is stopping").await;
    eventually(
        "the watch",
        async || if tap.watched().contains(&"pods".into()) { Ok(()) } else { Err("none".into()) },
    )
    .await;
    tap.freeze("pods");
    world.pod("unseen", &node, json!({})).await;
    let skip =
        json!({"drain": {"behavior": "Skip"}, "pods": [{"selector": {"matchLabels": {"app": "job"}}}]});
    world.create(DRAIN_RULE, "job", json!({"spec": skip})).await;
    world.until(POD, "unseen", Object::is_deleting).await;
    assert!(world.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn a_hook_that_the_machine_watch_has_not_brought_still_holds_the_instance() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "app is stopping").await;
    tap.freeze("machines");
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    let check = tap.delay("GET", "/machines/m");
    world.remove_pod("app").await;
    drop(check.await);
    // The second check shows that the first pass is over.
    drop(tap.delay("GET", "/machines/m").await);
    tap.freeze("");
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    assert!(world.is_intact(SERVER, "m").await);
}
