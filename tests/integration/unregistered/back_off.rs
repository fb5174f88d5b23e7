//! Removals that only bring more dead Machines come ever more slowly, and the group says why.

use k8s_openapi::jiff::SignedDuration;

use crate::world::*;

/// Waits for the one Machine that was made after this round, and returns it.
async fn successor(world: &World, kind: Kind, reason: &str, round: u32) -> (Value, String) {
    let group = world.until_reported(kind, reason, &format!("after round {round} ")).await;
    let machines = world.list(MACHINE).await;
    let machine = machines.into_iter().find(|it| group.message(UNREGISTERED).contains(it.name())).unwrap();
    (machine, group.message(UNREGISTERED).into())
}

#[tokio::test]
async fn a_tool_that_keeps_restoring_the_count_is_named_and_makes_no_tight_loop() {
    let world = World::new().await;
    let (healthy, dead) = world.mixed_group(DEPLOYMENT, (1, 1), autoscaled(0, 5)).await;
    let history = History::begin(&world).await;
    let restore = async || {
        world.until(DEPLOYMENT, "g", |group| group["spec"]["replicas"] == 1).await;
        world.patch(DEPLOYMENT, "g", replicas(2)).await;
    };
    world.give_up_on(DEPLOYMENT, &dead, "Trim").await;
    restore().await;
    let (first, message) = successor(&world, DEPLOYMENT, "ReplicasRestored", 1).await;
    assert!(
        message.contains("lowered to 1, and something has raised them to 2") && message.contains("GitOps"),
        "{message}"
    );
    let deleted = world.until(MACHINE, first.name(), Object::is_deleting).await;
    let deleted: k8s_openapi::jiff::Timestamp =
        deleted["metadata"]["deletionTimestamp"].text().parse().unwrap();
    assert!(deleted.duration_since(created(&first)) >= SignedDuration::from_secs(6));

    restore().await;
    assert!(successor(&world, DEPLOYMENT, "ReplicasRestored", 2).await.1.contains("get 10s more"));
    assert!(world.until_event("g", "ReplicasRestored").await.starts_with("Warning"));
    assert_eq!(history.so_far(&world).await.created, 2);
    assert!(world.is_intact(MACHINE, &healthy[0]).await);
}

#[tokio::test]
async fn when_every_create_fails_the_wait_grows_shows_the_cause_and_survives_a_restart() {
    let (world, cloud, controller) = World::on_a_cloud().await;
    cloud.account().is_over_quota = true;
    world.group(DEPLOYMENT, 1, rules("Replace", "1s")).await;
    let (second, message) = successor(&world, DEPLOYMENT, "BackingOff", 2).await;
    assert!(message.contains("get 10s more") && message.contains("over quota"), "{message}");

    drop(controller);
    let _controller = Embedded::start(&world, &cloud);
    let (third, message) = successor(&world, DEPLOYMENT, "BackingOff", 3).await;
    assert!(message.contains("get 20s more"), "{message}");
    assert!(created(&third).duration_since(created(&second)) >= SignedDuration::from_secs(11));
    assert_eq!(cloud.account().instances.len(), 0);
}

#[tokio::test]
async fn a_template_that_is_mended_ends_the_wait_at_once_whether_it_is_another_or_the_same() {
    let story = async |kind, (target, name): (Kind, &str), mend: Value| {
        let world = World::new().await;
        let (_, dead) = world.mixed_group(kind, (0, 1), json!({})).await;
        world.give_up_on(kind, &dead, "Replace").await;
        // As after many rounds.
        let key = "machinist.cluster.x-k8s.io/unregistered-removals";
        let group = world.until_reported(kind, "BackingOff", "after round 1 ").await;
        let round =
            merged(group["metadata"]["annotations"][key].text().parse().unwrap(), json!({"round": 20}));
        world.annotate(kind, "g", key, Some(&round.to_string())).await;
        let (waiting, message) = successor(&world, kind, "BackingOff", 20).await;
        assert!(message.contains("get 2h more"), "{message}");

        world.patch(target, name, mend).await;
        at_once(world.until_gone(MACHINE, waiting.name())).await;
    };
    tokio::join!(
        story(DEPLOYMENT, (DEPLOYMENT, "g"), made_from(LOCAL_TEMPLATE, "good")),
        story(SET, (SERVER_TEMPLATE, "small"), in_template(json!({"spec": {"size": "mended"}}))),
    );
}
