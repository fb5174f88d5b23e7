//! Cordon and eviction, under budgets, timeouts and dead kubelets.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_actuator::State;

use crate::world::*;

const HELD: &str = "db is held by PodDisruptionBudget quorum";

async fn evictions(world: &World, start: Timestamp, pod: &str) -> Vec<Timestamp> {
    let writes = world.writes_since(start).await.into_iter();
    writes.filter(|write| write.what == format!("create pods/eviction {pod}")).map(|write| write.at).collect()
}

#[tokio::test]
async fn a_cluster_of_only_workers_is_drained_then_loses_the_instance_then_the_node() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    let draining = world.until_held("m", DRAINING, "app is stopping").await;
    let since = draining.condition("DeletionWaiting")["lastTransitionTime"].text();
    assert!(draining.message("Deleting").starts_with(&format!("since {since}: draining Node {node}")));
    assert!(draining["status"]["deletion"]["nodeDrainStartTime"].is_string());
    assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], true);

    world.finish_evicting("app").await;
    let removing = at_once(world.until_held("m", REMOVING, "")).await;
    assert_eq!(removing.says("NodeDrained"), "True/Completed");
    world.finish_removal("m").await;
    let mut changes = world.changes_since(start).await;
    changes.retain(|what| what != "patch machines/status m");
    let (cordon, delete) = (format!("patch nodes {node}"), format!("delete nodes {node}"));
    assert_eq!(
        changes,
        [&*cordon, "create pods/eviction app", "delete servers m", &delete, "patch machines m"]
    );
}

#[tokio::test]
async fn an_empty_node_costs_six_writes_and_no_pod_watch() {
    let (world, tap) = World::tapped().await;
    world.running_machine("m", json!({})).await;
    world.until_event("m", "SuccessfulSetNodeRef").await;
    let start = now();
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    assert!(tap.has_ever_watched("nodes") && !tap.has_ever_watched("pods"));
    world.finish_removal("m").await;
    world.until_event("m", "Deleted").await;
    let writes: Vec<_> = world.writes_since(start).await.into_iter().map(|write| write.what).collect();
    assert_eq!(writes.len(), 6, "{writes:?}");
}

#[tokio::test]
async fn pods_and_budgets_are_watched_only_while_a_drain_waits() {
    let (world, tap) = World::tapped().await;
    let until_watched = async |count| {
        eventually("the watches", async || {
            let mut watched = tap.watched();
            watched
                .retain(|plural| ["pods", "poddisruptionbudgets", "volumeattachments"].contains(&&**plural));
            if watched.len() == count { Ok(()) } else { Err(format!("{watched:?}")) }
        })
        .await;
    };
    world.blocked_machine("m", json!({})).await;
    until_watched(0).await;
    world.delete(MACHINE, "m").await;
    until_watched(2).await;
    world.remove_pod("db").await;
    world.until_held("m", REMOVING, "").await;
    until_watched(0).await;
}

#[tokio::test]
async fn one_slow_eviction_does_not_hold_up_the_others() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    for pod in ["a", "b", "c"] {
        world.pod(pod, &node, json!({})).await;
    }
    let slow = tap.delay("POST", "/a/eviction");
    world.delete(MACHINE, "m").await;
    let slow = slow.await;
    at_once(async { tokio::join!(world.finish_evicting("b"), world.finish_evicting("c")) }).await;
    assert!(world.is_intact(POD, "a").await);
    drop(slow);
    world.finish_evicting("a").await;
    world.finish_removal("m").await;
}

#[tokio::test]
async fn a_budget_on_a_live_instance_holds_is_named_and_is_followed_as_it_opens() {
    let world = World::new().await;
    world.blocked_machine("m", json!({})).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, HELD).await;
    let held = world.after_another_pass("m").await;
    assert!(held.message("Deleting").ends_with("nodeDrainTimeoutSeconds would limit this"));
    assert!(world.is_intact(POD, "db").await && world.is_intact(SERVER, "m").await);
    assert_eq!(evictions(&world, start, "db").await, [], "a closed budget is not worth asking");

    let elsewhere = world.node("elsewhere", &world.provider_id("elsewhere")).await;
    world.pod("replica", &elsewhere, labelled("app", "db")).await;
    world
        .until(BUDGET, "quorum", |budget| {
            budget["status"]["currentHealthy"] == 2 || budget["status"]["expectedPods"] == 2
        })
        .await;
    at_once(world.finish_evicting("db")).await;
    world.finish_removal("m").await;
    assert!(world.is_intact(POD, "replica").await);
}

#[tokio::test]
async fn a_budget_is_honoured_even_where_it_cannot_be_read() {
    let (world, tap) = World::tapped().await;
    tap.handle(
        |call| if call.is("GET", "/poddisruptionbudgets") { Handling::Forbid } else { Handling::Pass },
    );
    world.blocked_machine("m", json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "The disruption budget quorum needs 1").await;
    world.delete(BUDGET, "quorum").await;
    world.finish_evicting("db").await;
}

#[tokio::test]
async fn a_budget_does_not_hold_an_instance_that_is_gone_or_goes() {
    for goes_in_mid_drain in [false, true] {
        let (world, cloud, _controller) = World::on_a_cloud().await;
        let node = world.running_cloud_machine("m", json!({})).await;
        world.pod("db", &node, json!({})).await;
        world.budget("quorum", "db", 1).await;
        if goes_in_mid_drain {
            world.delete(MACHINE, "m").await;
            world.until_held("m", DRAINING, HELD).await;
            cloud.terminate();
        } else {
            cloud.account().instances.values_mut().for_each(|(_, state)| *state = State::Gone);
            world.delete(MACHINE, "m").await;
        }
        at_once(world.until_gone(MACHINE, "m")).await;
        assert_eq!((world.find(NODE, &node).await, cloud.account().parts.len()), (None, 0));
    }
}

#[tokio::test]
async fn a_timeout_survives_a_restart_and_names_the_pods_given_up_on() {
    let mut world = World::new().await;
    world.blocked_machine("m", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 10}}})).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    let began = world.until_held("m", DRAINING, HELD).await["status"]["deletion"].take();
    until_after(start + SignedDuration::from_secs(5)).await;
    world.start();

    let removing = world.until_held("m", REMOVING, "").await;
    assert_eq!(removing["status"]["deletion"], began);
    let removal = world.writes_since(start).await.into_iter().find(|write| write.what == "delete servers m");
    let took = removal.unwrap().at.duration_since(start).as_secs();
    assert!((10..15).contains(&took), "{took} s");
    assert_eq!(removing.says("NodeDrained"), "False/TimedOut");
    assert!(removing.message("NodeDrained").contains(HELD));
    assert!(world.until_event("m", "DrainTimedOut").await.contains(HELD));
}

#[tokio::test]
async fn a_timeout_or_an_annotation_that_is_added_later_frees_a_stuck_drain() {
    let timeout = json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1}}});
    for remedy in [timeout, annotated("machine.cluster.x-k8s.io/exclude-node-draining")] {
        let world = World::new().await;
        world.blocked_machine("m", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 0}}})).await;
        world.delete(MACHINE, "m").await;
        world.until_held("m", DRAINING, HELD).await;
        world.patch(MACHINE, "m", remedy).await;
        world.finish_removal("m").await;
    }
}

#[tokio::test]
async fn a_step_that_keeps_failing_is_named_and_still_times_out() {
    let (world, tap) = World::tapped().await;
    let node = world.running_machine("m", json!({})).await;
    tap.handle(move |call| if call.is("PATCH", &node) { Handling::Forbid } else { Handling::Pass });
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "cannot update Node").await;
    world.set_timeouts("m", json!({"nodeDrainTimeoutSeconds": 2})).await;
    world.finish_removal("m").await;
}

#[tokio::test]
async fn a_pod_under_two_budgets_backs_off_is_named_and_holds_nothing_else() {
    let world = World::new().await;
    let (node, other) =
        (world.running_machine("m", json!({})).await, world.running_machine("other", json!({})).await);
    for (pod, node) in [("db", &node), ("web", &node), ("far", &other)] {
        world.pod(pod, node, json!({})).await;
    }
    world.budget("first", "db", 0).await;
    world.budget("second", "db", 0).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    world.delete(MACHINE, "other").await;
    let held = world.until_held("m", DRAINING, "more than one PodDisruptionBudget").await;
    assert!(held.message("Deleting").contains("db, under PodDisruptionBudget first and second"));
    world.finish_evicting("web").await;
    world.finish_evicting("far").await;
    world.finish_removal("other").await;

    let attempts =
        world.attempts_until_pause(start, "create pods/eviction db", |pause| pause.as_secs() >= 3).await;
    assert!(attempts <= 7, "{attempts} attempts");
    world.delete(BUDGET, "second").await;
    at_once(world.finish_evicting("db")).await;
}

#[tokio::test]
async fn the_instance_lives_until_a_slow_pod_stops_and_the_nodes_own_pods_are_left() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    let agent = world.daemon_pod(&node, json!({})).await;
    let unmounted = json!({"spec": {"automountServiceAccountToken": false}});
    world.pod("static", &node, merged(annotated("kubernetes.io/config.mirror"), unmounted)).await;
    world.pod("app", &node, json!({})).await;
    world.delete(MACHINE, "m").await;
    let stopping = world.until(POD, "app", Object::is_deleting).await;
    assert_eq!(stopping["metadata"]["deletionGracePeriodSeconds"], 3600);
    assert_eq!(world.after_another_pass("m").await.says("Deleting"), DRAINING);
    assert!(world.is_intact(SERVER, "m").await);

    world.remove_pod("app").await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
    assert!(world.is_intact(POD, &agent).await && world.is_intact(POD, "static").await);
}

#[tokio::test]
async fn a_pod_that_has_ended_does_not_hold_by_its_finalizer() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("app", &node, json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "has the finalizers other.example/hold").await;
    world.set_phase("app", "Failed").await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
}

#[tokio::test]
async fn a_pod_that_has_ended_is_left_to_its_kubelet_to_remove_but_only_for_its_grace_period() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("removed", &node, json!({})).await;
    world.pod("forgotten", &node, json!({"spec": {"terminationGracePeriodSeconds": 2}})).await;
    world.delete(MACHINE, "m").await;
    for pod in ["removed", "forgotten"] {
        world.until(POD, pod, Object::is_deleting).await;
        world.set_phase(pod, "Succeeded").await;
    }
    let only_one_holds = |it: &Value| {
        it.message("Deleting").contains("/removed is stopping")
            && !it.message("Deleting").contains("forgotten")
    };
    world.until(MACHINE, "m", only_one_holds).await;
    assert!(world.is_intact(SERVER, "m").await);
    world.remove_pod("removed").await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
}

#[tokio::test]
async fn a_dead_kubelet_does_not_hold_but_a_budget_still_does() {
    let world = World::new().await;
    let node = world.blocked_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    world.pod("job", &node, labelled("cluster.x-k8s.io/drain", "wait-completed")).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "app is stopping").await;
    world.set_readiness(&node, "Unknown").await;
    let held = world.until(MACHINE, "m", |machine| !machine.message("Deleting").contains("app is")).await;
    assert!(held.message("Deleting").contains(HELD) && !held.message("Deleting").contains("/job"));

    world.delete(BUDGET, "quorum").await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
    assert_eq!(world.get(POD, "db").await["metadata"]["deletionGracePeriodSeconds"], 1);
}

#[tokio::test]
async fn an_overdue_pod_holds_only_while_its_kubelet_is_well() {
    for is_not_ready in [true, false] {
        let world = World::new().await;
        let node = world.running_machine("m", json!({})).await;
        world.heartbeat(&node, 3600).await;
        world.pod("app", &node, json!({"spec": {"terminationGracePeriodSeconds": 1}})).await;
        world.delete(MACHINE, "m").await;
        let pod = world.until(POD, "app", Object::is_deleting).await;
        until_after(pod["metadata"]["deletionTimestamp"].text().parse().unwrap()).await;
        assert_eq!(world.after_another_pass("m").await.says("Deleting"), DRAINING);

        if is_not_ready {
            world.set_readiness(&node, "False").await;
        } else {
            // The wait runs to the end of the Lease that it last read, so it is made to read this short one.
            world.heartbeat(&node, 2).await;
            world.after_another_pass("m").await;
        }
        world.until(SERVER, "m", Object::is_deleting).await;
    }
}

#[tokio::test]
async fn nothing_is_cordoned_before_the_first_hook_and_the_second_comes_after_the_drain() {
    let world = World::new().await;
    let before_drain = "pre-drain.delete.hook.machine.cluster.x-k8s.io/hold";
    let node =
        world.running_machine("m", merged(annotated(before_drain), annotated(PRE_TERMINATE_HOOK))).await;
    world.pod("app", &node, json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/WaitingForPreDrainHook", before_drain).await;
    assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);

    world.annotate(MACHINE, "m", before_drain, None).await;
    world.finish_evicting("app").await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    // A Node that is put back to work meanwhile is drained again.
    world.pod("late", &node, json!({})).await;
    world.patch(NODE, &node, json!({"spec": {"unschedulable": null}})).await;
    world.finish_evicting("late").await;
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    world.finish_removal("m").await;
}

#[tokio::test]
async fn nothing_is_drained_for_the_annotation() {
    let world = World::new().await;
    let node = world.running_machine("m", annotated("machine.cluster.x-k8s.io/exclude-node-draining")).await;
    world.pod("app", &node, json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    assert!(world.is_intact(POD, "app").await);
    assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn a_pod_that_lands_on_the_cordoned_node_is_evicted_before_the_instance_goes() {
    let world = World::new().await;
    let node = world.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    let volume = world.attach("data", &node).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DETACHING, "").await;
    world.pod("early", &node, json!({})).await;
    at_once(world.finish_evicting("early")).await;
    world.delete(ATTACHMENT, &volume).await;
    world.patch_status(NODE, &node, json!({"volumesAttached": null})).await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;

    world.pod("late", &node, json!({})).await;
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    world.until_held("m", DRAINING, "late is stopping").await;
    assert!(world.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn a_workload_that_keeps_coming_back_is_named_and_evicted_ever_more_slowly() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.controlled_pod(REPLICA_SET, "pinned", world.pod_spec(&node)).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "came back in spite of the cordon").await;
    let count = world.attempts_until_pause(start, "create pods/eviction", |pause| pause.as_secs() >= 3).await;
    assert!(count <= 5, "{count} evictions");

    world.create(DRAIN_RULE, "skip", json!({"spec": {"drain": {"behavior": "Skip"}}})).await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
}

#[tokio::test]
async fn a_budget_is_named_however_many_other_pods_are_stopping() {
    let world = World::new().await;
    let node = world.blocked_machine("m", json!({})).await;
    for index in 0..6 {
        world.pod(&format!("app-{index}"), &node, json!({})).await;
    }
    world.delete(MACHINE, "m").await;
    assert!(
        world.until_held("m", DRAINING, "is stopping; and more").await.message("Deleting").contains(HELD)
    );
}
