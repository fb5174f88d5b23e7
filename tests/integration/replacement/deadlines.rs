//! Interruptions that the cloud announces, and what their deadline does to a drain.

use k8s_openapi::jiff::Timestamp;
use machinist_actuator::{Announcement, State};

use crate::env::*;

/// How long before the deadline the drain stops waiting.
const FINAL_SECONDS: i64 = 45;
const BLOCKED: &str = "blocked by PodDisruptionBudget quorum";

#[tokio::test]
async fn every_pod_is_stopped_before_the_deadline_and_a_budget_is_obeyed_until_shortly_before_it() {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    let mut known = env.cloud_group(1).await;
    let (old, node) = (known[0].clone(), env.unique(&known[0]));
    env.add_blocking_pdb(&node).await;
    env.pod("slow", &node, json!({})).await;
    env.pod("quick", &node, json!({"spec": {"terminationGracePeriodSeconds": 20}})).await;
    env.pod("job", &node, labelled("cluster.x-k8s.io/drain", "wait-completed")).await;
    let (deadline, final_period) = (in_seconds(FINAL_SECONDS + 12), in_seconds(12));
    cloud.announce_interruption(&old, notice_for(deadline));
    env.until_deletion_waits(&old, DRAINING, &format!("reclaims the instance at {deadline}")).await;
    env.until_new_machine(&mut known).await;
    assert!(deletion_timestamp(&env.until(POD, "slow", Object::is_deleting).await) < deadline);
    assert_eq!(
        env.until(POD, "quick", Object::is_deleting).await["metadata"]["deletionGracePeriodSeconds"],
        20
    );

    // After a restart, the actuator knows nothing at first.
    drop(controller);
    let _controller = InProcessController::start(&env, &cloud);
    cloud.announce_interruption(&old, Announcement::Unknown);
    for pod in ["db", "job"] {
        assert!(deletion_timestamp(&env.until(POD, pod, Object::is_deleting).await) < deadline);
    }
    let writes = env.writes_since(Timestamp::UNIX_EPOCH).await;
    let late =
        writes.iter().filter(|it| it.what.starts_with("delete pods") || it.what.ends_with("eviction job"));
    let mut late: Vec<_> = late.map(|it| (&*it.what, it.at >= final_period)).collect();
    late.sort();
    assert_eq!(late, [("create pods/eviction job", true), ("delete pods db", true)]);

    for pod in ["db", "job", "slow", "quick"] {
        env.remove_pod(pod).await;
    }
    env.until_deletion_waits(&old, REMOVING, "").await;
    cloud.terminate_instance(&old);
    let event = env.until_event(&old, "Deleted").await;
    for words in [
        "cause: Interruption",
        "despite any PodDisruptionBudget",
        "/db",
        "for Pods to complete",
        "grace periods were shortened",
    ] {
        assert!(event.contains(words), "{event}");
    }
}

#[tokio::test]
async fn notice_applies_to_a_deletion_that_is_already_held_and_starts_its_replacement() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let machines = env.cloud_group(2).await;
    let [draining, hooked] = &machines[..] else { panic!() };
    env.add_blocking_pdb(&env.unique(draining)).await;
    env.pod("stopping", &env.unique(draining), json!({})).await;
    env.pod("behind-hook", &env.unique(hooked), json!({})).await;
    for hook in [PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK] {
        env.annotate(MACHINE, hooked, hook, Some("")).await;
    }
    for name in &machines {
        env.delete(MACHINE, name).await;
    }
    env.until_deletion_waits(draining, DRAINING, BLOCKED).await;
    env.until_deletion_waits(hooked, "True/WaitingForPreDrainHook", "").await;
    env.until(POD, "stopping", Object::is_deleting).await;
    assert_eq!(env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await["status"]["replicas"], 2);

    let deadline = in_seconds(FINAL_SECONDS);
    machines.iter().for_each(|name| cloud.announce_interruption(name, notice_for(deadline)));
    for pod in ["db", "stopping", "behind-hook"] {
        promptly(env.until(POD, pod, |it| it.is_deleting() && deletion_timestamp(it) < deadline)).await;
        env.remove_pod(pod).await;
    }
    env.until_count(MACHINE, 4).await;
    let drained = env.until_condition(MACHINE, hooked, "NodeDrained", "True/Completed", "").await;
    assert_eq!(drained.status_reason("Deleting"), "True/WaitingForPreDrainHook");
    env.annotate(MACHINE, hooked, PRE_DRAIN_HOOK, None).await;
    env.until_deletion_waits(hooked, "True/WaitingForPreTerminateHook", "").await;
    env.annotate(MACHINE, hooked, PRE_TERMINATE_HOOK, None).await;
    env.until_deletion_waits(hooked, REMOVING, "").await;
    cloud.terminate_instance(hooked);
    let event = env.until_event(hooked, "Deleted").await;
    assert!(
        event.contains("did not wait for the pre-drain hooks") && event.contains("cause: User"),
        "{event}"
    );
    assert!(!event.contains("control plane"), "{event}");
}

#[tokio::test]
async fn budget_holds_without_a_deadline_after_one_that_did_not_come_true_and_for_maintenance() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", json!({})).await;
    env.add_blocking_pdb(&node).await;
    cloud.announce_maintenance("m", notice_for(in_seconds(10)));
    env.until_replacing("m", "False/Maintenance", "has no group").await;
    env.delete(MACHINE, "m").await;
    let without_deadline = Announcement::Notice { deadline: None, detail: "at some time".into() };
    for (notice, words) in
        [(without_deadline, "at some time"), (notice_for(in_seconds(-130)), "the instance ends")]
    {
        cloud.announce_interruption("m", notice);
        env.until_condition(MACHINE, "m", INTERRUPTION_NOTICE, FROM_CLOUD, words).await;
        env.until_deletion_waits("m", DRAINING, BLOCKED).await;
        env.after_next_reconcile("m").await;
        assert!(env.is_intact(POD, "db").await);
    }
    assert_eq!(cloud.states(), [State::Running]);
}

#[tokio::test]
async fn role_that_may_not_delete_pods_still_drains_and_the_permission_is_named() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let role = include_str!("../../../docs/examples/workload-role.yaml");
    let earlier = role.replace("verbs: [delete]", "verbs: [list]");
    env.kubectl
        .run(&["apply", "-f", "-"], &earlier.replace("name: machinist", &format!("name: {}", env.namespace)))
        .await
        .unwrap();
    env.remote_cluster("c", &env.kubeconfig_of(&env.namespace)).await;
    let node = env.running_cloud_machine("m", in_cluster("c")).await;
    env.add_blocking_pdb(&node).await;
    env.pod("web", &node, json!({})).await;
    cloud.announce_interruption("m", notice_for(in_seconds(FINAL_SECONDS)));
    env.delete(MACHINE, "m").await;
    env.finish_evicting("web").await;
    env.until_deletion_waits("m", DRAINING, "cannot delete resource \"pods\"").await;
    cloud.terminate();
    assert!(env.until_event("m", "Deleted").await.contains("lack of the permission to delete Pods"));
}

#[tokio::test]
async fn notice_outlasts_a_silent_actuator_and_one_that_cannot_be_read_is_reported_once() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    env.running_cloud_machine("m", json!({})).await;
    let unreadable = || Announcement::Unreadable("allow cloud:ReadNotices".into());
    cloud.announce_interruption("m", unreadable());
    cloud.announce_maintenance("m", unreadable());
    env.until_condition(MACHINE, "m", MAINTENANCE_NOTICE, "Unknown/NoticesUnreadable", "cloud:ReadNotices")
        .await;
    env.until_event("m", "NoticesUnreadable").await;
    assert!(env.diagnosis("m")["notes"].to_string().contains("cloud:ReadNotices"));
    let start = now();
    for announcement in [Announcement::Unknown, unreadable()] {
        cloud.announce_maintenance("m", announcement);
        assert_eq!(env.after_next_reconcile("m").await.status_reason("Available"), "True/Available");
    }
    // Each is for the new generation that the test has caused.
    assert_eq!(env.changes_since(start).await, ["patch machines/status m"; 2]);
    assert_eq!(env.count_events("NoticesUnreadable").await, 1);

    cloud.announce_interruption("m", notice_for(in_seconds(100)));
    cloud.announce_maintenance("m", notice_for(in_seconds(9000)));
    let notices = |machine: Value| {
        [INTERRUPTION_NOTICE, MAINTENANCE_NOTICE].map(|it| machine.status_reason(it) == FROM_CLOUD)
    };
    assert_eq!(notices(env.after_next_reconcile("m").await), [true, true]);
    for (announcement, kept) in
        [(Announcement::Unknown, true), (unreadable(), false), (Announcement::Nothing, false)]
    {
        cloud.announce_interruption("m", announcement.clone());
        cloud.announce_maintenance("m", announcement);
        assert_eq!(notices(env.after_next_reconcile("m").await), [true, kept]);
    }
    let preview = run_command(env.as_user(tools().machinist()).args(["preview", "m", "-o", "json"])).unwrap();
    assert!(preview.contains("about to be reclaimed"), "{preview}");

    // The instance outlives its deadline.
    cloud.announce_interruption("m", notice_for(in_seconds(-130)));
    env.after_next_reconcile("m").await;
    cloud.announce_interruption("m", Announcement::Nothing);
    env.until(MACHINE, "m", |it| it.condition(INTERRUPTION_NOTICE).is_null()).await;
}

#[tokio::test]
async fn neither_a_lower_order_nor_an_eviction_that_hangs_uses_up_the_time_and_a_stopping_pod_keeps_its_share()
 {
    let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
    let proxy = FaultProxy::on(&env).await;
    proxy.handle(
        |call| if call.is("POST", "/hangs/eviction") { ProxyAction::Hang } else { ProxyAction::Forward },
    );
    let _controller = InProcessController::start(&env, &cloud);
    let node = env.running_cloud_machine("m", json!({})).await;
    let pods = json!([{"selector": {"matchLabels": {"app": "last"}}}]);
    env.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Drain", "order": 9}, "pods": pods}}))
        .await;
    for pod in ["stopping", "hangs", "last"] {
        env.pod(pod, &node, json!({})).await;
    }
    env.delete(POD, "stopping").await;
    until_after(in_seconds(7)).await;

    let (deadline, grace_end) = (in_seconds(FINAL_SECONDS + 6), in_seconds(FINAL_SECONDS + 6 - 10));
    cloud.announce_interruption("m", notice_for(deadline));
    env.delete(MACHINE, "m").await;
    let shortened =
        deletion_timestamp(&env.until(POD, "stopping", |it| deletion_timestamp(it) < deadline).await);
    assert!(grace_end.duration_since(shortened).as_secs() <= 3, "{shortened} is long before {grace_end}");
    for pod in ["hangs", "last"] {
        let pod = env.until(POD, pod, Object::is_deleting).await;
        assert!(pod["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(20), "{pod}");
    }
}
