//! What each policy removes, and what it leaves and says.

use k8s_openapi::jiff::SignedDuration;
use machinist_actuator::Removal;

use crate::world::*;

/// Three instances that never join, over a minimum of one.
async fn three_dead(world: &World, kind: Kind) -> Vec<String> {
    world.group(kind, 3, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    let is_up = |machine: &Value| machine["status"]["phase"] == "Provisioned";
    names(&world.until_all(MACHINE, |machines| machines.len() == 3 && machines.iter().all(is_up)).await)
}

#[tokio::test]
async fn ignore_only_reports_and_trim_takes_the_oldest_down_to_the_minimum() {
    let world = World::new().await;
    world.group(DEPLOYMENT, 2, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    let oldest = world.until_count(MACHINE, 2).await;
    until_after(oldest.iter().map(created).max().unwrap() + SignedDuration::from_secs(1)).await;
    // Its name comes first, so only its age can spare it.
    let newest = json!({"spec": {"replicas": 3, "machineNaming": {"template": "a-{{ .random }}"}}});
    world.patch(DEPLOYMENT, "g", newest).await;
    let (dead, history) = (names(&world.until_count(MACHINE, 3).await), History::begin(&world).await);

    world.until_overdue(DEPLOYMENT, &dead).await;
    assert!(world.until_event("g", "Ignored").await.starts_with("Warning: no Node within 1s"));
    assert_eq!(world.after_another_group_pass(DEPLOYMENT).await["spec"]["replicas"], 3);
    assert!(history.so_far(&world).await.deleted().is_empty());

    world.annotate(DEPLOYMENT, "g", POLICY, None).await;
    assert_eq!(world.replicas_without(DEPLOYMENT, &names(&oldest)).await, 1);
    let group = world.until_reported(DEPLOYMENT, "AtMinimumSize", &format!("1s: {}. ", dead[0])).await;
    for words in ["minimum size of 1", POLICY, "Replace or Force", "waiting for a Node with spec.providerID"]
    {
        assert!(
            group.message(UNREGISTERED).contains(words),
            "{words:?} is not in {}",
            group.message(UNREGISTERED)
        );
    }
    assert!(world.until_event("g", "ReplicasLowered").await.contains("from 3 to 1"));
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted().len(), world.instance_count()), (0, 2, 1));
}

#[tokio::test]
async fn replace_trims_and_then_swaps_the_rest() {
    let world = World::new().await;
    let dead = three_dead(&world, SET).await;
    world.until_overdue(SET, &dead).await;
    let history = History::begin(&world).await;
    world.patch(SET, "g", merged(rules(" replace ", "1s"), made_from(LOCAL_TEMPLATE, "good"))).await;

    world.until_event("g", "UnregisteredDeleted").await;
    // However busy the computer is, the fresh one must have time to join.
    world.annotate(SET, "g", TIMEOUT, None).await;
    assert_eq!(world.replicas_without(SET, &dead).await, 1);
    world.until_settled(SET, 1).await;
    assert_eq!((history.so_far(&world).await.created, world.instance_count()), (1, 1));
    world.until(SET, "g", |group| group.condition(UNREGISTERED).is_null()).await;
}

#[tokio::test]
async fn force_removes_them_all_with_the_actuators_forced_deletion() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let (dead, history) = (three_dead(&world, DEPLOYMENT).await, History::begin(&world).await);
    world.give_up_on(DEPLOYMENT, &dead, "FORCE").await;
    for name in &dead {
        world.until_held(name, REMOVING, "").await;
    }
    cloud.terminate();
    assert_eq!(world.replicas_without(DEPLOYMENT, &dead).await, 0);
    let removals = cloud.account().removals.clone();
    assert!(removals.len() >= 3 && removals.iter().all(|it| *it == Removal::Forced), "{removals:?}");
    assert_eq!(history.so_far(&world).await.created, 0);
}

#[tokio::test]
async fn without_headroom_trim_reports_and_replace_swaps_and_the_count_stays() {
    for (bounds, words) in [(autoscaled(3, 5), "minimum size of 3"), (json!({}), "has no minimum size")] {
        let world = World::new().await;
        let (_, dead) = world.mixed_group(DEPLOYMENT, (2, 1), bounds).await;
        let (history, before) = (History::begin(&world).await, world.get(DEPLOYMENT, "g").await);
        world.give_up_on(DEPLOYMENT, &dead, "Trim").await;
        world.until_reported(DEPLOYMENT, "AtMinimumSize", words).await;
        assert!(world.is_intact(MACHINE, &dead[0]).await);

        world.annotate(DEPLOYMENT, "g", POLICY, Some("Replace")).await;
        world.until_event("g", "UnregisteredDeleted").await;
        world.annotate(DEPLOYMENT, "g", TIMEOUT, None).await;
        world.until_gone(MACHINE, &dead[0]).await;
        world.until_count(MACHINE, 3).await;
        assert_eq!(
            world.get(DEPLOYMENT, "g").await["metadata"]["generation"],
            before["metadata"]["generation"]
        );
        assert_eq!(history.so_far(&world).await.deleted(), dead);
    }
}

#[tokio::test]
async fn no_policy_lowers_the_count_or_costs_a_healthy_machine_in_a_rollout_to_a_bad_template() {
    let world = World::new().await;
    let (healthy, _) = world.mixed_group(DEPLOYMENT, (5, 0), autoscaled(0, 9)).await;
    let generation =
        world.patch(DEPLOYMENT, "g", at_version("v1.35.0")).await["metadata"]["generation"].take();
    let newcomer = async || {
        let is_new = |machine: &Value| !healthy.contains(&machine.name().into()) && !machine.is_deleting();
        let machines = world.until_all(MACHINE, |machines| machines.iter().any(is_new)).await;
        names(machines.iter().filter(|machine| is_new(machine)))
    };
    world.give_up_on(DEPLOYMENT, &newcomer().await, "Trim").await;
    world.until_reported(DEPLOYMENT, "RollingOut", "not lowered during a rollout").await;
    for policy in ["Replace", "Force"] {
        let dead = newcomer().await;
        world.give_up_on(DEPLOYMENT, &dead, policy).await;
        assert_eq!(world.replicas_without(DEPLOYMENT, &dead).await, 5);
    }
    world.until_reported(DEPLOYMENT, "BackingOff", "after round").await;
    assert_eq!(world.get(DEPLOYMENT, "g").await["metadata"]["generation"], generation);
    for name in &healthy {
        assert!(world.is_intact(MACHINE, name).await);
    }
}

#[tokio::test]
async fn the_flags_are_the_defaults_and_some_machines_are_only_ever_reported() {
    let mut world = World::new().await;
    let (_, dead) = world.mixed_group(SET, (0, 4), json!({})).await;
    world.annotate(MACHINE, &dead[0], MARK, Some("")).await;
    world.annotate(MACHINE, &dead[1], "cluster.x-k8s.io/skip-remediation", Some("")).await;
    let control_plane = labelled("cluster.x-k8s.io/control-plane", "");
    world.patch(MACHINE, &dead[2], control_plane.clone()).await;
    world.pending_machine("lone").await;
    world.machine("master", SERVER, control_plane).await;
    let history = History::begin(&world).await;

    world.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=force"]);
    assert_eq!(world.replicas_without(SET, &dead[3..]).await, 3);
    let group =
        world.until_reported(SET, "Exempt", &format!("{}, {}. Control-plane", dead[1], dead[2])).await;
    assert!(group.message(UNREGISTERED).contains(&format!("{}. They have the annotation {MARK}", dead[0])));
    assert!(world.until_event("lone", "NeverJoined").await.contains("in no group"));
    assert!(world.until_event("master", "NeverJoined").await.contains("part of the control plane"));
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted()), (0, vec![&*dead[3]]));
}

#[tokio::test]
async fn a_bad_annotation_is_named_and_stops_removals_in_its_group_alone() {
    let mut world = World::bare().await;
    world.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=Force"]);
    let minimum = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    let faults = [("g", POLICY, "Froce"), ("h", TIMEOUT, "20"), ("i", TIMEOUT, "0s"), ("j", minimum, "-1")];
    world.server_group(SET, 1, rules("Froce", "1s")).await;
    let servers = merged(made_from(SERVER_TEMPLATE, "small"), replicas(1));
    for (name, key, value) in &faults[1..] {
        let fault = json!({"metadata": {"annotations": {*key: value}}});
        world.another_group(SET, name, merged(servers.clone(), fault)).await;
    }
    let machines = names(&world.until_count(MACHINE, 4).await);
    world.another_group(SET, "well", servers).await;

    world.until(SET, "well", |group| group["spec"]["replicas"] == 0).await;
    for ((name, key, value), machine) in faults.into_iter().zip(machines) {
        let event = world.until_event(name, "InvalidAnnotation").await;
        assert!(event.starts_with("Warning") && event.contains(&format!("{key} is {value:?}")), "{event}");
        assert!(world.is_intact(MACHINE, &machine).await);
    }
}

#[tokio::test]
async fn a_set_that_is_orphaned_keeps_the_rules_of_its_machine_deployment() {
    let mut world = World::bare().await;
    world.start_with(&["--unregistered-timeout=1s", "--unregistered-policy=Force"]);
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 1), rules("Ignore", "2s")).await;
    world.api(DEPLOYMENT).delete("g", &kube::api::DeleteParams::orphan()).await.unwrap();
    let set = world.list(SET).await.remove(0);
    world.until_it_says(SET, set.name(), UNREGISTERED, "True/Ignored", &format!("2s: {}", dead[0])).await;
}
