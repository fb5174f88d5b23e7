//! What a Cluster's status says about its control plane, groups and Machines, and the fields that providers read.

use crate::env::*;

/// The status of a v1beta1 condition.
fn deprecated<'a>(object: &'a Value, type_: &str) -> &'a str {
    let conditions = items(&object["status"]["deprecated"]["v1beta1"]["conditions"]);
    conditions.iter().find(|it| it["type"] == type_).map_or("", |it| it["status"].text())
}

/// Desired, present, ready, available and up to date.
fn counts(counts: &Value) -> Value {
    ["desiredReplicas", "replicas", "readyReplicas", "availableReplicas", "upToDateReplicas"]
        .map(|it| counts[it].clone())
        .into()
}

/// `value` on machinist's CRDs. Upstream's are older than the fields of v1.14.
fn since_v1_14(value: Value) -> Value {
    if tools().upstream_crds().is_some() { Value::Null } else { value }
}

#[tokio::test]
async fn cluster_follows_its_workers_through_scaling_and_a_rollout() {
    let env = TestEnv::new().await;
    env.running_machine("alone", json!({"spec": {"version": "v1.9.0"}})).await;
    env.server_group(MACHINE_DEPLOYMENT, 2, at_version("v1.10.0")).await;
    let workers =
        |expected: Value| env.until(CLUSTER, "main", move |it| counts(&it["status"]["workers"]) == expected);
    let cluster = workers(json!([3, 3, 1, 1, 2])).await;
    let versions = json!([{"version": "v1.9.0", "replicas": 1}, {"version": "v1.10.0", "replicas": 2}]);
    assert_eq!(cluster["status"]["workers"]["versions"], since_v1_14(versions));
    let why = "WorkersAvailable: * MachineDeployment g: 0 available replicas, at least 2 required";
    let cluster = env.until_condition(CLUSTER, "main", "Available", "False/NotAvailable", why).await;
    assert_eq!(cluster.status_reason("WorkerMachinesReady"), "False/NotReady");
    assert_eq!(cluster.status_reason("ControlPlaneMachinesReady"), "True/NoReplicas");

    for name in names(&env.list(SERVER).await).iter().filter(|name| *name != "alone") {
        env.provision(name, &env.provider_id(name)).await;
        env.node(name, &env.provider_id(name)).await;
    }
    workers(json!([3, 3, 3, 3, 2])).await;
    env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
    let group = env.get(MACHINE_DEPLOYMENT, "g").await;
    assert_eq!(group["status"]["versions"], since_v1_14(json!([{"version": "v1.10.0", "replicas": 2}])));

    env.patch(MACHINE_DEPLOYMENT, "g", made_from(SERVER_TEMPLATE, "missing")).await;
    env.until_condition(
        CLUSTER,
        "main",
        "RollingOut",
        "True/RollingOut",
        "* MachineDeployment g: Rolling out 2",
    )
    .await;
    env.until_condition(CLUSTER, "main", "WorkerMachinesUpToDate", "False/NotUpToDate", "Infrastructure")
        .await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(4)).await;
    env.until_condition(CLUSTER, "main", "ScalingUp", "True/ScalingUp", "* MachineDeployment g: Scaling up")
        .await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(0)).await;
    workers(json!([1, 1, 1, 1, 0])).await;
    env.until_condition(CLUSTER, "main", "RollingOut", "False/NotRollingOut", "").await;
}

#[tokio::test]
async fn summary_that_is_current_is_not_written_again() {
    let mut env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, at_version("v1.34.3")).await;
    env.until(MACHINE_SET, env.list(MACHINE_SET).await[0].name(), |it| {
        it["status"]["availableReplicas"] == 1
    })
    .await;
    env.until(CLUSTER, "main", |it| {
        counts(&it["status"]["workers"]) == json!([1, 1, 1, 1, 1])
            && it.status_reason("WorkersAvailable") == "True/Available"
    })
    .await;
    env.stop();
    let start = now();
    env.start();
    // Everything is reconciled at the start. A graceful stop lets those reconciles finish.
    env.until(CLUSTER, "main", |_| env.log().matches(" started ").count() == 2).await;
    env.create(CLUSTER, "sentinel", json!({"spec": {"paused": false}})).await;
    env.until(CLUSTER, "sentinel", |it| it["status"].is_object()).await;
    env.stop();
    let writes = env.writes_since(start).await.into_iter().map(|write| write.what);
    assert_eq!(Vec::from_iter(writes.filter(|what| !what.contains("sentinel"))), [""; 0]);
}

#[tokio::test]
async fn cluster_shows_what_its_control_plane_provider_reports() {
    let env = TestEnv::new().await;
    let status = json!({
        "replicas": 4, "readyReplicas": 3, "availableReplicas": 2, "upToDateReplicas": 1,
        "versions": [{"version": "v1.34.3", "replicas": 4}],
        "conditions": [{"type": "ScalingDown", "status": "True", "reason": "ScalingDown", "message": "from 4 to 3"}],
    });
    env.create(PLANE, "p", json!({"spec": {"replicas": 3}, "status": status})).await;
    env.create(CLUSTER, "c", json!({"spec": {"controlPlaneRef": PLANE.reference("p")}})).await;
    let cluster =
        env.until_condition(CLUSTER, "c", "ScalingDown", "True/ScalingDown", "* Plane p: from 4 to 3").await;
    assert_eq!(counts(&cluster["status"]["controlPlane"]), json!([3, 4, 3, 2, 1]));
    assert_eq!(cluster["status"]["controlPlane"]["versions"], since_v1_14(status["versions"].clone()));
    assert_eq!(cluster.status_reason("WorkersAvailable"), "True/NoWorkers");
}

#[tokio::test]
async fn v1beta1_conditions_that_providers_wait_for_follow_the_current_ones() {
    let env = TestEnv::new().await;
    env.create(NETWORK, "n", json!({})).await;
    env.create(CLUSTER, "c", json!({"spec": {"infrastructureRef": NETWORK.reference("n")}})).await;
    env.until(CLUSTER, "c", |it| deprecated(it, "InfrastructureReady") == "False").await;
    env.patch(NETWORK, "n", json!({"status": {"initialization": {"provisioned": true}}})).await;
    env.until(CLUSTER, "c", |it| deprecated(it, "InfrastructureReady") == "True").await;

    env.pending_machine("m").await;
    let machine = env.get(MACHINE, "m").await;
    assert_eq!(
        ["BootstrapReady", "InfrastructureReady"].map(|it| deprecated(&machine, it)),
        ["True", "False"]
    );
}

#[tokio::test]
async fn failed_health_check_that_upstream_left_is_cleared() {
    let mut env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    env.stop();
    let mut status = env.get(MACHINE, "m").await["status"].take();
    let failed = json!({
        "type": "HealthCheckSucceeded", "status": "False", "reason": "UnhealthyNode", "message": "old",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    for list in ["/conditions", "/deprecated/v1beta1/conditions"] {
        status.pointer_mut(list).unwrap().as_array_mut().unwrap().push(failed.clone());
    }
    env.patch_status(MACHINE, "m", status).await;
    env.start();
    env.until(MACHINE, "m", |it| !it["status"].to_string().contains("HealthCheckSucceeded")).await;
    env.until_available("m").await;
}

#[tokio::test]
async fn wait_for_each_kind_of_hook_has_a_start_time() {
    let env = TestEnv::new().await;
    env.running_machine("m", merged(annotated(PRE_DRAIN_HOOK), annotated(PRE_TERMINATE_HOOK))).await;
    env.delete(MACHINE, "m").await;
    for (hook, kind) in [(PRE_DRAIN_HOOK, "PreDrain"), (PRE_TERMINATE_HOOK, "PreTerminate")] {
        let machine = env.until_deletion_waits("m", &format!("True/WaitingFor{kind}Hook"), "").await;
        let start = &machine["status"]["deletion"][format!("waitFor{kind}HookStartTime")];
        assert_eq!(start.is_string(), tools().upstream_crds().is_none());
        env.annotate(MACHINE, "m", hook, None).await;
    }
}

#[tokio::test]
async fn machine_pool_says_that_nothing_reconciles_it_and_holds_the_deletion_of_its_cluster() {
    let env = TestEnv::new().await;
    env.create(NETWORK, "n", json!({})).await;
    env.create(CLUSTER, "c", json!({"spec": {"infrastructureRef": NETWORK.reference("n")}})).await;
    let machine = json!({"clusterName": "c", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": SERVER.reference("s")});
    let spec = json!({"clusterName": "c", "replicas": 3, "template": {"spec": machine}});
    env.create(MACHINE_POOL, "p", json!({"spec": spec})).await;
    let words = "nothing reconciles this MachinePool";
    assert_eq!(
        env.until_condition(MACHINE_POOL, "p", "Available", "Unknown/Unsupported", words).await["spec"],
        spec
    );
    assert!(env.until_event("p", "Unsupported").await.starts_with(&format!("Warning: {words}")));
    let tree = run_command(&mut env.status(&[])).unwrap();
    assert!(tree.lines().any(|line| line.contains("MachinePool p") && line.contains(words)), "{tree}");

    env.until(NETWORK, "n", |it| it["metadata"]["ownerReferences"].is_array()).await;
    env.delete(CLUSTER, "c").await;
    env.until_condition(
        CLUSTER,
        "c",
        "Deleting",
        "True/WaitingForWorkersDeletion",
        "MachinePools and remove their finalizers: p",
    )
    .await;
    assert!(env.is_intact(NETWORK, "n").await);
    env.delete(MACHINE_POOL, "p").await;
    env.until_gone(CLUSTER, "c").await;
}

#[tokio::test]
async fn cluster_without_references_can_be_unpaused_as_clusterctl_does_it() {
    let env = TestEnv::new().await;
    env.create(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
    env.until_condition(CLUSTER, "c", "Paused", "True/Paused", "").await;
    let cluster = env.patch(CLUSTER, "c", json!({"spec": {"paused": null}})).await;
    assert_eq!(cluster["spec"], json!({"availabilityGates": [{"conditionType": "RemoteConnectionProbe"}]}));
}
