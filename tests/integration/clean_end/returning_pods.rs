//! Pods that come back to the cordoned Node after every eviction.

use std::collections::HashSet;

use crate::env::*;

/// Runs `steps` while a kubelet starts each new Pod, and stops each evicted Pod.
async fn with_kubelet<T>(env: &TestEnv, steps: impl Future<Output = T>) -> T {
    let kubelet = eventually("the steps", async || {
        for pod in env.list(POD).await {
            let ready =
                json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            match pod.is_deleting() {
                true => env.remove_pod(pod.name()).await,
                false => drop(env.try_patch(POD, &format!("{}/status", pod.name()), ready).await),
            }
        }
        Err(env.log())
    });
    tokio::select! { value = steps => value, never = kubelet => never }
}

async fn evicted_pods(env: &TestEnv, start: k8s_openapi::jiff::Timestamp) -> usize {
    let changes = env.changes_since(start).await;
    changes.iter().filter(|what| what.starts_with("create pods/eviction")).collect::<HashSet<_>>().len()
}

#[tokio::test]
async fn pod_that_tolerates_everything_is_left_after_three_rounds_with_an_event() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    env.patch(NODE, &node, labelled("only", &node)).await;
    let placement =
        json!({"nodeName": null, "nodeSelector": {"only": node}, "tolerations": [{"operator": "Exists"}]});
    env.controlled_pod(REPLICA_SET, "sticky", merged(env.pod_spec(&node), placement)).await;
    let start = now();
    env.delete(MACHINE, "m").await;
    with_kubelet(&env, env.until_event("m", "PodKeepsReturning")).await;
    with_kubelet(&env, env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "")).await;

    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.finish_removal("m").await;
    assert_eq!(evicted_pods(&env, start).await, 3);
}

#[tokio::test]
async fn pod_without_an_owner_that_an_operator_recreates_under_its_name_is_left_too() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.pod("slow", &node, json!({})).await;
    env.delete(MACHINE, "m").await;
    for _ in 0..3 {
        env.finish_evicting("app").await;
        env.pod("app", &node, json!({})).await;
    }
    env.finish_evicting("slow").await;
    env.finish_removal("m").await;
    assert!(env.is_intact(POD, "app").await);
}

#[tokio::test]
async fn returning_pods_are_not_left_while_their_pdb_cannot_lose_them_all() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.controlled_pod(REPLICA_SET, "db", env.pod_spec(&node)).await;
    env.patch(REPLICA_SET, "db", replicas(2)).await;
    with_kubelet(&env, env.until(REPLICA_SET, "db", |set| set["status"]["readyReplicas"] == 2)).await;
    env.pdb("quorum", "db", 1).await;
    env.delete(MACHINE, "m").await;
    with_kubelet(&env, env.until_deletion_waits("m", DRAINING, "keeps returning to the cordoned Node")).await;
    let is_held =
        |machine: &Value| machine.message("Deleting").matches("PodDisruptionBudget quorum").count() == 2;
    with_kubelet(&env, env.until(MACHINE, "m", is_held)).await;
    assert!(env.is_intact(SERVER, "m").await);

    env.delete(PDB, "quorum").await;
    with_kubelet(&env, env.finish_removal("m")).await;
}

#[tokio::test]
async fn two_drains_do_not_both_use_the_one_disruption_that_a_pdb_allows() {
    let env = TestEnv::new().await;
    for name in ["a", "b"] {
        let node = env.running_machine(name, json!({})).await;
        let template =
            merged(labelled("app", "db"), merged(labelled("on", name), json!({"spec": env.pod_spec(&node)})));
        env.until(SERVICE_ACCOUNT, "default", |_| true).await;
        env.create(
            REPLICA_SET,
            name,
            json!({"spec": {"selector": {"matchLabels": {"on": name}}, "template": template}}),
        )
        .await;
        with_kubelet(&env, env.until(REPLICA_SET, name, |set| set["status"]["readyReplicas"] == 1)).await;
    }
    env.pdb("quorum", "db", 1).await;
    env.delete(MACHINE, "a").await;
    with_kubelet(&env, env.until_deletion_waits("a", REMOVING, "")).await;

    // The Pod of `a` still counts as healthy.
    env.delete(MACHINE, "b").await;
    with_kubelet(&env, env.until_deletion_waits("b", DRAINING, "PodDisruptionBudget quorum cannot lose it"))
        .await;
    with_kubelet(&env, env.until(PDB, "quorum", |it| it["status"]["disruptionsAllowed"] == 1)).await;
    assert_eq!(env.after_next_reconcile("b").await.status_reason("Deleting"), DRAINING);

    env.delete(PDB, "quorum").await;
    with_kubelet(&env, env.finish_removal("b")).await;
}
