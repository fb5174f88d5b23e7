//! The replacement of Machines that cannot recover.

use crate::env::*;

async fn until_replaced(env: &TestEnv, machine: &Value) -> Value {
    env.until_all(MACHINE, |machines| machines.len() == 1 && machines[0].name() != machine.name())
        .await
        .remove(0)
}

#[tokio::test]
async fn lost_instance_is_replaced_at_once_and_the_next_one_after_a_back_off_that_survives_a_restart() {
    let mut env = TestEnv::new().await;
    let first = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
    until_after(created(&first) + std::time::Duration::from_secs(1)).await;
    env.kill_instance(&first);
    promptly(until_replaced(&env, &first)).await;
    assert_eq!(env.find(NODE, node_of(&first)).await, None);

    // Simulate six more replacements, so that the back-off is longer than even a slow run of this test.
    let (second, set) =
        (env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0), env.list(MACHINE_SET).await.remove(0));
    let key = "machinist.cluster.x-k8s.io/replacements";
    let round = set["metadata"]["annotations"][key].text().strip_prefix("1 ").unwrap();
    env.annotate(MACHINE_SET, set.name(), key, Some(&format!("7 {round}"))).await;
    env.kill();
    env.kill_instance(&second);
    env.start();
    let group = env
        .until_condition(MACHINE_DEPLOYMENT, "g", "Remediating", "True/Remediating", "backing off for 320 s")
        .await;
    assert!(group.message("Remediating").contains("has no instance"));
    assert!(env.is_intact(MACHINE, second.name()).await);

    env.annotate(MACHINE_SET, set.name(), key, Some(&format!("1 {round}"))).await;
    let third = until_replaced(&env, &second).await;
    let [second, third] = [&second, &third].map(created);
    let started: k8s_openapi::jiff::Timestamp = round.split(' ').next().unwrap().parse().unwrap();
    assert!(second >= started && third.duration_since(started).as_secs() >= 5);
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Remediating", "False/NotRemediating", "").await;
}

#[tokio::test]
async fn max_in_flight_limits_concurrent_replacements() {
    let mut env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 2, json!({"spec": {"remediation": {"maxInFlight": 1}}})).await;
    let machines = env.until_count(MACHINE, 2).await;
    env.kill();
    let failed = json!({"metadata": {"finalizers": ["provider.example/busy"]}, "status": {"failureReason": "CreateError"}});
    for machine in &machines {
        env.patch(SERVER, machine.name(), failed.clone()).await;
    }
    env.start();
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Remediating", "True/Remediating", "maxInFlight").await;
    env.until_all(MACHINE, |machines| machines.iter().any(Object::is_deleting)).await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    let mut failed = env.list(MACHINE).await;
    failed.retain(|machine| machines.iter().any(|it| it.name() == machine.name()));
    let (deleting, waiting): (Vec<_>, Vec<_>) = failed.into_iter().partition(Object::is_deleting);
    assert_eq!((deleting.len(), waiting.len()), (1, 1));
    env.finish_removal(deleting[0].name()).await;
    env.join(&env.until_new_machine(&mut names(&machines)).await).await;
    env.until(MACHINE, waiting[0].name(), Object::is_deleting).await;
}

#[tokio::test]
async fn instance_that_is_temporarily_not_found_is_not_replaced() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    env.group(MACHINE_SET, 1, json!({})).await;
    let machine = env
        .until_all(MACHINE, |all| all.iter().any(|it| it["spec"]["providerID"].is_string()))
        .await
        .remove(0);
    cloud.account().is_lagging = true;
    env.after_next_reconcile(machine.name()).await;
    env.until_condition(MACHINE, machine.name(), "InfrastructureReady", "Unknown/InstanceNotFound", "").await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert!(env.is_intact(MACHINE, machine.name()).await);
}
