//! Machines that cannot recover.

use crate::world::*;

async fn successor(world: &World, machine: &Value) -> Value {
    world
        .until_all(MACHINE, |machines| machines.len() == 1 && machines[0].name() != machine.name())
        .await
        .remove(0)
}

#[tokio::test]
async fn a_vanished_instance_is_replaced_at_once_and_its_successor_after_a_wait_that_survives_a_restart() {
    let mut world = World::new().await;
    let first = world.running_group(DEPLOYMENT, 1, json!({})).await.remove(0);
    until_after(created(&first) + std::time::Duration::from_secs(1)).await;
    world.kill_instance(&first);
    at_once(successor(&world, &first)).await;
    assert_eq!(world.find(NODE, node_of(&first)).await, None);

    // As if it had happened six times more, so that no slow test can outlast the wait.
    let (second, set) = (world.until_settled(DEPLOYMENT, 1).await.remove(0), world.list(SET).await.remove(0));
    let key = "machinist.cluster.x-k8s.io/replacements";
    let round = set["metadata"]["annotations"][key].text().strip_prefix("1 ").unwrap();
    world.annotate(SET, set.name(), key, Some(&format!("7 {round}"))).await;
    world.kill();
    world.kill_instance(&second);
    world.start();
    let group = world
        .until_it_says(DEPLOYMENT, "g", "Remediating", "True/Remediating", "backing off for 320 s")
        .await;
    assert!(group.message("Remediating").contains("has no instance"));
    assert!(world.is_intact(MACHINE, second.name()).await);

    world.annotate(SET, set.name(), key, Some(&format!("1 {round}"))).await;
    let third = successor(&world, &second).await;
    let [second, third] = [&second, &third].map(created);
    let began: k8s_openapi::jiff::Timestamp = round.split(' ').next().unwrap().parse().unwrap();
    assert!(second >= began && third.duration_since(began).as_secs() >= 5);
    world.until_it_says(DEPLOYMENT, "g", "Remediating", "False/NotRemediating", "").await;
}

#[tokio::test]
async fn no_more_are_replaced_at_once_than_max_in_flight() {
    let mut world = World::new().await;
    world.server_group(DEPLOYMENT, 2, json!({"spec": {"remediation": {"maxInFlight": 1}}})).await;
    let machines = world.until_count(MACHINE, 2).await;
    world.kill();
    let failed = json!({"metadata": {"finalizers": ["provider.example/busy"]}, "status": {"failureReason": "CreateError"}});
    for machine in &machines {
        world.patch(SERVER, machine.name(), failed.clone()).await;
    }
    world.start();
    world.until_it_says(DEPLOYMENT, "g", "Remediating", "True/Remediating", "maxInFlight").await;
    world.until_all(MACHINE, |machines| machines.iter().any(Object::is_deleting)).await;
    world.after_another_group_pass(DEPLOYMENT).await;
    let mut failed = world.list(MACHINE).await;
    failed.retain(|machine| machines.iter().any(|it| it.name() == machine.name()));
    let (going, waiting): (Vec<_>, Vec<_>) = failed.into_iter().partition(Object::is_deleting);
    assert_eq!((going.len(), waiting.len()), (1, 1));
    world.finish_removal(going[0].name()).await;
    world.until(MACHINE, waiting[0].name(), Object::is_deleting).await;
}

#[tokio::test]
async fn an_instance_that_a_cloud_cannot_find_for_now_is_not_replaced() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    world.group(SET, 1, json!({})).await;
    let machine = world
        .until_all(MACHINE, |all| all.iter().any(|it| it["spec"]["providerID"].is_string()))
        .await
        .remove(0);
    cloud.account().is_lagging = true;
    world.after_another_pass(machine.name()).await;
    world.until_it_says(MACHINE, machine.name(), "InfrastructureReady", "Unknown/InstanceNotFound", "").await;
    world.after_another_group_pass(SET).await;
    assert!(world.is_intact(MACHINE, machine.name()).await);
}
