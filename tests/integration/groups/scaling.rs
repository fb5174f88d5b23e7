//! Scaling, and the order in which a scale-down deletes Machines.

use crate::env::*;

#[tokio::test]
async fn kubectl_scale_works_on_both_kinds_and_an_unchanged_group_causes_no_writes() {
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        let mut env = TestEnv::new().await;
        env.running_group(kind, 1, json!({})).await;
        let target = format!("{}.{}/g", kind.plural, kind.group);
        env.kubectl.run(&["scale", &target, "--replicas=2", "-n", &env.namespace], "").await.unwrap();
        env.until_settled(kind, 2).await;
        let scale = env.api(kind).get_scale("g").await.unwrap().status.unwrap();
        assert_eq!(
            (scale.replicas, &*scale.selector.unwrap()),
            (2, "cluster.x-k8s.io/cluster-name=main,pool=g")
        );

        env.until(kind, "g", |group| group.status_reason("MachinesReady") == "True/Ready").await;
        env.until_all(MACHINE_SET, |sets| sets[0].status_reason("MachinesReady") == "True/Ready").await;
        env.stop();
        let start = now();
        env.start();
        // This group's first reconcile is queued behind the reconciles of all the objects that already
        // existed.
        env.another_group(kind, "witness", replicas(0)).await;
        env.until(kind, "witness", |it| it["status"]["observedGeneration"] == it["metadata"]["generation"])
            .await;
        env.stop();
        let mut writes = env.changes_since(start).await;
        writes.retain(|write| !write.contains(" witness"));
        assert_eq!(writes, [""; 0]);
    }
}

#[tokio::test]
async fn scale_down_deletes_annotated_then_unhealthy_then_by_age_and_the_annotation_alone_does_nothing() {
    let env = TestEnv::new().await;
    let oldest =
        env.running_group(MACHINE_SET, 1, json!({"spec": {"deletion": {"order": "Newest"}}})).await.remove(0);
    until_after(created(&oldest) + std::time::Duration::from_secs(1)).await;
    env.patch(MACHINE_SET, "g", replicas(4)).await;
    let mut newer = env.until_settled(MACHINE_SET, 4).await;
    newer.retain(|machine| machine.name() != oldest.name());
    let [_, unhealthy, annotated_machine] = &newer[..] else { panic!() };
    env.set_readiness(node_of(unhealthy), "False").await;
    env.until_condition(MACHINE, unhealthy.name(), "NodeHealthy", "False/NodeNotHealthy", "").await;
    env.annotate(MACHINE, annotated_machine.name(), DELETE_MACHINE, Some("")).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert!(env.is_intact(MACHINE, annotated_machine.name()).await);

    for (remaining, scaled_down) in [(3, annotated_machine), (2, unhealthy), (1, &newer[0])] {
        env.patch(MACHINE_SET, "g", replicas(remaining)).await;
        assert!(!names(&env.until_count(MACHINE, remaining).await).contains(&scaled_down.name().to_owned()));
        assert_eq!(env.find(NODE, node_of(scaled_down)).await, None);
    }
}

#[tokio::test]
async fn scale_down_counts_machines_deleted_by_an_earlier_scale_down_but_not_those_being_replaced() {
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        let env = TestEnv::new().await;
        let machines = env.running_group(kind, 4, in_template(annotated(PRE_TERMINATE_HOOK))).await;
        let [scaled_down, replaced, _, annotated_machine] = &names(&machines)[..] else { panic!() };
        let history = History::begin(&env).await;
        env.patch(kind, "g", replicas(3)).await;
        env.until(MACHINE, scaled_down, Object::is_deleting).await;
        env.delete(MACHINE, replaced).await;
        env.annotate(MACHINE, annotated_machine, DELETE_MACHINE, Some("")).await;
        env.after_next_group_reconcile(kind).await;
        assert!(env.is_intact(MACHINE, annotated_machine).await);

        env.patch(kind, "g", replicas(2)).await;
        for name in [annotated_machine, replaced, scaled_down] {
            env.until(MACHINE, name, Object::is_deleting).await;
            env.annotate(MACHINE, name, PRE_TERMINATE_HOOK, None).await;
        }
        env.until_settled(kind, 2).await;
        let record = history.so_far(&env).await;
        assert_eq!(
            (record.created, record.most, record.deleted()),
            (1, 4, vec![&**scaled_down, replaced, annotated_machine])
        );
    }
}

#[tokio::test]
async fn scale_down_during_a_rollout_deletes_the_annotated_machine_in_either_machine_set() {
    for (is_in_old_set, is_paused) in [(true, false), (true, true), (false, false), (false, true)] {
        let env = TestEnv::new().await;
        env.running_group(MACHINE_DEPLOYMENT, 4, json!({})).await;
        // Two new Machines become available, and then a hook blocks the deletion of the second old Machine.
        let old = env.list(MACHINE).await;
        env.annotate(MACHINE, old[1].name(), PRE_TERMINATE_HOOK, Some("")).await;
        env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
        env.until(MACHINE, old[1].name(), Object::is_deleting).await;
        env.change_group(MACHINE_DEPLOYMENT, json!({"spec": {"paused": is_paused}})).await;
        let mut new = env.list(MACHINE).await;
        new.retain(|machine| machine["spec"]["version"] == "v1.35.0");
        assert_eq!(new.len(), 2);

        let (history, annotated_machine) =
            (History::begin(&env).await, if is_in_old_set { &old[3] } else { &new[1] });
        env.annotate(MACHINE, annotated_machine.name(), DELETE_MACHINE, Some("")).await;
        env.patch(MACHINE_DEPLOYMENT, "g", replicas(3)).await;
        env.until_gone(MACHINE, annotated_machine.name()).await;
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        let (record, mut expected) = (history.so_far(&env).await, [old[1].name(), annotated_machine.name()]);
        expected.sort_unstable();
        assert_eq!((record.created, record.deleted()), (0, expected.into()));
    }
}

#[tokio::test]
async fn unsetting_replicas_keeps_the_current_size_within_the_autoscalers_bounds() {
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        let env = TestEnv::new().await;
        let unset = async |patch| {
            env.patch(kind, "g", patch).await;
            env.patch(kind, "g", json!({"spec": {"replicas": null}})).await;
            env.until(kind, "g", |group| group["spec"]["replicas"].is_number()).await["spec"]["replicas"]
                .take()
        };
        env.server_group(kind, 10, json!({})).await;
        env.until_count(MACHINE, 10).await;
        let history = History::begin(&env).await;
        assert_eq!(unset(json!({})).await, 10);
        env.after_next_group_reconcile(kind).await;
        assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);

        assert_eq!(unset(autoscaled(0, 8)).await, 8);
        env.until_count(MACHINE, 8).await;
        env.patch(kind, "g", replicas(0)).await;
        env.until_count(MACHINE, 0).await;
        assert_eq!(unset(json!({"metadata": {"annotations": null}})).await, 0);
    }
}

#[tokio::test]
async fn stuck_deleting_machines_that_never_joined_do_not_block_a_scale_up_until_there_are_too_many() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 10, in_template(annotated(PRE_TERMINATE_HOOK))).await;
    let stuck = env.until_count(MACHINE, 10).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(0)).await;
    env.until_all(MACHINE, |machines| machines.iter().all(Object::is_deleting)).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let machines = promptly(env.until_count(MACHINE, 11)).await;

    env.delete(MACHINE, machines.iter().find(|machine| !machine.is_deleting()).unwrap().name()).await;
    env.until_blocked(MACHINE_DEPLOYMENT, "TooManyStragglers", "more than 10 Machines that never joined")
        .await;
    assert_eq!(env.list(MACHINE).await.len(), 11);
    env.annotate(MACHINE, stuck[0].name(), PRE_TERMINATE_HOOK, None).await;
    env.until_all(MACHINE, |machines| machines.len() == 11 && !machines.iter().all(Object::is_deleting))
        .await;
}
