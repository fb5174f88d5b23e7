//! What a MachineHealthCheck finds, and the conditions that it writes.

use crate::env::*;

const SUCCEEDED: &str = "HealthCheckSucceeded";
const HEALTHY: &str = "True/HealthCheckSucceeded";

fn counts(check: &Value) -> [&Value; 3] {
    ["expectedMachines", "currentHealthy", "remediationsAllowed"].map(|field| &check["status"][field])
}

#[tokio::test]
async fn check_of_healthy_machines_reports_them_and_then_causes_no_writes() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 0), json!({})).await;
    // The shape that Cluster API's book and most providers' templates have.
    let usual = json!({"spec": {
        "checks": {"nodeStartupTimeoutSeconds": 600},
        "remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": "40%"}},
    }});
    env.health_check("h", merged(not_ready_for(300), usual)).await;
    env.policy("p", json!({"maxAge": "30d"})).await;
    let check =
        env.until(HEALTH_CHECK, "h", |it| counts(it) == [3, 3, 1] && !it.condition("Paused").is_null()).await;
    assert_eq!(check["status"]["targets"], json!(machines));
    assert_eq!(check.status_reason("RemediationAllowed"), "True/RemediationAllowed");
    assert_eq!(check.label("cluster.x-k8s.io/cluster-name"), Some("main"));
    assert_eq!(check["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    env.until_all(MACHINE, |all| all.iter().all(|it| it.status_reason(SUCCEEDED) == HEALTHY)).await;
    env.until(DISRUPTION_POLICY, "p", |it| {
        it["status"]["selectedMachines"] == 3 && !it.condition("Paused").is_null()
    })
    .await;
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;

    let start = now();
    for machine in &machines {
        let heartbeat = json!([{"type": "Ready", "lastHeartbeatTime": format!("{:.0}", now())}]);
        let patch = kube::api::Patch::Strategic(json!({"status": {"conditions": heartbeat}}));
        env.api(NODE).patch_status(&env.unique(machine), &Default::default(), &patch).await.unwrap();
    }
    env.after_next_plan().await;
    let mut writes = env.changes_since(start).await;
    writes.retain(|write| !write.contains("nothing-"));
    assert_eq!(writes, [""; 0]);
}

#[tokio::test]
async fn each_kind_of_failure_is_handed_to_a_control_plane_provider_and_withdrawn_on_recovery() {
    let env = TestEnv::new().await;
    let plane = env.create(PLANE, "p", json!({})).await;
    let owner = merged(PLANE.owner("p", plane.uid()), json!({"controller": true}));
    let of_plane = merged(
        labelled("cluster.x-k8s.io/control-plane", ""),
        json!({"metadata": {"ownerReferences": [owner]}}),
    );
    let own_condition = json!([{"type": "EtcdMemberHealthy", "status": "False", "timeoutSeconds": 1}]);
    env.health_check(
        "h",
        merged(not_ready_for(1), json!({"spec": {"checks": {"unhealthyMachineConditions": own_condition}}})),
    )
    .await;
    env.running_machine("m", of_plane).await;
    let (name, id) = ("m", env.provider_id("m"));
    let until_handed_over = async |reason: &str| {
        let machine =
            env.until_condition(MACHINE, name, "OwnerRemediated", "False/WaitingForRemediation", "").await;
        assert_eq!(machine.status_reason(SUCCEEDED), format!("False/{reason}"));
    };
    let until_recovered = async || {
        let machine = env.until_condition(MACHINE, name, SUCCEEDED, HEALTHY, "").await;
        assert!(machine.condition("OwnerRemediated").is_null() && !machine.is_deleting(), "{machine}");
    };

    env.set_node_ready(name, "False").await;
    until_handed_over("UnhealthyNode").await;
    assert!(env.until_event(name, "MachineMarkedUnhealthy").await.contains("Ready is False"));
    env.set_node_ready(name, "True").await;
    until_recovered().await;

    env.delete(NODE, &env.unique(name)).await;
    promptly(until_handed_over("NodeDeleted")).await;
    env.node(name, &id).await;
    until_recovered().await;

    env.annotate(MACHINE, name, REMEDIATE, Some("")).await;
    until_handed_over("HasRemediateAnnotation").await;
    env.annotate(MACHINE, name, REMEDIATE, None).await;
    until_recovered().await;

    env.add_false_conditions(name, &[("EtcdMemberHealthy", "Lost")]).await;
    until_handed_over("UnhealthyMachine").await;
    env.delete(HEALTH_CHECK, "h").await;
    env.until(MACHINE, name, |it| {
        it.condition("OwnerRemediated").is_null() && it.condition(SUCCEEDED).is_null()
    })
    .await;
}

#[tokio::test]
async fn machine_without_a_node_is_replaced_after_the_startup_timeout_unless_a_node_may_be_its_own() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let (_, dead) = env.mixed_group(MACHINE_SET, (0, 2), json!({})).await;
    env.provision(&dead[0], &env.provider_id(&dead[0])).await;
    env.create(NODE, &dead[0], machinist_testkit::node::minimal("")).await;
    let began = std::time::Instant::now();
    env.health_check("h", json!({"spec": {"checks": {"nodeStartupTimeoutSeconds": 30}}})).await;
    assert!(
        env.until_event(&dead[1], "MachineMarkedUnhealthy")
            .await
            .contains("no Node has registered within 30 s")
    );
    assert!(began.elapsed().as_secs() >= 30);
    env.after_next_plan().await;
    assert!(!env.is_intact(MACHINE, &dead[1]).await);
    assert!(!env.until_replacing(&dead[0], "False/Unhealthy", "cannot be identified").await.is_deleting());
}

#[tokio::test]
async fn timeout_is_measured_by_the_controller_and_an_unlisted_condition_passes() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (2, 0), json!({})).await;
    let silent_for_an_hour = json!([{"type": "Ready", "status": "Unknown", "timeoutSeconds": 3600}]);
    env.health_check("h", json!({"spec": {"checks": {"unhealthyNodeConditions": silent_for_an_hour}}})).await;
    env.until(HEALTH_CHECK, "h", |it| counts(it) == [2, 2, 2]).await;
    // Both conditions claim to be years old.
    env.set_node_ready(&machines[0], "False").await;
    env.set_node_ready(&machines[1], "Unknown").await;
    env.until(HEALTH_CHECK, "h", |it| counts(it) == [2, 1, 1]).await;
    env.after_next_plan().await;
    for machine in env.list(MACHINE).await {
        assert!(machine.status_reason(SUCCEEDED) == HEALTHY && !machine.is_deleting(), "{machine}");
    }
}

#[tokio::test]
async fn machine_whose_instance_cannot_be_looked_at_is_not_unhealthy() {
    let mut env = TestEnv::new().await;
    let name = env.running_group(MACHINE_SET, 1, json!({})).await[0].name().to_owned();
    let not_ready = json!([{"type": "InfrastructureReady", "status": "False", "timeoutSeconds": 0}]);
    env.health_check("h", json!({"spec": {"checks": {"unhealthyMachineConditions": not_ready}}})).await;
    env.start_with(&[]);
    env.until_condition(MACHINE, &name, "InfrastructureReady", "False/ActuatorDisabled", "").await;
    env.after_next_plan().await;
    assert_eq!(env.get(MACHINE, &name).await.status_reason(SUCCEEDED), HEALTHY);
}

#[tokio::test]
async fn trigger_if_holds_repairs_and_exempt_machines_do_not_count() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (4, 0), json!({})).await;
    for machine in &machines[..3] {
        env.set_node_ready(machine, "False").await;
        env.until_condition(MACHINE, machine, "NodeReady", "False/NodeNotReady", "").await;
    }
    let trigger = json!({"spec": {"remediation": {"triggerIf": {"unhealthyInRange": "[1-1]"}}}});
    env.health_check("h", merged(not_ready_for(1), trigger)).await;
    // A second check that finds nothing must not overwrite what the first one finds.
    env.health_check("lenient", json!({})).await;
    for machine in &machines[..3] {
        let held = env.until_replacing(machine, "False/Unhealthy", "triggerIf of MachineHealthCheck h").await;
        assert!(
            held.status_reason(SUCCEEDED) == "False/UnhealthyNode"
                && held.condition("OwnerRemediated").is_null()
        );
    }
    let check = env
        .until_condition(HEALTH_CHECK, "h", "RemediationAllowed", "False/TooManyUnhealthy", "3 of 4")
        .await;
    assert_eq!(counts(&check), [4, 1, 0]);
    assert!(env.until_event("h", "RemediationRestricted").await.starts_with("Warning"));

    env.annotate(MACHINE, &machines[0], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    env.annotate(MACHINE, &machines[1], PAUSED, Some("")).await;
    env.until_promptly_deleted(&machines[2]).await;
    assert!(env.is_intact(MACHINE, &machines[0]).await && env.is_intact(MACHINE, &machines[1]).await);
}

#[tokio::test]
async fn conditions_that_upstream_left_delete_nothing_and_are_cleared_on_recovery() {
    let scenario = async |has_check: bool| {
        let mut env = TestEnv::new().await;
        let (machines, _) = env.mixed_group(MACHINE_SET, (2, 0), json!({})).await;
        env.kill();
        if has_check {
            env.health_check("h", not_ready_for(3600)).await;
        }
        env.set_node_ready(&machines[1], "Unknown").await;
        for machine in &machines {
            env.add_false_conditions(
                machine,
                &[(SUCCEEDED, "UnhealthyNode"), ("OwnerRemediated", "WaitingForRemediation")],
            )
            .await;
        }
        env.start();
        let has_recovered = |it: &Value| {
            it.condition(SUCCEEDED)["status"] != "False" && it.status_reason("Available") == "True/Available"
        };
        env.until(MACHINE, &machines[0], has_recovered).await;
        let sick = env.until(MACHINE, &machines[1], |it| it.condition("OwnerRemediated").is_null()).await;
        assert!(sick.status_reason(SUCCEEDED) == "False/UnhealthyNode" && !sick.is_deleting(), "{sick}");
        env.set_node_ready(&machines[1], "True").await;
        env.until(MACHINE, &machines[1], has_recovered).await;
    };
    tokio::join!(scenario(false), scenario(true));
}

/// Upstream's CRDs leave most of these to a webhook, which does not run beside machinist.
#[tokio::test]
async fn invalid_check_is_refused_or_reported_and_repairs_nothing() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await;
    env.annotate(MACHINE, &machines[0], REMEDIATE, Some("")).await;
    let trigger = |trigger| json!({"remediation": {"triggerIf": trigger}});
    for (name, spec, words) in [
        ("empty", json!({"selector": {"matchLabels": null}}), "must not be empty"),
        (
            "other",
            json!({"selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "other"}}}),
            "another Cluster",
        ),
        ("operator", json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}), "operator"),
        ("short", json!({"checks": {"nodeStartupTimeoutSeconds": 5}}), "at least 30"),
        ("range", trigger(json!({"unhealthyInRange": "[3-1]"})), "such as [1-3]"),
        ("word", trigger(json!({"unhealthyLessThanOrEqualTo": "half"})), "percentage"),
    ] {
        let usual = json!({"clusterName": "main", "selector": {"matchLabels": {"pool": "g"}}});
        match env.try_create(HEALTH_CHECK, name, json!({"spec": merged(usual, spec)})).await {
            Err(refusal) => assert!(refusal.to_string().contains(words), "{refusal}"),
            Ok(_) => drop(
                env.until_condition(HEALTH_CHECK, name, "RemediationAllowed", "False/InvalidSpec", words)
                    .await,
            ),
        }
    }
    let machine =
        env.until_replacing(&machines[0], "False/Unhealthy", "no MachineHealthCheck selects it").await;
    assert!(!machine.is_deleting());

    env.health_check("lost", json!({"spec": {"clusterName": "lost", "selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "lost"}}}})).await;
    env.until_condition(
        HEALTH_CHECK,
        "lost",
        "RemediationAllowed",
        "False/WaitingForCluster",
        "does not exist",
    )
    .await;
}
