//! Cordon and eviction, with PodDisruptionBudgets (PDBs), timeouts and unreachable Nodes.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_actuator::State;

use crate::env::*;

const BLOCKED_BY_PDB: &str = "db is blocked by PodDisruptionBudget quorum";

async fn eviction_times(env: &TestEnv, start: Timestamp, pod: &str) -> Vec<Timestamp> {
    let writes = env.writes_since(start).await.into_iter();
    writes.filter(|write| write.what == format!("create pods/eviction {pod}")).map(|write| write.at).collect()
}

#[tokio::test]
async fn deletion_drains_then_removes_the_instance_then_the_node_in_a_cluster_of_only_workers() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    let start = now();
    env.delete(MACHINE, "m").await;
    let draining = env.until_deletion_waits("m", DRAINING, "app is stopping").await;
    let since = draining.condition("DeletionWaiting")["lastTransitionTime"].text();
    assert!(draining.message("Deleting").starts_with(&format!("since {since}: draining Node {node}")));
    assert!(draining["status"]["deletion"]["nodeDrainStartTime"].is_string());
    assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], true);

    env.finish_evicting("app").await;
    let removing = promptly(env.until_deletion_waits("m", REMOVING, "")).await;
    assert_eq!(removing.status_reason("NodeDrained"), "True/Completed");
    env.finish_removal("m").await;
    let mut changes = env.changes_since(start).await;
    changes.retain(|what| what != "patch machines/status m");
    let (cordon, delete) = (format!("patch nodes {node}"), format!("delete nodes {node}"));
    assert_eq!(
        changes,
        [
            &*cordon,
            "create pods/eviction app",
            "delete servers m",
            &delete,
            "create latenodewatches",
            "patch machines m"
        ]
    );
}

#[tokio::test]
async fn deleting_a_machine_without_pods_takes_seven_writes_and_no_pod_watch() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_machine("m", json!({})).await;
    env.until_event("m", "SuccessfulSetNodeRef").await;
    let start = now();
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    assert!(proxy.has_ever_watched("nodes") && !proxy.has_ever_watched("pods"));
    env.finish_removal("m").await;
    env.until_event("m", "Deleted").await;
    let writes = env.writes_since(start).await.into_iter().filter(|write| !write.is_cluster_status());
    let writes: Vec<_> = writes.map(|write| write.what).collect();
    assert_eq!(writes.len(), 7, "{writes:?}");
}

#[tokio::test]
async fn pods_and_pdbs_are_watched_only_while_a_drain_waits() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let until_watched = async |count| {
        eventually("the watches", async || {
            let mut watched = proxy.watched();
            watched
                .retain(|plural| ["pods", "poddisruptionbudgets", "volumeattachments"].contains(&&**plural));
            if watched.len() == count { Ok(()) } else { Err(format!("{watched:?}")) }
        })
        .await;
    };
    env.blocked_machine("m", json!({})).await;
    until_watched(0).await;
    env.delete(MACHINE, "m").await;
    until_watched(2).await;
    env.remove_pod("db").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    until_watched(0).await;
}

#[tokio::test]
async fn slow_eviction_does_not_delay_other_evictions() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    for pod in ["a", "b", "c"] {
        env.pod(pod, &node, json!({})).await;
    }
    let slow = proxy.delay("POST", "/a/eviction");
    env.delete(MACHINE, "m").await;
    let slow = slow.await;
    promptly(async { tokio::join!(env.finish_evicting("b"), env.finish_evicting("c")) }).await;
    assert!(env.is_intact(POD, "a").await);
    drop(slow);
    env.finish_evicting("a").await;
    env.finish_removal("m").await;
}

#[tokio::test]
async fn pdb_blocks_the_drain_until_it_allows_a_disruption_and_the_eviction_is_asked_for_with_backoff() {
    let env = TestEnv::new().await;
    env.blocked_machine("m", json!({})).await;
    let start = now();
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, BLOCKED_BY_PDB).await;
    let blocked = env.after_next_reconcile("m").await;
    assert!(
        blocked
            .message("Deleting")
            .ends_with("no drain timeout is set (spec.deletion.nodeDrainTimeoutSeconds)")
    );
    assert!(env.is_intact(POD, "db").await && env.is_intact(SERVER, "m").await);
    assert!(
        !eviction_times(&env, start, "db").await.is_empty(),
        "an operator may wait to hear of the eviction"
    );
    let attempts =
        env.attempts_until_pause(start, "create pods/eviction db", |pause| pause.as_secs() >= 3).await;
    assert!(attempts <= 4, "{attempts} attempts");

    let elsewhere = env.node("elsewhere", &env.provider_id("elsewhere")).await;
    env.pod("replica", &elsewhere, labelled("app", "db")).await;
    env.until(PDB, "quorum", |pdb| {
        pdb["status"]["currentHealthy"] == 2 || pdb["status"]["expectedPods"] == 2
    })
    .await;
    promptly(env.finish_evicting("db")).await;
    env.finish_removal("m").await;
    assert!(env.is_intact(POD, "replica").await);
}

#[tokio::test]
async fn pdb_is_respected_without_permission_to_read_it() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    proxy.handle(|call| {
        if call.is("GET", "/poddisruptionbudgets") { ProxyAction::Forbid } else { ProxyAction::Forward }
    });
    env.blocked_machine("m", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "The disruption budget quorum needs 1").await;
    env.delete(PDB, "quorum").await;
    env.finish_evicting("db").await;
}

#[tokio::test]
async fn pdb_does_not_block_deletion_once_the_instance_is_gone() {
    for terminates_during_drain in [false, true] {
        let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
        let node = env.running_cloud_machine("m", json!({})).await;
        env.pod("db", &node, json!({})).await;
        env.pdb("quorum", "db", 1).await;
        if terminates_during_drain {
            env.delete(MACHINE, "m").await;
            env.until_deletion_waits("m", DRAINING, BLOCKED_BY_PDB).await;
            cloud.terminate();
        } else {
            cloud.account().instances.values_mut().for_each(|(_, state)| *state = State::Gone);
            env.delete(MACHINE, "m").await;
        }
        promptly(env.until_gone(MACHINE, "m")).await;
        assert_eq!((env.find(NODE, &node).await, cloud.account().resources.len()), (None, 0));
    }
}

#[tokio::test]
async fn drain_timeout_survives_a_restart_and_reports_the_remaining_pods() {
    let mut env = TestEnv::new().await;
    env.blocked_machine("m", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 20}}})).await;
    let start = now();
    env.delete(MACHINE, "m").await;
    let began = env.until_deletion_waits("m", DRAINING, BLOCKED_BY_PDB).await["status"]["deletion"].take();
    until_after(start + SignedDuration::from_secs(12)).await;
    env.start();

    let removing = env.until_deletion_waits("m", REMOVING, "").await;
    assert_eq!(removing["status"]["deletion"], began);
    let removal = env.writes_since(start).await.into_iter().find(|write| write.what == "delete servers m");
    let took = removal.unwrap().at.duration_since(start).as_secs();
    assert!((20..32).contains(&took), "{took} s");
    assert_eq!(removing.status_reason("NodeDrained"), "False/TimedOut");
    assert!(removing.message("NodeDrained").contains(BLOCKED_BY_PDB));
    assert!(env.until_event("m", "DrainTimedOut").await.contains(BLOCKED_BY_PDB));
}

#[tokio::test]
async fn adding_a_timeout_or_the_exclude_annotation_unblocks_a_drain() {
    let timeout = json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1}}});
    for patch in [timeout, annotated("machine.cluster.x-k8s.io/exclude-node-draining")] {
        let env = TestEnv::new().await;
        env.blocked_machine("m", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 0}}})).await;
        env.delete(MACHINE, "m").await;
        env.until_deletion_waits("m", DRAINING, BLOCKED_BY_PDB).await;
        env.patch(MACHINE, "m", patch).await;
        env.finish_removal("m").await;
    }
}

#[tokio::test]
async fn failing_cordon_is_reported_and_the_drain_still_times_out() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    proxy
        .handle(move |call| if call.is("PATCH", &node) { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "cannot update Node").await;
    env.set_timeouts("m", json!({"nodeDrainTimeoutSeconds": 2})).await;
    env.finish_removal("m").await;
}

#[tokio::test]
async fn pod_with_two_pdbs_is_reported_and_retried_with_backoff_without_blocking_other_pods() {
    let env = TestEnv::new().await;
    let (node, other) =
        (env.running_machine("m", json!({})).await, env.running_machine("other", json!({})).await);
    for (pod, node) in [("db", &node), ("web", &node), ("far", &other)] {
        env.pod(pod, node, json!({})).await;
    }
    env.pdb("first", "db", 0).await;
    env.pdb("second", "db", 0).await;
    let start = now();
    env.delete(MACHINE, "m").await;
    env.delete(MACHINE, "other").await;
    let blocked = env.until_deletion_waits("m", DRAINING, "more than one PodDisruptionBudget").await;
    assert!(blocked.message("Deleting").contains("db, under PodDisruptionBudget first and second"));
    env.finish_evicting("web").await;
    env.finish_evicting("far").await;
    env.finish_removal("other").await;

    let attempts =
        env.attempts_until_pause(start, "create pods/eviction db", |pause| pause.as_secs() >= 3).await;
    assert!(attempts <= 7, "{attempts} attempts");
    env.delete(PDB, "second").await;
    promptly(env.finish_evicting("db")).await;
}

#[tokio::test]
async fn drain_waits_for_terminating_pods_and_skips_daemon_set_and_mirror_pods() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let daemon_pod = env.daemon_pod(&node, json!({})).await;
    let no_token = json!({"spec": {"automountServiceAccountToken": false}});
    env.pod("static", &node, merged(annotated("kubernetes.io/config.mirror"), no_token)).await;
    env.pod("app", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    let stopping = env.until(POD, "app", Object::is_deleting).await;
    assert_eq!(stopping["metadata"]["deletionGracePeriodSeconds"], 3600);
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);
    assert!(env.is_intact(SERVER, "m").await);

    env.remove_pod("app").await;
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
    assert!(env.is_intact(POD, &daemon_pod).await && env.is_intact(POD, "static").await);
}

#[tokio::test]
async fn finalizer_on_a_finished_pod_does_not_block_the_drain() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "has the finalizers other.example/hold").await;
    env.set_phase("app", "Failed").await;
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
}

#[tokio::test]
async fn drain_waits_for_the_kubelet_to_remove_a_finished_pod_only_during_its_grace_period() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("removed", &node, json!({})).await;
    env.pod("forgotten", &node, json!({"spec": {"terminationGracePeriodSeconds": 2}})).await;
    env.delete(MACHINE, "m").await;
    for pod in ["removed", "forgotten"] {
        env.until(POD, pod, Object::is_deleting).await;
        env.set_phase(pod, "Succeeded").await;
    }
    let waits_for_one_pod = |it: &Value| {
        it.message("Deleting").contains("/removed is stopping")
            && !it.message("Deleting").contains("forgotten")
    };
    env.until(MACHINE, "m", waits_for_one_pod).await;
    assert!(env.is_intact(SERVER, "m").await);
    env.remove_pod("removed").await;
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
}

#[tokio::test]
async fn drain_of_an_unreachable_node_does_not_wait_for_pods_but_respects_pdbs() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.pod("job", &node, labelled("cluster.x-k8s.io/drain", "wait-completed")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "app is stopping").await;
    env.set_readiness(&node, "Unknown").await;
    let blocked = env.until(MACHINE, "m", |machine| !machine.message("Deleting").contains("app is")).await;
    assert!(
        blocked.message("Deleting").contains(BLOCKED_BY_PDB) && !blocked.message("Deleting").contains("/job")
    );

    env.delete(PDB, "quorum").await;
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
    assert_eq!(env.get(POD, "db").await["metadata"]["deletionGracePeriodSeconds"], 1);
}

#[tokio::test]
async fn pod_past_its_grace_period_blocks_the_drain_only_while_the_kubelet_is_healthy() {
    for is_not_ready in [true, false] {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", json!({})).await;
        env.heartbeat(&node, 3600).await;
        env.pod("app", &node, json!({"spec": {"terminationGracePeriodSeconds": 1}})).await;
        env.delete(MACHINE, "m").await;
        let pod = env.until(POD, "app", Object::is_deleting).await;
        until_after(deletion_timestamp(&pod)).await;
        assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), DRAINING);

        if is_not_ready {
            env.set_readiness(&node, "False").await;
        } else {
            // The controller waits until the Lease that it last read expires. Trigger a reconcile so that it
            // reads this shorter Lease.
            env.heartbeat(&node, 2).await;
            env.after_next_reconcile("m").await;
        }
        env.until(SERVER, "m", Object::is_deleting).await;
    }
}

#[tokio::test]
async fn drain_runs_between_the_pre_drain_and_pre_terminate_hooks() {
    let env = TestEnv::new().await;
    let pre_drain_hook = "pre-drain.delete.hook.machine.cluster.x-k8s.io/hold";
    let node =
        env.running_machine("m", merged(annotated(pre_drain_hook), annotated(PRE_TERMINATE_HOOK))).await;
    env.pod("app", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/WaitingForPreDrainHook", pre_drain_hook).await;
    assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);

    env.annotate(MACHINE, "m", pre_drain_hook, None).await;
    env.finish_evicting("app").await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    // A Node that is uncordoned while the hook waits is drained again.
    env.pod("late", &node, json!({})).await;
    env.patch(NODE, &node, json!({"spec": {"unschedulable": null}})).await;
    env.finish_evicting("late").await;
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.finish_removal("m").await;
}

#[tokio::test]
async fn exclude_node_draining_annotation_skips_the_cordon_and_the_drain() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", annotated("machine.cluster.x-k8s.io/exclude-node-draining")).await;
    env.pod("app", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    assert!(env.is_intact(POD, "app").await);
    assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
}

#[tokio::test]
async fn new_pod_on_the_cordoned_node_is_evicted_before_instance_removal() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    let volume = env.attach("data", &node).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DETACHING, "").await;
    env.pod("early", &node, json!({})).await;
    promptly(env.finish_evicting("early")).await;
    env.delete(VOLUME_ATTACHMENT, &volume).await;
    env.patch_status(NODE, &node, json!({"volumesAttached": null})).await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;

    env.pod("late", &node, json!({})).await;
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.until_deletion_waits("m", DRAINING, "late is stopping").await;
    assert!(env.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn blocking_pdb_is_reported_even_if_many_pods_are_terminating() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", json!({})).await;
    for index in 0..6 {
        env.pod(&format!("app-{index}"), &node, json!({})).await;
    }
    env.delete(MACHINE, "m").await;
    assert!(
        env.until_deletion_waits("m", DRAINING, "is stopping; and more")
            .await
            .message("Deleting")
            .contains(BLOCKED_BY_PDB)
    );
}
