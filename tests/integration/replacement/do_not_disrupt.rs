//! The annotation `do-not-disrupt` on a Machine, its Node or one of its Pods.

use crate::env::*;

/// Creates a group. Its first Machine has the annotation, the second has it on its Node, and the third on a Pod. Returns
/// the Machines, and the words that name each place.
async fn annotated_group(env: &TestEnv, kind: Kind, count: usize) -> (Vec<String>, [String; 3]) {
    let (machines, _) = env.mixed_group(kind, (count, 0), json!({})).await;
    let node = env.unique(&machines[1]);
    env.annotate(MACHINE, &machines[0], DO_NOT_DISRUPT, Some("")).await;
    env.annotate(NODE, &node, DO_NOT_DISRUPT, Some("true")).await;
    env.pod("job", &env.unique(&machines[2]), annotated(DO_NOT_DISRUPT)).await;
    // A later change to the Node shows that the controller has seen the annotation.
    env.patch_status(NODE, &node, json!({"nodeInfo": {"kubeletVersion": "seen"}})).await;
    env.until(MACHINE, &machines[1], |it| it["status"]["nodeInfo"]["kubeletVersion"] == "seen").await;
    let places =
        [format!("Machine {}", machines[0]), format!("Node {node}"), format!("Pod {}/job", env.namespace)];
    (machines, places.map(|place| format!("{place} has the annotation {DO_NOT_DISRUPT}")))
}

/// Ends the hold on the Machine at `index` of an [`annotated_group`].
async fn release(env: &TestEnv, machines: &[String], index: usize) {
    match index {
        0 => env.annotate(MACHINE, &machines[0], DO_NOT_DISRUPT, Some("False")).await,
        1 => env.annotate(NODE, &env.unique(&machines[1]), DO_NOT_DISRUPT, None).await,
        _ => env.set_phase("job", "Succeeded").await,
    }
}

#[tokio::test]
async fn annotation_holds_a_replacement_for_age_and_is_named_but_does_not_hold_a_requested_one() {
    let env = TestEnv::new().await;
    let (machines, places) = annotated_group(&env, MACHINE_SET, 3).await;
    env.policy("p", json!({"maxAge": "1s", "maxInFlight": 3})).await;
    for (machine, place) in machines.iter().zip(&places) {
        env.until_replacing(machine, "False/MaxAge", place).await;
        env.until_condition(DISRUPTION_POLICY, "p", "MachinesDue", "True/MachinesDue", place).await;
    }
    assert_eq!(names(&env.list(MACHINE).await), machines);
    for index in [2, 1] {
        release(&env, &machines, index).await;
        promptly(env.until_replacing(&machines[index], "True/MaxAge", "")).await;
    }
    env.annotate(MACHINE, &machines[0], REPLACE, Some("")).await;
    env.until_replacing(&machines[0], "True/Requested", "").await;
}

#[tokio::test]
async fn pod_that_arrives_while_the_replacement_starts_holds_the_deletion() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await;
    env.policy("p", json!({"maxAge": "1s", "interval": "1h"})).await;
    let new = env.until_new_machine(&mut known).await;
    env.daemon_pod(&env.unique(&known[0]), json!({})).await;
    let agent = env.list(POD).await.remove(0);
    env.annotate(POD, agent.name(), DO_NOT_DISRUPT, Some("")).await;
    env.join(&new).await;
    assert!(!env.until_replacing(&known[0], "True/MaxAge", agent.name()).await.is_deleting());
    env.annotate(POD, agent.name(), DO_NOT_DISRUPT, None).await;
    env.until_promptly_deleted(&known[0]).await;
}

#[tokio::test]
async fn pod_is_watched_with_the_new_kubeconfig_and_still_holds_its_machine() {
    let mut env = TestEnv::without_controller().await;
    let ((old, old_kubeconfig), (new, new_kubeconfig)) =
        tokio::join!(FaultProxy::with_tls(&env), FaultProxy::with_tls(&env));
    let management = FaultProxy::on(&env).await;
    env.start();
    let until_watches = async |proxy: &FaultProxy, plural: &str, wanted| {
        let check = async || {
            let watched = proxy.watched();
            if watched.contains(&plural.into()) == wanted { Ok(()) } else { Err(watched.join(", ")) }
        };
        eventually(&format!("the watch on {plural} to start or end"), check).await;
    };
    env.remote_cluster("c", &old_kubeconfig).await;
    let in_c = merged(in_cluster("c"), in_template(in_cluster("c")));
    let machine = env.mixed_group(MACHINE_SET, (1, 0), in_c).await.0.remove(0);
    env.pod("job", &env.unique(&machine), annotated(DO_NOT_DISRUPT)).await;
    env.policy("p", json!({"clusterName": "c", "maxAge": "1s"})).await;
    env.until_replacing(&machine, "False/MaxAge", "job").await;
    until_watches(&old, "pods", true).await;

    // A reconcile is kept waiting, so that none sees the new connection before it is ready.
    let report = management.delay("PATCH", &format!("/machines/{machine}/status"));
    env.pod("backup", &env.unique(&machine), annotated(DO_NOT_DISRUPT)).await;
    let report = report.await;
    env.set_kubeconfig("c", &new_kubeconfig).await;
    until_watches(&new, "nodes", true).await;
    drop(report);

    until_watches(&new, "pods", true).await;
    until_watches(&old, "pods", false).await;
    env.set_phase("backup", "Succeeded").await;
    env.until_replacing(&machine, "False/MaxAge", "job").await;
    env.set_phase("job", "Succeeded").await;
    env.until_replacing(&machine, "True/MaxAge", "").await;
}

#[tokio::test]
async fn annotation_holds_a_rollout_without_a_policy_and_the_other_machines_go_ahead() {
    let env = TestEnv::new().await;
    let (machines, places) = annotated_group(&env, MACHINE_DEPLOYMENT, 4).await;
    let history = History::begin(&env).await;
    env.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    env.until_gone(MACHINE, &machines[3]).await;
    for place in &places {
        env.until_condition(MACHINE_DEPLOYMENT, "g", "RollingOut", "True/RollingOut", place).await;
    }
    assert!(env.until_event("g", "RolloutHeld").await.contains(DO_NOT_DISRUPT));
    for index in [2, 1, 0] {
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        assert!(env.is_intact(MACHINE, &machines[index]).await);
        release(&env, &machines, index).await;
        promptly(env.until(MACHINE_DEPLOYMENT, "g", |it| !it.message("RollingOut").contains(&places[index])))
            .await;
        env.until_gone(MACHINE, &machines[index]).await;
    }
    env.until_settled(MACHINE_DEPLOYMENT, 4).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.fewest_available), (4, 4));
}

#[tokio::test]
async fn rollout_goes_ahead_although_other_lists_take_longer_than_the_time_for_checking_pods() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), json!({})).await;
    proxy.handle(|call| {
        if !call.is("GET", "/machinesets") && !call.is("GET", "/disruptionpolicies") {
            return ProxyAction::Forward;
        }
        let (release, released) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_secs(6)).await;
            drop(release);
        });
        ProxyAction::Delay(released)
    });
    let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let rollout =
        merged(made_from(LOCAL_TEMPLATE, "good"), json!({"spec": {"rollout": {"strategy": strategy}}}));
    env.patch(MACHINE_DEPLOYMENT, "g", rollout).await;
    env.until_gone(MACHINE, &machines[0]).await;
}

#[tokio::test]
async fn scale_down_takes_an_annotated_machine_last_unless_it_is_marked_for_deletion() {
    let scenario = async |kind| {
        let env = TestEnv::new().await;
        let (machines, _) = annotated_group(&env, kind, 5).await;
        env.annotate(MACHINE, &machines[0], DELETE_MACHINE, Some("")).await;
        env.patch(kind, "g", replicas(2)).await;
        assert_eq!(names(&env.until_count(MACHINE, 2).await), machines[1..3]);
        env.patch(kind, "g", replicas(1)).await;
        env.until_gone(MACHINE, &machines[1]).await;
    };
    tokio::join!(scenario(MACHINE_SET), scenario(MACHINE_DEPLOYMENT));
}

#[tokio::test]
async fn annotation_is_propagated_from_the_template_and_replace_is_not() {
    let env = TestEnv::new().await;
    let annotations = in_template(merged(annotated(DO_NOT_DISRUPT), annotated(REPLACE)));
    let machine = env.running_group(MACHINE_DEPLOYMENT, 1, annotations).await.remove(0);
    assert!(machine.has_annotation(DO_NOT_DISRUPT) && !machine.has_annotation(REPLACE));
}

#[tokio::test]
async fn machine_that_is_held_after_its_replacement_has_started_outlasts_a_rollout() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), json!({})).await;
    env.policy("p", json!({"maxAge": "1s"})).await;
    let new = env.until_new_machine(&mut known).await;
    env.pod("job", &env.unique(&known[0]), annotated(DO_NOT_DISRUPT)).await;
    env.join(&new).await;
    env.until_replacing(&known[0], "True/MaxAge", "/job has the annotation").await;
    env.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    env.patch(DISRUPTION_POLICY, "p", json!({"spec": {"maxInFlight": 2, "interval": "1h"}})).await;
    env.until_gone(MACHINE, &new).await;
    env.delete(DISRUPTION_POLICY, "p").await;
    assert!(!env.until_replacing(&known[0], "True/MaxAge", "a rollout has replaced").await.is_deleting());
    env.set_phase("job", "Succeeded").await;
    env.until_gone(MACHINE, &known[0]).await;
}
