//! The status that a group reports when it cannot reach its desired state.

use crate::env::*;

#[tokio::test]
async fn invalid_spec_is_reported_and_creates_nothing() {
    let env = TestEnv::new().await;
    env.local_template("good", json!({})).await;
    let selecting = |selector| json!({"spec": {"selector": selector}});
    let cases = [
        (
            selecting(json!({"matchLabels": {"pool": "other"}})),
            "does not match spec.template.metadata.labels",
        ),
        (selecting(json!({"matchExpressions": [{"key": "a", "operator": "Near"}]})), "the operator \"Near\""),
        (
            selecting(json!({"matchExpressions": [{"key": "a,b", "operator": "DoesNotExist"}]})),
            "cannot be part of a label",
        ),
        (in_template(in_cluster("other")), "must be the same as spec.clusterName"),
        (made_from(LOCAL_MACHINE, "good"), "is not a template"),
        (json!({"spec": {"machineNaming": {"template": "always-the-same"}}}), "must contain {{ .random }}"),
    ];
    for (index, (invalid, text)) in cases.into_iter().enumerate() {
        for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
            let name = format!("{}-{index}", kind.plural);
            env.another_group(kind, &name, merged(replicas(2), invalid.clone())).await;
            let group = env.until_condition(kind, &name, "Blocked", "True/InvalidSpec", text).await;
            assert!(group.message("ScalingUp").contains(text));
        }
    }
    assert!(env.until_event("machinesets-0", "InvalidSpec").await.starts_with("Warning: spec.selector"));
    assert_eq!(env.get(MACHINE_DEPLOYMENT, "machinedeployments-0").await["status"]["phase"], "Failed");
    assert_eq!((env.list(MACHINE).await.len(), env.list(MACHINE_SET).await.len()), (0, 6));
}

#[tokio::test]
async fn million_replicas_are_rejected_by_the_schema_or_by_the_controller() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 1, json!({})).await;
    env.until_count(MACHINE, 1).await;
    let outcome = env.try_patch(MACHINE_DEPLOYMENT, "g", replicas(1_000_000)).await;
    if tools().upstream_crds().is_some() {
        env.until_blocked(MACHINE_DEPLOYMENT, "InvalidSpec", "must be from 0 to 5000").await;
    } else {
        assert!(outcome.unwrap_err().to_string().contains("must be from 0 to 5000"));
    }
    assert_eq!(env.list(MACHINE_SET).await[0]["spec"]["replicas"], 1);
}

#[tokio::test]
async fn blocked_drain_is_shown_by_kubectl_describe_on_the_machine_and_its_owners() {
    let env = TestEnv::new().await;
    let machine = env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await.remove(0);
    let set = env.list(MACHINE_SET).await.remove(0);
    env.pod("db", node_of(&machine), json!({})).await;
    env.pdb("quorum", "db", 1).await;
    env.annotate(MACHINE, machine.name(), DELETE_MACHINE, Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let blocked = env.until_deletion_waits(machine.name(), DRAINING, "quorum").await;
    let since = format!("since {}", blocked.condition("DeletionWaiting")["lastTransitionTime"].text());

    for (kind, name) in [(MACHINE_SET, set.name()), (MACHINE_DEPLOYMENT, "g")] {
        promptly(env.until_condition(kind, name, "ScalingDown", "True/ScalingDown", "quorum")).await;
    }
    let kubectl = async |verb, kind: Kind, name| {
        let target = format!("{}.{}/{name}", kind.plural, kind.group);
        env.kubectl.run(&[verb, &target, "-n", &env.namespace], "").await.unwrap()
    };
    for (kind, name) in [(MACHINE, machine.name()), (MACHINE_SET, set.name()), (MACHINE_DEPLOYMENT, "g")] {
        let shown = kubectl("describe", kind, name).await;
        for text in [machine.name(), "DrainingNode", &since, &format!("{}/db", env.namespace), "quorum"] {
            assert!(shown.contains(text), "{text:?} is not in {shown}");
        }
    }
    let table = kubectl("get", MACHINE_DEPLOYMENT, "g").await;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(9).collect();
    assert_eq!(row, ["g", "main", "True", "1", "2", "1", "1", "2", "ScalingDown"]);
    env.delete(PDB, "quorum").await;
    env.until_settled(MACHINE_DEPLOYMENT, 1).await;
}

#[tokio::test]
async fn machine_deployment_waits_for_its_cluster_to_exist() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 1, merged(in_cluster("late"), in_template(in_cluster("late"))))
        .await;
    env.until_blocked(MACHINE_DEPLOYMENT, "WaitingForCluster", "Cluster late does not exist").await;
    assert_eq!(env.list(MACHINE).await, [Value::Null; 0]);
    env.create(CLUSTER, "late", json!({"spec": {"paused": false}})).await;
    promptly(env.until_count(MACHINE, 1)).await;
}

#[tokio::test]
async fn status_of_a_new_template_counts_no_old_machine_as_up_to_date() {
    let env = TestEnv::new().await;
    let machines = env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
    // A paused Machine keeps its condition `UpToDate`, as any Machine does until it is reconciled.
    for machine in &machines {
        env.annotate(MACHINE, machine.name(), "cluster.x-k8s.io/paused", Some("")).await;
        env.until_condition(MACHINE, machine.name(), "Paused", "True/Paused", "").await;
    }
    let group = env.change_group(MACHINE_DEPLOYMENT, made_from(LOCAL_TEMPLATE, "missing")).await;
    assert_eq!(group["status"]["upToDateReplicas"], 0);
    assert_eq!(group.status_reason("MachinesUpToDate"), "False/NotUpToDate");
    assert_eq!(group.status_reason("RollingOut"), "True/RollingOut");
}
