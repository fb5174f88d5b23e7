//! Interruptions that a Node condition announces, with the test as the provider.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

const FROM_NODE: &str = "True/NodeCondition";
const HELD: &str = "False/Interruption";

#[tokio::test]
async fn whole_group_is_drained_while_its_replacements_start_whatever_policies_and_annotations_say() {
    let env = TestEnv::new().await;
    let protected = json!({"metadata": {"annotations": {PROTECT: "true"}}});
    let (old, _) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 0), protected).await;
    env.policy("p", json!({"maxInFlight": 0, "interval": "1h"})).await;
    for name in &old {
        env.annotate(MACHINE, name, DO_NOT_DISRUPT, Some("true")).await;
        env.pod(name, &env.unique(name), labelled("app", "db")).await;
    }
    env.pdb("quorum", "db", 3).await;
    let (history, mut known) = (History::begin(&env).await, old.clone());
    for name in &old {
        env.preempt(name, json!({})).await;
    }
    promptly(env.until_count(MACHINE, 6)).await;
    for name in &old {
        let machine = env.until_deletion_waits(name, DRAINING, "blocked by PodDisruptionBudget quorum").await;
        assert_eq!(
            ["Replacing", "DeletionCause"].map(|it| machine.status_reason(it)),
            ["True/Interruption"; 2]
        );
        assert!(env.is_intact(POD, name).await, "a time in a Node's condition is no deadline");
        env.join(&env.until_new_machine(&mut known).await).await;
    }
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Replacing", "True/Replacing", &old[0]).await;
    assert!(env.until_event(&old[0], INTERRUPTION_NOTICE).await.contains("PreemptionScheduled"));

    env.delete(PDB, "quorum").await;
    for name in &old {
        env.finish_evicting(name).await;
        assert!(env.until_event(name, "Deleted").await.contains("cause: Interruption"));
    }
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    assert_eq!(history.so_far(&env).await.deleted().len(), 3);
    assert!(env.get(DISRUPTION_POLICY, "p").await["status"]["lastReplacementEnded"].is_null());
}

#[tokio::test]
async fn advice_an_old_condition_an_unlisted_type_and_the_node_of_another_instance_are_no_notice() {
    let mut env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (4, 0), json!({})).await;
    env.preempt(&machines[0], json!({"message": "SpotRebalanceRecommendation Advisory. Consider moving"}))
        .await;
    env.preempt(&machines[1], json!({"type": "Terminating"})).await;
    env.swap_node(&machines[2]).await;
    env.preempt(&machines[2], json!({})).await;
    env.preempt(&machines[3], json!({"message": "", "lastTransitionTime": in_seconds(-3700)})).await;
    assert!(env.until_event(&machines[3], "NodeConditionTooOld").await.starts_with("Warning"));
    for name in &machines {
        let machine = env.after_next_reconcile(name).await;
        assert_ne!(machine.condition(INTERRUPTION_NOTICE)["status"], "True", "{machine}");
    }
    env.after_next_plan().await;
    assert!(env.list(MACHINE).await.iter().all(|it| !it.is_deleting()));

    assert_fails(env.command().arg("--interruption-conditions=Terminating,Ready"), "every healthy Node");
    env.start_with(&["--interruption-conditions=Terminating,PreemptionScheduled"]);
    env.until_gone(MACHINE, &machines[1]).await;
    env.preempt(&machines[0], json!({})).await;
    env.until_promptly_deleted(&machines[0]).await;
    assert!(env.is_intact(MACHINE, &machines[2]).await && env.is_intact(MACHINE, &machines[3]).await);
}

#[tokio::test]
async fn machine_that_no_group_would_replace_is_only_reported() {
    let mut env = TestEnv::new().await;
    env.running_machine("alone", json!({})).await;
    env.running_machine("control", labelled("cluster.x-k8s.io/control-plane", "")).await;
    for (name, why) in [("alone", "has no group"), ("control", "keeps its quorum")] {
        env.preempt(name, json!({})).await;
        assert!(!env.until_replacing(name, HELD, why).await.is_deleting());
        assert!(env.until_event(name, "ReplacementHeld").await.starts_with("Warning"));
    }
    assert!(env.diagnosis("alone")["replacing"].text().starts_with("Interruption: "));

    env.start_with(&["--interruption-conditions="]);
    let is_clear =
        |it: &Value| it.condition(INTERRUPTION_NOTICE).is_null() && it.condition("Replacing").is_null();
    env.until(MACHINE, "alone", is_clear).await;
    env.until_event("alone", "NoticeWithdrawn").await;
}

#[tokio::test]
async fn pause_holds_the_deletion_and_a_condition_that_only_a_stale_cache_has_deletes_nothing() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (3, 0), json!({})).await;
    let [withdrawn, paused, ordinary] = &machines[..] else { panic!() };
    env.annotate(MACHINE_SET, "g", PAUSED, Some("")).await;
    env.until_condition(MACHINE_SET, "g", "Paused", "True/Paused", "").await;
    for name in &machines {
        env.preempt(name, json!({})).await;
        env.until_replacing(name, HELD, PAUSED).await;
    }
    env.annotate(MACHINE, paused, PAUSED, Some("")).await;
    proxy.freeze("nodes");
    env.preempt(withdrawn, json!({"status": "False"})).await;
    env.annotate(MACHINE_SET, "g", PAUSED, None).await;
    env.until_event(ordinary, "Replacing").await;
    env.after_next_plan().await;
    for name in [withdrawn, paused] {
        let machine = env.get(MACHINE, name).await;
        assert!(
            !machine.is_deleting() && machine.status_reason(INTERRUPTION_NOTICE) == FROM_NODE,
            "{machine}"
        );
    }
}

#[tokio::test]
async fn agent_that_marks_every_new_node_meets_a_growing_back_off_that_survives_a_restart() {
    let mut env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await;
    env.preempt(&known[0], json!({})).await;
    env.until_promptly_deleted(&known[0]).await;

    let second = env.until_new_machine(&mut known).await;
    env.join(&second).await;
    let marked = in_seconds(0);
    env.preempt(&second, json!({})).await;
    assert!(env.until_event(&second, "ReplacementHeld").await.contains("backing off for 5 s"));
    let third = env.until_new_machine(&mut known).await;
    assert!(now() >= marked + SignedDuration::from_secs(5));

    env.start();
    env.join(&third).await;
    env.preempt(&third, json!({})).await;
    assert!(env.until_event(&third, "ReplacementHeld").await.contains("backing off for 10 s"));
    assert!(!env.get(MACHINE_SET, "g").await.has_annotation("machinist.cluster.x-k8s.io/replacements"));
}

#[tokio::test]
async fn notice_of_a_node_that_was_deleted_expires() {
    let mut env = TestEnv::new().await;
    let name = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await.0.remove(0);
    env.annotate(MACHINE_SET, "g", PAUSED, Some("")).await;
    env.until_condition(MACHINE_SET, "g", "Paused", "True/Paused", "").await;
    env.preempt(&name, json!({})).await;
    env.until_replacing(&name, HELD, PAUSED).await;
    env.kill();
    env.delete(NODE, &env.unique(&name)).await;
    let mut conditions = items(&env.get(MACHINE, &name).await["status"]["conditions"]).to_vec();
    conditions.iter_mut().for_each(|it| it["lastTransitionTime"] = json!(in_seconds(-3700)));
    env.patch_status(MACHINE, &name, json!({"conditions": conditions})).await;
    env.annotate(MACHINE_SET, "g", PAUSED, None).await;
    env.start();
    env.until(MACHINE, &name, |it| it.condition(INTERRUPTION_NOTICE).is_null()).await;
    env.after_next_plan().await;
    assert!(env.is_intact(MACHINE, &name).await);
}
