//! How many Machines there are, and which of them go.

use crate::env::*;

#[tokio::test]
async fn kubectl_scales_either_kind_and_a_group_at_rest_writes_nothing() {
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
        // Its first pass is queued behind those of all that was there before.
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
async fn the_marked_go_first_then_the_unhealthy_then_by_age_and_a_mark_alone_costs_nothing() {
    let env = TestEnv::new().await;
    let oldest =
        env.running_group(MACHINE_SET, 1, json!({"spec": {"deletion": {"order": "Newest"}}})).await.remove(0);
    until_after(created(&oldest) + std::time::Duration::from_secs(1)).await;
    env.patch(MACHINE_SET, "g", replicas(4)).await;
    let mut young = env.until_settled(MACHINE_SET, 4).await;
    young.retain(|machine| machine.name() != oldest.name());
    let [_, sick, marked] = &young[..] else { panic!() };
    env.set_readiness(node_of(sick), "False").await;
    env.until_condition(MACHINE, sick.name(), "NodeHealthy", "False/NodeNotHealthy", "").await;
    env.annotate(MACHINE, marked.name(), DELETE_MACHINE, Some("")).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert!(env.is_intact(MACHINE, marked.name()).await);

    for (left, victim) in [(3, marked), (2, sick), (1, &young[0])] {
        env.patch(MACHINE_SET, "g", replicas(left)).await;
        assert!(!names(&env.until_count(MACHINE, left).await).contains(&victim.name().to_owned()));
        assert_eq!(env.find(NODE, node_of(victim)).await, None);
    }
}

#[tokio::test]
async fn a_machine_that_is_being_replaced_does_not_pay_for_a_marked_one_but_an_earlier_victim_does() {
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        let env = TestEnv::new().await;
        let machines = env.running_group(kind, 4, in_template(annotated(PRE_TERMINATE_HOOK))).await;
        let [victim, replaced, _, marked] = &names(&machines)[..] else { panic!() };
        let history = History::begin(&env).await;
        env.patch(kind, "g", replicas(3)).await;
        env.until(MACHINE, victim, Object::is_deleting).await;
        env.delete(MACHINE, replaced).await;
        env.annotate(MACHINE, marked, DELETE_MACHINE, Some("")).await;
        env.after_next_group_reconcile(kind).await;
        assert!(env.is_intact(MACHINE, marked).await);

        env.patch(kind, "g", replicas(2)).await;
        for name in [marked, replaced, victim] {
            env.until(MACHINE, name, Object::is_deleting).await;
            env.annotate(MACHINE, name, PRE_TERMINATE_HOOK, None).await;
        }
        env.until_settled(kind, 2).await;
        let record = history.so_far(&env).await;
        assert_eq!(
            (record.created, record.most, record.deleted()),
            (1, 4, vec![&**victim, replaced, marked])
        );
    }
}

#[tokio::test]
async fn a_marked_machine_pays_in_mid_rollout_whichever_set_has_it() {
    for (is_in_old_set, is_paused) in [(true, false), (true, true), (false, false), (false, true)] {
        let env = TestEnv::new().await;
        env.running_group(MACHINE_DEPLOYMENT, 4, json!({})).await;
        // Two new ones come up, and then the second old one cannot go.
        let old = env.list(MACHINE).await;
        env.annotate(MACHINE, old[1].name(), PRE_TERMINATE_HOOK, Some("")).await;
        env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
        env.until(MACHINE, old[1].name(), Object::is_deleting).await;
        env.change_group(MACHINE_DEPLOYMENT, json!({"spec": {"paused": is_paused}})).await;
        let mut new = env.list(MACHINE).await;
        new.retain(|machine| machine["spec"]["version"] == "v1.35.0");
        assert_eq!(new.len(), 2);

        let (history, marked) = (History::begin(&env).await, if is_in_old_set { &old[3] } else { &new[1] });
        env.annotate(MACHINE, marked.name(), DELETE_MACHINE, Some("")).await;
        env.patch(MACHINE_DEPLOYMENT, "g", replicas(3)).await;
        env.until_gone(MACHINE, marked.name()).await;
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        let (record, mut expected) = (history.so_far(&env).await, [old[1].name(), marked.name()]);
        expected.sort_unstable();
        assert_eq!((record.created, record.deleted()), (0, expected.into()));
    }
}

#[tokio::test]
async fn removing_replicas_keeps_the_size_within_the_autoscalers_bounds() {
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
async fn hung_machines_that_never_joined_swallow_no_scale_up_until_there_are_too_many() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 10, in_template(annotated(PRE_TERMINATE_HOOK))).await;
    let hung = env.until_count(MACHINE, 10).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(0)).await;
    env.until_all(MACHINE, |machines| machines.iter().all(Object::is_deleting)).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let machines = promptly(env.until_count(MACHINE, 11)).await;

    env.delete(MACHINE, machines.iter().find(|machine| !machine.is_deleting()).unwrap().name()).await;
    env.until_blocked(MACHINE_DEPLOYMENT, "TooManyStragglers", "more than 10 Machines that never joined")
        .await;
    assert_eq!(env.list(MACHINE).await.len(), 11);
    env.annotate(MACHINE, hung[0].name(), PRE_TERMINATE_HOOK, None).await;
    env.until_all(MACHINE, |machines| machines.len() == 11 && !machines.iter().all(Object::is_deleting))
        .await;
}
