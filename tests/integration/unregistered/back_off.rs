//! When the replacement Machines never join either, removals back off, and the group's status gives the
//! cause.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

/// Waits for the Machine that was created after this round of removals. Returns the Machine and the message
/// of the group's condition.
async fn until_replacement(env: &TestEnv, kind: Kind, reason: &str, round: u32) -> (Value, String) {
    let group = env.until_reported(kind, reason, &format!("after round {round} ")).await;
    let machines = env.list(MACHINE).await;
    let machine = machines.into_iter().find(|it| group.message(UNREGISTERED).contains(it.name())).unwrap();
    (machine, group.message(UNREGISTERED).into())
}

#[tokio::test]
async fn tool_that_keeps_restoring_replicas_is_reported_and_causes_no_hot_loop() {
    let env = TestEnv::new().await;
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 1), autoscaled(0, 5)).await;
    let history = History::begin(&env).await;
    let restore = async || {
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["spec"]["replicas"] == 1).await;
        env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    };
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Trim").await;
    restore().await;
    let (first, message) = until_replacement(&env, MACHINE_DEPLOYMENT, "ReplicasRestored", 1).await;
    assert!(
        message.contains("lowered to 1, and something has raised them to 2") && message.contains("GitOps"),
        "{message}"
    );
    let deleted = env.until(MACHINE, first.name(), Object::is_deleting).await;
    let deleted = deletion_timestamp(&deleted);
    assert!(deleted.duration_since(created(&first)) >= SignedDuration::from_secs(6));

    restore().await;
    assert!(
        until_replacement(&env, MACHINE_DEPLOYMENT, "ReplicasRestored", 2).await.1.contains("get 10s more")
    );
    assert!(env.until_event("g", "ReplicasRestored").await.starts_with("Warning"));
    assert_eq!(history.so_far(&env).await.created, 2);
    assert!(env.is_intact(MACHINE, &healthy[0]).await);
}

#[tokio::test]
async fn back_off_grows_reports_the_cause_and_survives_a_restart_when_every_create_fails() {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    cloud.account().is_over_quota = true;
    env.group(MACHINE_DEPLOYMENT, 1, unregistered_policy("Replace", "1s")).await;
    let (second, message) = until_replacement(&env, MACHINE_DEPLOYMENT, "BackingOff", 2).await;
    assert!(message.contains("get 10s more") && message.contains("over quota"), "{message}");

    drop(controller);
    let _controller = InProcessController::start(&env, &cloud);
    let (third, message) = until_replacement(&env, MACHINE_DEPLOYMENT, "BackingOff", 3).await;
    assert!(message.contains("get 20s more"), "{message}");
    assert!(created(&third).duration_since(created(&second)) >= SignedDuration::from_secs(11));
    assert_eq!(cloud.account().instances.len(), 0);
}

#[tokio::test]
async fn switching_or_editing_the_template_ends_the_back_off_at_once() {
    let scenario = async |kind, (target, name): (Kind, &str), fix: Value| {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(kind, (0, 1), json!({})).await;
        env.set_policy_once_overdue(kind, &dead, "Replace").await;
        // Simulate many rounds of removals.
        let key = "machinist.cluster.x-k8s.io/unregistered-removals";
        let group = env.until_reported(kind, "BackingOff", "after round 1 ").await;
        let round =
            merged(group["metadata"]["annotations"][key].text().parse().unwrap(), json!({"round": 20}));
        env.annotate(kind, "g", key, Some(&round.to_string())).await;
        let (waiting, message) = until_replacement(&env, kind, "BackingOff", 20).await;
        assert!(message.contains("get 2h more"), "{message}");

        env.patch(target, name, fix).await;
        // No timer could end the back-off within this wait.
        env.until_gone(MACHINE, waiting.name()).await;
    };
    tokio::join!(
        scenario(MACHINE_DEPLOYMENT, (MACHINE_DEPLOYMENT, "g"), made_from(LOCAL_TEMPLATE, "good")),
        scenario(MACHINE_SET, (SERVER_TEMPLATE, "small"), in_template(json!({"spec": {"size": "mended"}}))),
    );
}
