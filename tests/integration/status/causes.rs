//! Root causes, and the advice for them. The tests run the suggested commands exactly as they are printed.

use std::os::unix::fs::symlink;

use crate::env::*;

impl TestEnv {
    /// Runs the first suggestion for `name`, which must contain `words`. Returns the diagnosis.
    fn follow_first_suggestion(&self, name: &str, words: &str) -> Value {
        let diagnosis = self.diagnosis(name);
        let first = diagnosis["remedies"][0]["command"].text();
        assert!(first.contains(words), "the first suggestion has no {words} in {diagnosis:#}");
        self.run_command_from(&diagnosis, words);
        diagnosis
    }

    async fn until_root_cause(&self, name: &str, wanted: &str) {
        eventually(wanted, async || {
            let diagnosis = self.diagnosis(name);
            let cause = &diagnosis["rootCause"];
            let found =
                ["kind", "reason", "message"].map(|it| cause[it].as_str().unwrap_or("none")).join(" ");
            if found.starts_with(wanted) { Ok(()) } else { Err(format!("{diagnosis:#}")) }
        })
        .await;
    }
}

#[tokio::test]
async fn a_rejected_token_is_fixed_in_the_secret_and_the_drain_is_not_skipped() {
    let env = TestEnv::new().await;
    env.remote_cluster("c", &env.admin_kubeconfig()).await;
    let node = env.running_machine("m", in_cluster("c")).await;
    env.pod("app", &node, json!({})).await;
    let mut expired = env.admin_kubeconfig();
    expired["users"][0]["user"] = json!({"token": "expired"});
    env.set_kubeconfig("c", &expired).await;
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "Unauthorized").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "Unauthorized").await;

    let for_cluster = env.diagnosis("cluster/c");
    env.file("c-new.kubeconfig", env.admin_kubeconfig());
    let diagnosis =
        env.follow_first_suggestion(&format!("node/{node}"), "create secret generic c-kubeconfig");
    assert_eq!(diagnosis["rootCause"]["kind"], "Cluster");
    assert_eq!(diagnosis["remedies"], for_cluster["remedies"]);
    assert!(!diagnosis["remedies"].to_string().contains("exclude-node-draining"), "{diagnosis:#}");
    env.finish_evicting("app").await;
    env.finish_removal("m").await;
}

#[tokio::test]
async fn a_kubeconfig_secret_that_is_missing_or_not_labeled_is_fixed() {
    let env = TestEnv::new().await;
    let kubeconfig = env.admin_kubeconfig().to_string();
    env.create(SECRET, "unlabeled-kubeconfig", json!({"stringData": {"value": kubeconfig}})).await;
    env.file("missing-new.kubeconfig", &kubeconfig);
    for (name, cause, words) in [
        ("missing", "Cluster ObjectDoesNotExist", "create secret"),
        ("unlabeled", "Cluster SecretRefused", "label secret"),
    ] {
        env.create(CLUSTER, name, json!({"spec": {"paused": false}})).await;
        env.until_root_cause(name, cause).await;
        env.follow_first_suggestion(name, words);
        env.until_root_cause(name, "none").await;
    }
}

#[tokio::test]
async fn a_dead_node_is_replaced_and_a_cordoned_one_is_uncordoned() {
    let env = TestEnv::new().await;
    symlink(tools().machinist(), env.dir.join("machinist")).unwrap();
    let machine = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
    let node = format!("node/{}", node_of(&machine));

    env.patch(NODE, node_of(&machine), json!({"spec": {"unschedulable": true}})).await;
    env.until_root_cause("md/g", "Machine Cordoned").await;
    let tree = run_command(&mut env.status(&["--problems"])).unwrap();
    assert!(tree.contains("! Running (cordoned)"), "{tree}");
    assert_eq!(env.follow_first_suggestion(&node, "uncordon")["cordoned"], true);
    env.until_root_cause("md/g", "none").await;

    env.set_readiness(node_of(&machine), "Unknown").await;
    env.until_root_cause("md/g", "Machine NodeHealthyUnknown").await;
    env.run_suggested_command(&node, "describe node");
    env.follow_first_suggestion("md/g", "machinist replace");
    env.until_gone(MACHINE, machine.name()).await;
    env.until_root_cause("cluster/main", "none").await;
}

#[tokio::test]
async fn a_dead_machine_in_no_group_is_unpaused_and_deleted_and_its_drain_is_skipped_last() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.annotate(MACHINE, "m", PAUSED, Some("")).await;
    env.follow_first_suggestion("m", PAUSED);
    env.set_readiness(&node, "Unknown").await;
    env.until_root_cause("m", "Machine NodeHealthyUnknown").await;
    env.follow_first_suggestion("m", "delete machines");

    env.until_deletion_waits("m", DRAINING, "PodDisruptionBudget").await;
    let diagnosis = env.diagnosis("m");
    assert_eq!(diagnosis["deletionCause"], "User");
    assert!(
        items(&diagnosis["remedies"]).last().unwrap()["command"].text().contains("exclude-node-draining")
    );
    env.run_command_from(&diagnosis, "exclude-node-draining");
    env.finish_removal("m").await;
}

#[tokio::test]
async fn a_missing_provider_is_the_root_cause_and_not_the_secret_that_it_would_make() {
    let env = TestEnv::new().await;
    let absent = |kind: &str| json!({"apiGroup": "absent.example", "kind": kind, "name": "x"});
    let bootstrap =
        |reference: Value| json!({"spec": {"bootstrap": {"configRef": reference, "dataSecretName": null}}});
    for (cluster, field) in [("no-plane", "controlPlaneRef"), ("no-network", "infrastructureRef")] {
        env.create(CLUSTER, cluster, json!({"spec": {field: absent("Absent")}})).await;
    }
    for name in ["waits", "no-server"] {
        env.create(RECIPE, name, json!({})).await;
    }
    for name in ["waits", "no-config"] {
        env.create(SERVER, name, json!({})).await;
    }
    env.machine("waits", SERVER, merged(in_cluster("no-plane"), bootstrap(RECIPE.reference("waits")))).await;
    env.machine("no-config", SERVER, bootstrap(absent("Absent"))).await;
    let no_server = json!({"spec": {"infrastructureRef": absent("Absent")}});
    env.machine("no-server", SERVER, merged(no_server, bootstrap(RECIPE.reference("no-server")))).await;
    let template = in_template(json!({"spec": {"infrastructureRef": absent("AbsentTemplate")}}));
    env.group(MACHINE_DEPLOYMENT, 1, template).await;

    for (name, cause) in [
        ("no-plane", "Cluster ObjectDoesNotExist"),
        ("no-network", "Cluster ObjectDoesNotExist"),
        ("waits", "Cluster ObjectDoesNotExist"),
        ("no-config", "Machine ObjectDoesNotExist"),
        ("no-server", "Machine ObjectDoesNotExist"),
        ("md/g", "MachineDeployment TemplateUnusable"),
    ] {
        env.until_root_cause(name, cause).await;
        let diagnosis = env.follow_first_suggestion(name, "api-resources");
        assert!(diagnosis["rootCause"]["message"].text().contains("no CRD defines Absent"), "{diagnosis:#}");
    }
    let tree = run_command(&mut env.status(&[])).unwrap();
    assert!(!tree.contains("Secret"), "{tree}");
}

#[tokio::test]
async fn suggested_commands_end_the_holds_on_a_group() {
    let (env, no_creation) = (TestEnv::new().await, "cluster.x-k8s.io/disable-machine-create");
    env.group(MACHINE_DEPLOYMENT, 1, json!({"metadata": {"annotations": {no_creation: "true", PAUSED: ""}}}))
        .await;
    for (cause, words) in [("Paused", PAUSED), ("CreationDisabled", no_creation)] {
        env.until_root_cause("md/g", &format!("MachineDeployment {cause}")).await;
        env.follow_first_suggestion("md/g", words);
    }
    env.until_settled(MACHINE_DEPLOYMENT, 1).await;

    env.patch(MACHINE_DEPLOYMENT, "g", merged(at_version("v1.34.0"), json!({"spec": {"paused": true}})))
        .await;
    env.until_root_cause("md/g", "MachineDeployment RollingOut").await;
    env.follow_first_suggestion("md/g", "paused");
    let machine = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);

    let mut finalizers = items(&machine["metadata"]["finalizers"]).to_vec();
    finalizers.push(json!("example.com/left-over"));
    env.patch(MACHINE, machine.name(), json!({"metadata": {"finalizers": finalizers}})).await;
    // Admission refuses to delete a protected group, so the protection is added while a pause holds the deletion.
    env.annotate(MACHINE_DEPLOYMENT, "g", PAUSED, Some("")).await;
    env.delete(MACHINE_DEPLOYMENT, "g").await;
    env.annotate(MACHINE_DEPLOYMENT, "g", PROTECT, Some("true")).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", PAUSED, None).await;
    env.until_root_cause("md/g", "MachineDeployment DeletionWithheld").await;
    env.follow_first_suggestion("md/g", "protect-");
    env.until_root_cause("md/g", "Machine WaitingForFinalizers").await;
    env.follow_first_suggestion("md/g", "left-over");
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
}

#[tokio::test]
async fn suggested_commands_end_the_holds_on_a_cluster() {
    let env = TestEnv::new().await;
    symlink(tools().machinist(), env.dir.join("machinist")).unwrap();
    env.server("worker", &env.provider_id("worker")).await;
    env.machine("worker", SERVER, merged(in_cluster("c"), annotated(PRE_TERMINATE_HOOK))).await;
    env.until_condition(MACHINE, "worker", "InfrastructureReady", "False/WaitingForCluster", "").await;
    env.follow_first_suggestion("worker", "get clusters");

    env.remote_cluster("c", &env.kubeconfig_of("nobody")).await;
    env.until_root_cause("cluster/c", "Cluster ProbeFailed").await;
    let diagnosis = env.follow_first_suggestion("cluster/c", "describe clusters");
    assert!(diagnosis["remedies"][0]["purpose"].text().contains("workload-role.yaml"), "{diagnosis:#}");
    env.set_kubeconfig("c", &env.admin_kubeconfig()).await;
    env.node("worker", &env.provider_id("worker")).await;
    env.until_available("worker").await;
    env.running_machine("plane", merged(in_cluster("c"), labelled("cluster.x-k8s.io/control-plane", "")))
        .await;

    // Admission refuses to delete a protected Cluster, so the protection is added while a pause holds the deletion.
    env.annotate(CLUSTER, "c", PAUSED, Some("")).await;
    env.delete(CLUSTER, "c").await;
    env.annotate(CLUSTER, "c", PROTECT, Some("true")).await;
    for (cause, words) in [("Paused", "paused-"), ("DeletionWithheld", "protect-")] {
        env.until_root_cause("cluster/c", &format!("Cluster {cause}")).await;
        env.follow_first_suggestion("cluster/c", words);
    }
    env.until_root_cause("cluster/c", "Machine WaitingForPreTerminateHook").await;
    env.delete(MACHINE, "plane").await;
    env.until_deletion_waits("plane", "True/WaitingForWorkersDeletion", "").await;
    env.follow_first_suggestion("plane", "machinist status cluster/c");
    env.follow_first_suggestion("cluster/c", PRE_TERMINATE_HOOK);
    for name in ["worker", "plane"] {
        env.finish_removal(name).await;
    }
    env.until_gone(CLUSTER, "c").await;
}

#[tokio::test]
async fn in_a_mass_failure_the_advice_is_to_check_the_network_and_not_to_replace() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (3, 0), json!({})).await;
    env.health_check("check", not_ready_for(300)).await;
    for name in &machines {
        env.set_node_ready(name, "Unknown").await;
    }
    for name in ["ms/g", &machines[0]] {
        env.until_root_cause(name, "Cluster MassFailure").await;
        let diagnosis = env.follow_first_suggestion(name, "get nodes");
        assert_eq!(items(&diagnosis["remedies"]).len(), 1, "{diagnosis:#}");
    }
}

#[tokio::test]
async fn a_working_machine_that_lost_its_object_is_not_simply_deleted_and_its_group_is_unpaused_first() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await;
    env.annotate(MACHINE_SET, "g", PAUSED, Some("")).await;
    env.delete(SERVER, &machines[0]).await;
    env.until_root_cause(&machines[0], "Machine ObjectDeleted").await;
    let diagnosis = env.follow_first_suggestion(&machines[0], "get server");
    let commands: Vec<_> = items(&diagnosis["remedies"]).iter().map(|it| it["command"].text()).collect();
    assert!(
        matches!(commands[1..], [unpause, replace] if unpause.contains(PAUSED) && replace.starts_with("machinist replace")),
        "{commands:?}"
    );
}
