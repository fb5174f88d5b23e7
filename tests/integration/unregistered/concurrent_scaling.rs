//! Another client, such as cluster-autoscaler, changes `replicas` during a removal.

use crate::env::*;

/// Scales down as cluster-autoscaler does: annotates the Machine, and then writes an absolute replica count
/// that is based on an earlier read.
async fn autoscale(env: &TestEnv, kind: Kind, machine: &str, count: usize) {
    env.annotate(MACHINE, machine, DELETE_MACHINE, Some("now")).await;
    env.patch(kind, "g", replicas(count)).await;
}

async fn assert_only_unregistered_deleted(env: &TestEnv, kind: Kind, dead: &[String], history: History) {
    assert_eq!(env.replicas_without(kind, dead).await, 2);
    assert_eq!(env.after_next_group_reconcile(kind).await["spec"]["replicas"], 2);
    let record = history.so_far(env).await;
    assert_eq!((record.created, record.deleted()), (0, vec![&*dead[0]]));
}

/// The autoscaler chooses the same Machine while one of the controller's writes is in flight. That write is
/// the `method` request for the Machine or, if `at_replicas_patch`, the MachineDeployment patch that follows
/// it.
async fn race(method: &'static str, at_replicas_patch: bool) {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    let (history, mut call) =
        (History::begin(&env).await, proxy.delay(method, &format!("machines/{}", dead[0])));
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;
    if at_replicas_patch {
        drop(call.await);
        call = proxy.delay("PATCH", "machinedeployments/g");
    }
    let call = call.await;
    autoscale(&env, MACHINE_DEPLOYMENT, &dead[0], 2).await;
    drop(call);
    assert_only_unregistered_deleted(&env, MACHINE_DEPLOYMENT, &dead, history).await;
}

#[tokio::test]
async fn replicas_is_lowered_once_if_the_autoscaler_acts_just_before_the_finalizer_is_added() {
    race("PATCH", false).await;
}

#[tokio::test]
async fn replicas_is_lowered_once_if_the_autoscaler_acts_between_the_finalizer_and_the_delete() {
    race("DELETE", false).await;
}

#[tokio::test]
async fn replicas_is_lowered_once_if_the_autoscaler_acts_just_before_the_replicas_patch() {
    race("DELETE", true).await;
}

#[tokio::test]
async fn replicas_is_lowered_once_if_the_autoscaler_acts_after_the_delete_or_the_replicas_patch() {
    let scenario = async |replicas_is_lowered: bool| {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 1), autoscaled(0, 5)).await;
        let history = History::begin(&env).await;
        env.block_server_deletion(&dead[0]).await;
        env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Trim").await;
        env.until_deleting_with_finalizer(&dead[0]).await;
        env.until(MACHINE_DEPLOYMENT, "g", |group| !replicas_is_lowered || group["spec"]["replicas"] == 2)
            .await;
        autoscale(&env, MACHINE_DEPLOYMENT, &dead[0], 2).await;
        env.finish_deleting(SERVER, &dead[0]).await;
        assert_only_unregistered_deleted(&env, MACHINE_DEPLOYMENT, &dead, history).await;
    };
    tokio::join!(scenario(false), scenario(true));
}

#[tokio::test]
async fn trim_does_not_delete_a_healthy_machine_with_a_leftover_delete_machine_annotation() {
    let scenario = async |kind| {
        let env = TestEnv::new().await;
        let (healthy, dead) = env.mixed_group(kind, (2, 1), autoscaled(0, 5)).await;
        env.annotate(MACHINE, &healthy[0], DELETE_MACHINE, Some("")).await;
        let history = History::begin(&env).await;
        env.set_policy_once_overdue(kind, &dead, "Trim").await;
        assert_only_unregistered_deleted(&env, kind, &dead, history).await;
    };
    tokio::join!(scenario(MACHINE_DEPLOYMENT), scenario(MACHINE_SET));
}

#[tokio::test]
async fn concurrent_scale_down_keeps_its_replica_count_and_its_choice_of_machine() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 1), autoscaled(0, 5)).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    let deletion = proxy.delay("DELETE", &format!("machines/{}", dead[0]));
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;
    drop(deletion.await);
    let replicas_patch = proxy.delay("PATCH", "machinedeployments/g").await;
    autoscale(&env, MACHINE_DEPLOYMENT, &healthy[1], 3).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;
    drop(replicas_patch);
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &[dead[0].clone(), healthy[1].clone()]).await, 3);
    let remaining = names(&env.until_count(MACHINE, 3).await);
    assert!(remaining.contains(&healthy[0]) && remaining.contains(&healthy[2]), "{remaining:?}");
}
