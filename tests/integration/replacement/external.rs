//! Repairs by another controller, through a MachineHealthCheck's `templateRef`.

use crate::env::*;

const EXTERNAL: &str = "ExternallyRemediated";

async fn check_with_template(env: &TestEnv) {
    let reference =
        json!({"apiVersion": REBOOT_TEMPLATE.api_version(), "kind": REBOOT_TEMPLATE.kind, "name": "soft"});
    env.health_check(
        "h",
        merged(not_ready_for(1), json!({"spec": {"remediation": {"templateRef": reference}}})),
    )
    .await;
}

async fn create_template(env: &TestEnv) {
    env.create(REBOOT_TEMPLATE, "soft", in_template(json!({"spec": {"retries": 2}}))).await;
}

#[tokio::test]
async fn request_is_made_for_each_unhealthy_machine_within_max_in_flight_and_deleted_on_recovery() {
    let env = TestEnv::new().await;
    let (machines, _) = env
        .mixed_group(MACHINE_DEPLOYMENT, (3, 0), json!({"spec": {"remediation": {"maxInFlight": 2}}}))
        .await;
    let (machines, third) = (&machines[..2], &machines[2]);
    check_with_template(&env).await;
    for name in machines {
        env.set_node_ready(name, "False").await;
        env.until_condition(
            MACHINE,
            name,
            EXTERNAL,
            "False/RemediationTemplateNotFound",
            "RebootTemplate soft",
        )
        .await;
    }
    create_template(&env).await;
    for name in machines {
        let machine =
            promptly(env.until_condition(MACHINE, name, EXTERNAL, "False/WaitingForRemediation", "")).await;
        assert!(machine.condition("OwnerRemediated").is_null() && !machine.is_deleting());
        let request = env.get(REBOOT, name).await;
        assert_eq!(
            (&request["spec"], request.label("cluster.x-k8s.io/cluster-name")),
            (&json!({"retries": 2}), Some("main"))
        );
        assert_eq!(request["metadata"]["ownerReferences"], json!([MACHINE.owner(name, machine.uid())]));
    }

    env.set_node_ready(third, "False").await;
    env.until_replacing(third, "False/Unhealthy", "repairs 2 at a time").await;

    env.set_node_ready(&machines[0], "True").await;
    env.until(MACHINE, &machines[0], |it| it.condition(EXTERNAL).is_null()).await;
    env.until_all(REBOOT, |requests| names(requests) == [&*machines[1], third]).await;
    // Otherwise the remediator would go on although nothing asks for it.
    env.delete(HEALTH_CHECK, "h").await;
    env.until_gone(REBOOT, &machines[1]).await;
}

#[tokio::test]
async fn machine_is_replaced_when_the_remediator_gives_up() {
    let env = TestEnv::new().await;
    let name = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await.0.remove(0);
    create_template(&env).await;
    check_with_template(&env).await;
    env.set_node_ready(&name, "False").await;
    env.until_condition(MACHINE, &name, EXTERNAL, "False/WaitingForRemediation", "").await;
    // A remediator may stop the host and delete its Node on the way.
    env.patch(SERVER, &name, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})).await;
    env.delete(NODE, &env.unique(&name)).await;
    env.until_condition(MACHINE, &name, "InfrastructureReady", "False/NotReady", "").await;
    env.until_condition(MACHINE, &name, "HealthCheckSucceeded", "False/NodeDeleted", "").await;
    env.after_next_plan().await;
    env.add_false_conditions(&name, &[("OwnerRemediated", "WaitingForRemediation")]).await;
    env.until_promptly_deleted(&name).await;
}

#[tokio::test]
async fn object_with_the_machines_name_that_it_does_not_own_is_left_alone() {
    let env = TestEnv::new().await;
    let name = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await.0.remove(0);
    create_template(&env).await;
    env.create(REBOOT, &name, json!({})).await;
    check_with_template(&env).await;
    env.set_node_ready(&name, "False").await;
    env.until_condition(
        MACHINE,
        &name,
        EXTERNAL,
        "False/RemediationRequestCreationFailed",
        "does not own it",
    )
    .await;
    env.set_node_ready(&name, "True").await;
    env.until(MACHINE, &name, |it| it.condition(EXTERNAL).is_null()).await;
    assert!(env.is_intact(REBOOT, &name).await);
}
