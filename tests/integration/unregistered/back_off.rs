//! Removals that only bring more dead Machines come ever more slowly, and the group says why.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

/// Waits for the one Machine that was made after this round, and returns it.
async fn successor(env: &TestEnv, kind: Kind, reason: &str, round: u32) -> (Value, String) {
    let group = env.until_reported(kind, reason, &format!("after round {round} ")).await;
    let machines = env.list(MACHINE).await;
    let machine = machines.into_iter().find(|it| group.message(UNREGISTERED).contains(it.name())).unwrap();
    (machine, group.message(UNREGISTERED).into())
}

#[tokio::test]
async fn a_tool_that_keeps_restoring_the_count_is_named_and_makes_no_tight_loop() {
    let env = TestEnv::new().await;
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 1), autoscaled(0, 5)).await;
    let history = History::begin(&env).await;
    let restore = async || {
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["spec"]["replicas"] == 1).await;
        env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    };
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Trim").await;
    restore().await;
    let (first, message) = successor(&env, MACHINE_DEPLOYMENT, "ReplicasRestored", 1).await;
    assert!(
        message.contains("lowered to 1, and something has raised them to 2") && message.contains("GitOps"),
        "{message}"
    );
    let deleted = env.until(MACHINE, first.name(), Object::is_deleting).await;
    let deleted: k8s_openapi::jiff::Timestamp =
        deleted["metadata"]["deletionTimestamp"].text().parse().unwrap();
    assert!(deleted.duration_since(created(&first)) >= SignedDuration::from_secs(6));

    restore().await;
    assert!(successor(&env, MACHINE_DEPLOYMENT, "ReplicasRestored", 2).await.1.contains("get 10s more"));
    assert!(env.until_event("g", "ReplicasRestored").await.starts_with("Warning"));
    assert_eq!(history.so_far(&env).await.created, 2);
    assert!(env.is_intact(MACHINE, &healthy[0]).await);
}

#[tokio::test]
async fn when_every_create_fails_the_wait_grows_shows_the_cause_and_survives_a_restart() {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    cloud.account().is_over_quota = true;
    env.group(MACHINE_DEPLOYMENT, 1, unregistered_policy("Replace", "1s")).await;
    let (second, message) = successor(&env, MACHINE_DEPLOYMENT, "BackingOff", 2).await;
    assert!(message.contains("get 10s more") && message.contains("over quota"), "{message}");

    drop(controller);
    let _controller = InProcessController::start(&env, &cloud);
    let (third, message) = successor(&env, MACHINE_DEPLOYMENT, "BackingOff", 3).await;
    assert!(message.contains("get 20s more"), "{message}");
    assert!(created(&third).duration_since(created(&second)) >= SignedDuration::from_secs(11));
    assert_eq!(cloud.account().instances.len(), 0);
}

#[tokio::test]
async fn a_template_that_is_mended_ends_the_wait_at_once_whether_it_is_another_or_the_same() {
    let story = async |kind, (target, name): (Kind, &str), mend: Value| {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(kind, (0, 1), json!({})).await;
        env.set_policy_once_overdue(kind, &dead, "Replace").await;
        // As after many rounds.
        let key = "machinist.cluster.x-k8s.io/unregistered-removals";
        let group = env.until_reported(kind, "BackingOff", "after round 1 ").await;
        let round =
            merged(group["metadata"]["annotations"][key].text().parse().unwrap(), json!({"round": 20}));
        env.annotate(kind, "g", key, Some(&round.to_string())).await;
        let (waiting, message) = successor(&env, kind, "BackingOff", 20).await;
        assert!(message.contains("get 2h more"), "{message}");

        env.patch(target, name, mend).await;
        promptly(env.until_gone(MACHINE, waiting.name())).await;
    };
    tokio::join!(
        story(MACHINE_DEPLOYMENT, (MACHINE_DEPLOYMENT, "g"), made_from(LOCAL_TEMPLATE, "good")),
        story(MACHINE_SET, (SERVER_TEMPLATE, "small"), in_template(json!({"spec": {"size": "mended"}}))),
    );
}
