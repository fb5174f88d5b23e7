//! The annotation `replace`: a new Machine first, and then the old one's deletion.

use crate::env::*;

/// A group of two that has been asked to replace its first Machine.
struct Replacing {
    env: TestEnv,
    history: History,
    old: String,
    other: String,
    /// Has not joined.
    new: String,
    known: Vec<String>,
}

async fn start_replacing(kind: Kind, extra: Value, before: Value) -> Replacing {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(kind, (2, 0), extra).await;
    env.change_group(kind, before).await;
    let (history, old, other) = (History::begin(&env).await, known[0].clone(), known[1].clone());
    env.annotate(MACHINE, &old, REPLACE, Some("")).await;
    let new = env.until_new_machine(&mut known).await;
    env.until_replacing(&old, "True/Requested", "once a new Machine is available").await;
    Replacing { env, history, old, other, new, known }
}

/// Each kind of group, and the change that makes its Machines outdated, if any.
fn groups() -> [(Kind, Value, Value); 3] {
    [
        (MACHINE_SET, json!({}), json!({})),
        (MACHINE_DEPLOYMENT, json!({}), json!({})),
        (MACHINE_DEPLOYMENT, on_delete(), at_version("v1.35.0")),
    ]
}

#[tokio::test]
async fn old_machine_is_drained_only_once_its_replacement_is_available_and_replicas_is_not_touched() {
    for (kind, extra, before) in groups() {
        let Replacing { env, history, old, new, .. } = start_replacing(kind, extra, before.clone()).await;
        let group = env.until_condition(kind, "g", "Replacing", "True/Replacing", &old).await;
        assert_eq!(group.status_reason("ScalingDown"), "False/NotScalingDown");
        env.after_next_plan().await;
        assert_eq!(env.get(NODE, &env.unique(&old)).await["spec"]["unschedulable"], Value::Null);
        assert_eq!(
            env.get(MACHINE, &new).await["spec"]["version"],
            before["spec"]["template"]["spec"]["version"]
        );

        env.pod("web", &env.unique(&old), json!({})).await;
        env.join(&new).await;
        promptly(env.finish_evicting("web")).await;
        env.until_gone(MACHINE, &old).await;
        let after = env.until(kind, "g", |it| it.condition("Replacing").is_null()).await;
        assert_eq!(
            (&after["spec"]["replicas"], &after["metadata"]["generation"]),
            (&json!(2), &group["metadata"]["generation"])
        );
        env.after_next_group_reconcile(kind).await;
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.fewest_available, record.deleted()), (1, 2, vec![&*old]));
    }
}

#[tokio::test]
async fn removing_the_annotation_deletes_the_replacement_and_keeps_the_old_machine() {
    for (kind, extra, before) in groups() {
        let Replacing { env, history, old, other, new, .. } = start_replacing(kind, extra, before).await;
        // This annotation alone must delete nothing.
        env.annotate(MACHINE, &other, DELETE_MACHINE, Some("")).await;
        // An unhealthy Machine must not be taken for the one too many.
        env.set_node_ready(&old, "False").await;
        env.until_condition(MACHINE, &old, "NodeReady", "False/NodeNotReady", "").await;
        env.annotate(MACHINE, &old, REPLACE, Some("false")).await;
        env.until_gone(MACHINE, &new).await;
        env.until(MACHINE, &old, |it| it.condition("Replacing").is_null()).await;
        env.until_event(&old, "ReplacementCalledOff").await;
        env.after_next_group_reconcile(kind).await;
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.deleted()), (1, vec![&*new]));
    }
}

#[tokio::test]
async fn calling_off_after_the_replacement_has_joined_deletes_the_replacement_and_no_other_machine() {
    let oldest_first = json!({"spec": {"deletion": {"order": "Oldest"}}});
    let Replacing { env, history, old, new, .. } =
        start_replacing(MACHINE_SET, oldest_first, json!({})).await;
    env.annotate(MACHINE, &old, PAUSED, Some("")).await;
    env.join(&new).await;
    env.patch(MACHINE, &old, json!({"metadata": {"annotations": {PAUSED: null, REPLACE: null}}})).await;
    env.until_gone(MACHINE, &new).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert_eq!(history.so_far(&env).await.deleted(), [&new]);
}

#[tokio::test]
async fn replacement_that_never_joins_is_tried_again_and_costs_neither_a_machine_nor_a_replica() {
    let Replacing { env, history, old, new, mut known, .. } =
        start_replacing(MACHINE_DEPLOYMENT, autoscaled(0, 5), json!({})).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", PROVISION_TIME_ANNOTATION, Some("8s")).await;
    let second = env.until_new_machine(&mut known).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", PROVISION_TIME_ANNOTATION, None).await;
    env.after_next_plan().await;
    assert_eq!(history.so_far(&env).await.deleted(), [&new]);
    env.join(&second).await;
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &[old]).await, 2);
    assert_eq!(history.so_far(&env).await.fewest_available, 2);
}

#[tokio::test]
async fn scale_down_takes_the_machine_that_the_autoscaler_chose_and_leaves_a_group_of_the_new_size() {
    let scenario = async |kind, chosen: &str| {
        let Replacing { env, history, old, other, new, .. } =
            start_replacing(kind, autoscaled(1, 5), json!({})).await;
        match chosen {
            "old" => env.annotate(MACHINE, &old, DELETE_MACHINE, Some("")).await,
            "other" => env.annotate(MACHINE, &other, DELETE_MACHINE, Some("")).await,
            _ => {}
        }
        env.patch(kind, "g", replicas(1)).await;
        if chosen == "other" {
            env.until_gone(MACHINE, &other).await;
            env.after_next_plan().await;
            assert!(env.is_intact(MACHINE, &old).await);
            env.join(&new).await;
        }
        env.until_gone(MACHINE, &old).await;
        assert_eq!(names(&env.until_settled(kind, 1).await), [if chosen == "other" { new } else { other }]);
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.fewest_available), (1, 1), "{chosen}");
    };
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        tokio::join!(scenario(kind, "old"), scenario(kind, "other"), scenario(kind, "none"));
    }
}

#[tokio::test]
async fn scale_down_that_takes_the_replacement_of_a_group_with_a_broken_machine_is_finished() {
    let Replacing { env, old, other, mut known, .. } =
        start_replacing(MACHINE_DEPLOYMENT, json!({}), json!({})).await;
    env.set_node_ready(&other, "False").await;
    env.until_condition(MACHINE, &other, "NodeReady", "False/NodeNotReady", "").await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    env.until_gone(MACHINE, &other).await;
    let new = env.until_new_machine(&mut known).await;
    assert!(env.is_intact(MACHINE, &old).await);
    env.join(&new).await;
    assert_eq!(names(&env.until_settled(MACHINE_DEPLOYMENT, 1).await), [new]);
}

#[tokio::test]
async fn replacement_beside_a_rollout_keeps_the_group_at_its_size() {
    let env = TestEnv::new().await;
    let machines = env.running_group(MACHINE_DEPLOYMENT, 3, json!({})).await;
    let history = History::begin(&env).await;
    env.annotate(MACHINE, machines[0].name(), REPLACE, Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    env.annotate(MACHINE, machines[2].name(), REPLACE, Some("")).await;
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    let record = history.so_far(&env).await;
    assert!(record.fewest_available == 3 && record.most <= 6, "{record:?}");
}

#[tokio::test]
async fn broken_machine_is_replaced_although_another_one_is_broken_too() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_SET, (2, 0), json!({})).await;
    for name in &known {
        env.set_node_ready(name, "Unknown").await;
    }
    env.annotate(MACHINE, &known[0], REPLACE, Some("")).await;
    let new = env.until_new_machine(&mut known).await;
    env.after_next_plan().await;
    assert!(env.is_intact(MACHINE, &known[0]).await);
    env.join(&new).await;
    env.until_gone(MACHINE, &known[0]).await;
}

#[tokio::test]
async fn machine_without_a_group_says_that_it_cannot_be_replaced() {
    let env = TestEnv::new().await;
    env.running_machine("m", annotated(REPLACE)).await;
    assert!(
        !env.until_replacing("m", "False/Requested", "only a replica of a MachineSet").await.is_deleting()
    );
    assert!(env.until_event("m", "ReplacementHeld").await.starts_with("Warning"));
}
