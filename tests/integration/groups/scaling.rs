//! How many Machines there are, and which of them go.

use crate::world::*;

#[tokio::test]
async fn kubectl_scales_either_kind_and_a_group_at_rest_writes_nothing() {
    for kind in [SET, DEPLOYMENT] {
        let mut world = World::new().await;
        world.running_group(kind, 1, json!({})).await;
        let target = format!("{}.{}/g", kind.plural, kind.group);
        world.kubectl.run(&["scale", &target, "--replicas=2", "-n", &world.namespace], "").await.unwrap();
        world.until_settled(kind, 2).await;
        let scale = world.api(kind).get_scale("g").await.unwrap().status.unwrap();
        assert_eq!(
            (scale.replicas, &*scale.selector.unwrap()),
            (2, "cluster.x-k8s.io/cluster-name=main,pool=g")
        );

        world.until(kind, "g", |group| group.says("MachinesReady") == "True/Ready").await;
        world.until_all(SET, |sets| sets[0].says("MachinesReady") == "True/Ready").await;
        world.stop();
        let start = now();
        world.start();
        // Its first pass is queued behind those of all that was there before.
        world.another_group(kind, "witness", replicas(0)).await;
        world
            .until(kind, "witness", |it| it["status"]["observedGeneration"] == it["metadata"]["generation"])
            .await;
        world.stop();
        let mut writes = world.changes_since(start).await;
        writes.retain(|write| !write.contains(" witness"));
        assert_eq!(writes, [""; 0]);
    }
}

#[tokio::test]
async fn the_marked_go_first_then_the_unhealthy_then_by_age_and_a_mark_alone_costs_nothing() {
    let world = World::new().await;
    let oldest =
        world.running_group(SET, 1, json!({"spec": {"deletion": {"order": "Newest"}}})).await.remove(0);
    until_after(created(&oldest) + std::time::Duration::from_secs(1)).await;
    world.patch(SET, "g", replicas(4)).await;
    let mut young = world.until_settled(SET, 4).await;
    young.retain(|machine| machine.name() != oldest.name());
    let [_, sick, marked] = &young[..] else { panic!() };
    world.set_readiness(node_of(sick), "False").await;
    world.until_it_says(MACHINE, sick.name(), "NodeHealthy", "False/NodeNotHealthy", "").await;
    world.annotate(MACHINE, marked.name(), MARK, Some("")).await;
    world.after_another_group_pass(SET).await;
    assert!(world.is_intact(MACHINE, marked.name()).await);

    for (left, victim) in [(3, marked), (2, sick), (1, &young[0])] {
        world.patch(SET, "g", replicas(left)).await;
        assert!(!names(&world.until_count(MACHINE, left).await).contains(&victim.name().to_owned()));
        assert_eq!(world.find(NODE, node_of(victim)).await, None);
    }
}

#[tokio::test]
async fn a_machine_that_is_being_replaced_does_not_pay_for_a_marked_one_but_an_earlier_victim_does() {
    for kind in [SET, DEPLOYMENT] {
        let world = World::new().await;
        let machines = world.running_group(kind, 4, in_template(annotated(PRE_TERMINATE_HOOK))).await;
        let [victim, replaced, _, marked] = &names(&machines)[..] else { panic!() };
        let history = History::begin(&world).await;
        world.patch(kind, "g", replicas(3)).await;
        world.until(MACHINE, victim, Object::is_deleting).await;
        world.delete(MACHINE, replaced).await;
        world.annotate(MACHINE, marked, MARK, Some("")).await;
        world.after_another_group_pass(kind).await;
        assert!(world.is_intact(MACHINE, marked).await);

        world.patch(kind, "g", replicas(2)).await;
        for name in [marked, replaced, victim] {
            world.until(MACHINE, name, Object::is_deleting).await;
            world.annotate(MACHINE, name, PRE_TERMINATE_HOOK, None).await;
        }
        world.until_settled(kind, 2).await;
        let record = history.so_far(&world).await;
        assert_eq!(
            (record.created, record.most, record.deleted()),
            (1, 4, vec![&**victim, replaced, marked])
        );
    }
}

#[tokio::test]
async fn a_marked_machine_pays_in_mid_rollout_whichever_set_has_it() {
    for (is_in_old_set, is_paused) in [(true, false), (true, true), (false, false), (false, true)] {
        let world = World::new().await;
        world.running_group(DEPLOYMENT, 4, json!({})).await;
        // Two new ones come up, and then the second old one cannot go.
        let old = world.list(MACHINE).await;
        world.annotate(MACHINE, old[1].name(), PRE_TERMINATE_HOOK, Some("")).await;
        world.patch(DEPLOYMENT, "g", at_version("v1.35.0")).await;
        world.until(MACHINE, old[1].name(), Object::is_deleting).await;
        world.change_group(DEPLOYMENT, json!({"spec": {"paused": is_paused}})).await;
        let mut new = world.list(MACHINE).await;
        new.retain(|machine| machine["spec"]["version"] == "v1.35.0");
        assert_eq!(new.len(), 2);

        let (history, marked) = (History::begin(&world).await, if is_in_old_set { &old[3] } else { &new[1] });
        world.annotate(MACHINE, marked.name(), MARK, Some("")).await;
        world.patch(DEPLOYMENT, "g", replicas(3)).await;
        world.until_gone(MACHINE, marked.name()).await;
        world.after_another_group_pass(DEPLOYMENT).await;
        let (record, mut expected) = (history.so_far(&world).await, [old[1].name(), marked.name()]);
        expected.sort_unstable();
        assert_eq!((record.created, record.deleted()), (0, expected.into()));
    }
}

#[tokio::test]
async fn removing_replicas_keeps_the_size_within_the_autoscalers_bounds() {
    for kind in [SET, DEPLOYMENT] {
        let world = World::new().await;
        let unset = async |patch| {
            world.patch(kind, "g", patch).await;
            world.patch(kind, "g", json!({"spec": {"replicas": null}})).await;
            world.until(kind, "g", |group| group["spec"]["replicas"].is_number()).await["spec"]["replicas"]
                .take()
        };
        world.server_group(kind, 10, json!({})).await;
        world.until_count(MACHINE, 10).await;
        let history = History::begin(&world).await;
        assert_eq!(unset(json!({})).await, 10);
        world.after_another_group_pass(kind).await;
        assert_eq!(history.so_far(&world).await.deleted(), [""; 0]);

        assert_eq!(unset(autoscaled(0, 8)).await, 8);
        world.until_count(MACHINE, 8).await;
        world.patch(kind, "g", replicas(0)).await;
        world.until_count(MACHINE, 0).await;
        assert_eq!(unset(json!({"metadata": {"annotations": null}})).await, 0);
    }
}

#[tokio::test]
async fn hung_machines_that_never_joined_swallow_no_scale_up_until_there_are_too_many() {
    let world = World::new().await;
    world.server_group(DEPLOYMENT, 10, in_template(annotated(PRE_TERMINATE_HOOK))).await;
    let hung = world.until_count(MACHINE, 10).await;
    world.patch(DEPLOYMENT, "g", replicas(0)).await;
    world.until_all(MACHINE, |machines| machines.iter().all(Object::is_deleting)).await;
    world.patch(DEPLOYMENT, "g", replicas(1)).await;
    let machines = at_once(world.until_count(MACHINE, 11)).await;

    world.delete(MACHINE, machines.iter().find(|machine| !machine.is_deleting()).unwrap().name()).await;
    world.until_blocked(DEPLOYMENT, "TooManyStragglers", "more than 10 Machines that never joined").await;
    assert_eq!(world.list(MACHINE).await.len(), 11);
    world.annotate(MACHINE, hung[0].name(), PRE_TERMINATE_HOOK, None).await;
    world
        .until_all(MACHINE, |machines| machines.len() == 11 && !machines.iter().all(Object::is_deleting))
        .await;
}
