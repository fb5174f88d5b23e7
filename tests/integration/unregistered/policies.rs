//! Which Machines each policy removes, and what it reports about the Machines that it keeps.

use k8s_openapi::jiff::SignedDuration;
use machinist_actuator::Removal;

use crate::env::*;

/// Creates three Machines that never join, in a group with a minimum size of one.
async fn three_unregistered(env: &TestEnv, kind: Kind) -> Vec<String> {
    env.group(kind, 3, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    let is_up = |machine: &Value| machine["status"]["phase"] == "Provisioned";
    names(&env.until_all(MACHINE, |machines| machines.len() == 3 && machines.iter().all(is_up)).await)
}

#[tokio::test]
async fn ignore_only_reports_and_trim_removes_the_oldest_down_to_the_minimum_size() {
    let env = TestEnv::new().await;
    env.group(MACHINE_DEPLOYMENT, 2, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    let oldest = env.until_count(MACHINE, 2).await;
    until_after(oldest.iter().map(created).max().unwrap() + SignedDuration::from_secs(1)).await;
    // The newest Machine's name sorts first, so the test shows that the order is by age and not by name.
    let newest = json!({"spec": {"replicas": 3, "machineNaming": {"template": "a-{{ .random }}"}}});
    env.patch(MACHINE_DEPLOYMENT, "g", newest).await;
    let (dead, history) = (names(&env.until_count(MACHINE, 3).await), History::begin(&env).await);

    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    assert!(env.until_event("g", "Ignored").await.starts_with("Warning: no Node within 1s"));
    assert_eq!(env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await["spec"]["replicas"], 3);
    assert!(history.so_far(&env).await.deleted().is_empty());

    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, None).await;
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &names(&oldest)).await, 1);
    let group = env.until_reported(MACHINE_DEPLOYMENT, "AtMinimumSize", &format!("1s: {}. ", dead[0])).await;
    for text in [
        "minimum size of 1",
        POLICY_ANNOTATION,
        "Replace or Force",
        "waiting for a Node with spec.providerID",
    ] {
        assert!(
            group.message(UNREGISTERED).contains(text),
            "{text:?} is not in {}",
            group.message(UNREGISTERED)
        );
    }
    assert!(env.until_event("g", "ReplicasLowered").await.contains("from 3 to 1"));
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted().len(), env.instance_count()), (0, 2, 1));
}

#[tokio::test]
async fn replace_trims_and_then_replaces_the_remaining_machines() {
    let env = TestEnv::new().await;
    let dead = three_unregistered(&env, MACHINE_SET).await;
    env.until_overdue(MACHINE_SET, &dead).await;
    let history = History::begin(&env).await;
    env.patch(
        MACHINE_SET,
        "g",
        merged(unregistered_policy(" replace ", "1s"), made_from(LOCAL_TEMPLATE, "good")),
    )
    .await;

    env.until_event("g", "UnregisteredDeleted").await;
    // Restore the default timeout, so that the replacement Machine has time to join even on a busy computer.
    env.annotate(MACHINE_SET, "g", TIMEOUT_ANNOTATION, None).await;
    assert_eq!(env.replicas_without(MACHINE_SET, &dead).await, 1);
    env.until_settled(MACHINE_SET, 1).await;
    assert_eq!((history.so_far(&env).await.created, env.instance_count()), (1, 1));
    env.until(MACHINE_SET, "g", |group| group.condition(UNREGISTERED).is_null()).await;
}

#[tokio::test]
async fn force_removes_all_unregistered_machines_with_the_actuators_forced_deletion() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let (dead, history) = (three_unregistered(&env, MACHINE_DEPLOYMENT).await, History::begin(&env).await);
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "FORCE").await;
    for name in &dead {
        env.until_deletion_waits(name, REMOVING, "").await;
    }
    cloud.terminate();
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead).await, 0);
    let removals = cloud.account().removals.clone();
    assert!(removals.len() >= 3 && removals.iter().all(|it| *it == Removal::Forced), "{removals:?}");
    assert_eq!(history.so_far(&env).await.created, 0);
}

#[tokio::test]
async fn at_the_minimum_size_trim_only_reports_and_replace_keeps_replicas_unchanged() {
    for (bounds, text) in [(autoscaled(3, 5), "minimum size of 3"), (json!({}), "has no minimum size")] {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 1), bounds).await;
        let (history, before) = (History::begin(&env).await, env.get(MACHINE_DEPLOYMENT, "g").await);
        env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Trim").await;
        env.until_reported(MACHINE_DEPLOYMENT, "AtMinimumSize", text).await;
        assert!(env.is_intact(MACHINE, &dead[0]).await);

        env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Replace")).await;
        env.until_event("g", "UnregisteredDeleted").await;
        env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;
        env.until_gone(MACHINE, &dead[0]).await;
        env.until_count(MACHINE, 3).await;
        assert_eq!(
            env.get(MACHINE_DEPLOYMENT, "g").await["metadata"]["generation"],
            before["metadata"]["generation"]
        );
        assert_eq!(history.so_far(&env).await.deleted(), dead);
    }
}

#[tokio::test]
async fn no_policy_lowers_replicas_or_deletes_a_healthy_machine_during_a_rollout_to_a_bad_template() {
    let env = TestEnv::new().await;
    let (healthy, _) = env.mixed_group(MACHINE_DEPLOYMENT, (5, 0), autoscaled(0, 9)).await;
    let generation =
        env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await["metadata"]["generation"].take();
    let new_machines = async || {
        let is_new = |machine: &Value| !healthy.contains(&machine.name().into()) && !machine.is_deleting();
        let machines = env.until_all(MACHINE, |machines| machines.iter().any(is_new)).await;
        names(machines.iter().filter(|machine| is_new(machine)))
    };
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &new_machines().await, "Trim").await;
    env.until_reported(MACHINE_DEPLOYMENT, "RollingOut", "not lowered during a rollout").await;
    for policy in ["Replace", "Force"] {
        let dead = new_machines().await;
        env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, policy).await;
        assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead).await, 5);
    }
    env.until_reported(MACHINE_DEPLOYMENT, "BackingOff", "after round").await;
    assert_eq!(env.get(MACHINE_DEPLOYMENT, "g").await["metadata"]["generation"], generation);
    for name in &healthy {
        assert!(env.is_intact(MACHINE, name).await);
    }
}

#[tokio::test]
async fn flags_set_the_defaults_and_exempt_machines_are_only_reported() {
    let mut env = TestEnv::new().await;
    let (_, dead) = env.mixed_group(MACHINE_SET, (0, 4), json!({})).await;
    env.annotate(MACHINE, &dead[0], DELETE_MACHINE, Some("")).await;
    env.annotate(MACHINE, &dead[1], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    let control_plane = labelled("cluster.x-k8s.io/control-plane", "");
    env.patch(MACHINE, &dead[2], control_plane.clone()).await;
    env.pending_machine("lone").await;
    env.machine("master", SERVER, control_plane).await;
    let history = History::begin(&env).await;

    env.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=force"]);
    assert_eq!(env.replicas_without(MACHINE_SET, &dead[3..]).await, 3);
    let group =
        env.until_reported(MACHINE_SET, "Exempt", &format!("{}, {}. Control-plane", dead[1], dead[2])).await;
    assert!(
        group
            .message(UNREGISTERED)
            .contains(&format!("{}. They have the annotation {DELETE_MACHINE}", dead[0]))
    );
    assert!(env.until_event("lone", "NeverJoined").await.contains("not in a MachineSet"));
    assert!(env.until_event("master", "NeverJoined").await.contains("part of the control plane"));
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted()), (0, vec![&*dead[3]]));
}

#[tokio::test]
async fn invalid_annotation_is_reported_and_stops_removals_only_in_its_own_group() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=Force"]);
    let minimum = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    let invalid_annotations = [
        ("g", POLICY_ANNOTATION, "Froce"),
        ("h", TIMEOUT_ANNOTATION, "20"),
        ("i", TIMEOUT_ANNOTATION, "0s"),
        ("j", minimum, "-1"),
    ];
    env.server_group(MACHINE_SET, 1, unregistered_policy("Froce", "1s")).await;
    let servers = merged(made_from(SERVER_TEMPLATE, "small"), replicas(1));
    for (name, key, value) in &invalid_annotations[1..] {
        let annotation = json!({"metadata": {"annotations": {*key: value}}});
        env.another_group(MACHINE_SET, name, merged(servers.clone(), annotation)).await;
    }
    let machines = names(&env.until_count(MACHINE, 4).await);
    env.another_group(MACHINE_SET, "well", servers).await;

    env.until(MACHINE_SET, "well", |group| group["spec"]["replicas"] == 0).await;
    for ((name, key, value), machine) in invalid_annotations.into_iter().zip(machines) {
        let event = env.until_event(name, "InvalidAnnotation").await;
        assert!(event.starts_with("Warning") && event.contains(&format!("{key} is {value:?}")), "{event}");
        assert!(env.is_intact(MACHINE, &machine).await);
    }
}

#[tokio::test]
async fn orphaned_machine_set_keeps_the_policy_and_timeout_of_its_machine_deployment() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=Force"]);
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), unregistered_policy("Ignore", "2s")).await;
    env.api(MACHINE_DEPLOYMENT).delete("g", &kube::api::DeleteParams::orphan()).await.unwrap();
    let set = env.list(MACHINE_SET).await.remove(0);
    env.until_condition(MACHINE_SET, set.name(), UNREGISTERED, "True/Ignored", &format!("2s: {}", dead[0]))
        .await;
}
