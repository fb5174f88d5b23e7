//! Others change the count too.

use crate::env::*;

/// As the autoscaler does it: a mark, and then an absolute count from what it saw earlier.
async fn autoscale(env: &TestEnv, kind: Kind, victim: &str, count: usize) {
    env.annotate(MACHINE, victim, DELETE_MACHINE, Some("now")).await;
    env.patch(kind, "g", replicas(count)).await;
}

async fn only_the_dead_went(env: &TestEnv, kind: Kind, dead: &[String], history: History) {
    assert_eq!(env.replicas_without(kind, dead).await, 2);
    assert_eq!(env.after_next_group_reconcile(kind).await["spec"]["replicas"], 2);
    let record = history.so_far(env).await;
    assert_eq!((record.created, record.deleted()), (0, vec![&*dead[0]]));
}

/// The autoscaler chooses the same Machine just as one of our writes is on its way.
async fn race(method: &'static str, of_group: bool) {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    let (history, mut call) =
        (History::begin(&env).await, proxy.delay(method, &format!("machines/{}", dead[0])));
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;
    if of_group {
        drop(call.await);
        call = proxy.delay("PATCH", "machinedeployments/g");
    }
    let call = call.await;
    autoscale(&env, MACHINE_DEPLOYMENT, &dead[0], 2).await;
    drop(call);
    only_the_dead_went(&env, MACHINE_DEPLOYMENT, &dead, history).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_just_before_our_hold_pays_alone() {
    race("PATCH", false).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_between_our_hold_and_our_delete_pays_alone() {
    race("DELETE", false).await;
}

#[tokio::test]
async fn an_autoscaler_that_overtakes_our_lowering_pays_alone() {
    race("DELETE", true).await;
}

#[tokio::test]
async fn an_autoscaler_that_comes_after_our_delete_or_our_lowering_does_not_add_to_it() {
    let story = async |count_is_lowered: bool| {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
        let history = History::begin(&env).await;
        env.block_server_deletion(&dead[0]).await;
        env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Trim").await;
        env.until_deleting_with_finalizer(&dead[0]).await;
        env.until(MACHINE_DEPLOYMENT, "g", |group| !count_is_lowered || group["spec"]["replicas"] == 2).await;
        autoscale(&env, MACHINE_DEPLOYMENT, &dead[0], 2).await;
        env.finish_deleting(SERVER, &dead[0]).await;
        only_the_dead_went(&env, MACHINE_DEPLOYMENT, &dead, history).await;
    };
    tokio::join!(story(false), story(true));
}

#[tokio::test]
async fn a_healthy_machine_with_a_forgotten_mark_does_not_pay_for_a_dead_one() {
    let story = async |kind| {
        let env = TestEnv::new().await;
        let (healthy, dead) = env.mixed_group(kind, (2, 1), autoscaled(0, 5)).await;
        env.annotate(MACHINE, &healthy[0], DELETE_MACHINE, Some("")).await;
        let history = History::begin(&env).await;
        env.set_policy_once_overdue(kind, &dead, "Trim").await;
        only_the_dead_went(&env, kind, &dead, history).await;
    };
    tokio::join!(story(MACHINE_DEPLOYMENT), story(MACHINE_SET));
}

#[tokio::test]
async fn a_count_that_another_changes_meanwhile_is_theirs_and_so_is_the_victim() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 1), autoscaled(0, 5)).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    let deletion = proxy.delay("DELETE", &format!("machines/{}", dead[0]));
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;
    drop(deletion.await);
    let lowering = proxy.delay("PATCH", "machinedeployments/g").await;
    autoscale(&env, MACHINE_DEPLOYMENT, &healthy[1], 3).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;
    drop(lowering);
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &[dead[0].clone(), healthy[1].clone()]).await, 3);
    let left = names(&env.until_count(MACHINE, 3).await);
    assert!(left.contains(&healthy[0]) && left.contains(&healthy[2]), "{left:?}");
}
