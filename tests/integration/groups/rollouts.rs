//! Rollouts from one Machine template to the next.

use crate::env::*;

const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";

fn is_tainted(node: &Value) -> bool {
    node["spec"]["taints"].to_string().contains("node.cluster.x-k8s.io/outdated-revision")
}

#[tokio::test]
async fn rolling_update_replaces_every_machine_within_max_surge_and_max_unavailable() {
    for (strategy, most, fewest) in [(json!({}), 4, 3), (rolling(0, "34%"), 3, 2), (rolling("34%", 0), 5, 3)]
    {
        let env = TestEnv::new().await;
        let old = env.running_group(MACHINE_DEPLOYMENT, 3, merged(strategy, at_version("v1.34.3"))).await;
        let history = History::begin(&env).await;
        env.change_group(MACHINE_DEPLOYMENT, at_version("1.34.3")).await;
        assert_eq!(
            env.list(MACHINE_SET).await.len(),
            1,
            "a version without the v prefix must not start a rollout"
        );

        env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
        let new = env.until_settled(MACHINE_DEPLOYMENT, 3).await;
        assert!(new.iter().all(|machine| machine["status"]["nodeInfo"]["kubeletVersion"] == "v1.35.0"));
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.most, record.fewest_available), (3, most, fewest));
        assert_eq!(record.deleted(), names(&old));
        let set = env.until_count(MACHINE_SET, 1).await.remove(0);
        let group =
            env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["upToDateReplicas"] == 3).await;
        assert_eq!([&set, &group].map(|it| it["metadata"]["annotations"][REVISION].text()), ["2"; 2]);
        assert_eq!(env.instance_count(), 3);
    }
}

#[tokio::test]
async fn rollout_to_a_bad_template_and_back_deletes_no_healthy_machine() {
    let env = TestEnv::new().await;
    let history = History::begin(&env).await;
    let (good, bad) = env.stalled_rollout().await;
    env.until(NODE, node_of(&good[0]), is_tainted).await;
    env.until_condition(MACHINE, good[0].name(), "UpToDate", "False/NotUpToDate", "bad required").await;
    env.until_condition(
        MACHINE_DEPLOYMENT,
        "g",
        "MachinesReady",
        "Unknown/ReadyUnknown",
        "waiting for a Node",
    )
    .await;
    let group = env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    assert_eq!(
        [group.status_reason("RollingOut"), group.status_reason("Available")],
        ["True/RollingOut", "True/Available"]
    );

    env.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    assert_eq!(names(&env.until_settled(MACHINE_DEPLOYMENT, 3).await), names(&good));
    env.until(NODE, node_of(&good[0]), |node| !is_tainted(node)).await;
    assert_eq!(env.until_count(MACHINE_SET, 1).await[0]["metadata"]["annotations"][REVISION], "3");
    let record = history.so_far(&env).await;
    assert_eq!(record.deleted(), names(&bad));
    assert_eq!((record.created, env.instance_count()), (5, 3));
}

#[tokio::test]
async fn stalled_rollout_continues_to_a_third_template() {
    let env = TestEnv::new().await;
    env.stalled_rollout().await;
    let history = History::begin(&env).await;
    env.local_template("mended", json!({})).await;
    env.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "mended")).await;
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted().len(), record.fewest_available), (3, 5, 3));
}

#[tokio::test]
async fn on_delete_strategy_replaces_only_machines_that_a_user_deletes() {
    let env = TestEnv::new().await;
    let old = env
        .running_group(
            MACHINE_DEPLOYMENT,
            2,
            json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}}),
        )
        .await;
    let history = History::begin(&env).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    for (done, machine) in old.iter().enumerate() {
        env.until(MACHINE_DEPLOYMENT, "g", |it| {
            it.message("RollingOut").contains("OnDelete") && it["status"]["upToDateReplicas"] == done
        })
        .await;
        let group = env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        assert_eq!(
            (history.so_far(&env).await.created, &*group.status_reason("Blocked")),
            (done, "False/NotBlocked")
        );
        env.delete(MACHINE, machine.name()).await;
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["upToDateReplicas"] == done + 1).await;
    }
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.most), (2, 2));
}

#[tokio::test]
async fn paused_machine_deployment_scales_but_does_not_roll_out() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, at_version("v1.34.3")).await;
    env.patch(
        MACHINE_DEPLOYMENT,
        "g",
        merged(at_version("v1.35.0"), json!({"spec": {"paused": true, "replicas": 2}})),
    )
    .await;
    let is_old = |it: &Value| {
        it["spec"]["version"] == "v1.34.3" && it.status_reason("UpToDate") == "False/NotUpToDate"
    };
    env.until_all(MACHINE, |machines| machines.len() == 2 && machines.iter().all(is_old)).await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "RollingOut", "True/RollingOut", "spec.paused").await;
    assert_eq!(env.list(MACHINE_SET).await.len(), 1);
    env.patch(MACHINE_DEPLOYMENT, "g", json!({"spec": {"paused": false}})).await;
    assert_eq!(env.until_settled(MACHINE_DEPLOYMENT, 2).await[0]["spec"]["version"], "v1.35.0");
}

#[tokio::test]
async fn rollout_after_replaces_the_machines_once_at_the_given_time() {
    let env = TestEnv::new().await;
    let old = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
    let (history, after) =
        (History::begin(&env).await, format!("{:.0}", now() + std::time::Duration::from_secs(3)));
    env.patch(MACHINE_DEPLOYMENT, "g", json!({"spec": {"rollout": {"after": after}}})).await;
    env.until_gone(MACHINE, old.name()).await;
    let new = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    assert!(new["metadata"]["creationTimestamp"].text() >= &*after);
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    assert_eq!(history.so_far(&env).await.created, 1);
}

#[tokio::test]
async fn paused_rollout_scales_by_exactly_the_change_in_replicas() {
    let env = TestEnv::new().await;
    let (old, new) = env.stalled_rollout().await;
    env.change_group(MACHINE_DEPLOYMENT, json!({"spec": {"paused": true}})).await;
    let history = History::begin(&env).await;
    env.annotate(MACHINE, new[1].name(), DELETE_MACHINE, Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    env.until_gone(MACHINE, new[1].name()).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(3)).await;
    env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["availableReplicas"] == old.len() + 1).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted()), (1, vec![new[1].name()]));
}
