//! Tests with the real cluster-autoscaler.

use std::fs;

use super::{BackgroundProcess, clean_up, program};
use crate::env::*;

const ROLE: &str = include_str!("../../../docs/examples/autoscaler-role.yaml");

/// Starts cluster-autoscaler. It accesses the groups with only the permissions of the documented Role.
async fn start_autoscaler(env: &TestEnv, flags: &[&str]) -> BackgroundProcess {
    let namespace = &env.namespace;
    let role = ROLE
        .replace("[infrastructure.", "[provider.example, infrastructure.")
        .replace("localmachinetemplates", "localmachinetemplates, servertemplates");
    assert!(role.contains("provider.example") && role.contains("servertemplates"), "{role}");
    env.kubectl.run(&["apply", "-n", namespace, "-f", "-"], &role).await.unwrap();
    let binding = [
        "create",
        "rolebinding",
        "it",
        "--role=cluster-autoscaler-groups",
        "--user=autoscaler",
        "-n",
        namespace,
    ];
    env.kubectl.run(&binding, "").await.unwrap();
    let (mut kubeconfig, file) = (env.kubeconfig(), env.dir.join("autoscaler-kubeconfig"));
    kubeconfig["users"][0]["user"]["as"] = json!("autoscaler");
    kubeconfig["users"][0]["user"]["as-groups"] = json!([]);
    fs::write(&file, kubeconfig.to_string()).unwrap();

    let mut command = program(env, "INTEROP_AUTOSCALER");
    command.arg("--cloud-provider=clusterapi").arg(format!("--cloud-config={}", file.display()));
    command.arg(format!("--node-group-auto-discovery=clusterapi:namespace={namespace},clusterName=main"));
    command.args([
        "--namespace",
        namespace,
        "--address=127.0.0.1:0",
        "--leader-elect=false",
        "--scan-interval=1s",
        "--v=1",
    ]);
    command.args([
        "--scale-down-unneeded-time=2s",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=1s",
    ]);
    BackgroundProcess::start(env, command.arg("--node-delete-delay-after-taint=0s").args(flags))
}

/// Creates a Pod that is so large that it needs its own Node.
async fn large_pod(env: &TestEnv, name: &str) {
    env.until(SERVICE_ACCOUNT, "default", |_| true).await;
    let container = json!({"name": "app", "image": "none", "resources": {"requests": {"cpu": "3"}}});
    env.create(POD, name, json!({"spec": {"containers": [container]}})).await;
}

async fn until_running(env: &TestEnv, count: usize) -> Vec<Value> {
    env.until_all(POD, |pods| {
        pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running")
    })
    .await
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn autoscaler_scales_up_for_pending_pods_and_the_scale_down_deletes_the_node_that_it_chose() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, autoscaled(1, 5)).await;
    let (history, _autoscaler) = (History::begin(&env).await, start_autoscaler(&env, &[]).await);
    for name in ["a", "b", "c"] {
        large_pod(&env, name).await;
    }
    let pods = until_running(&env, 3).await;
    let machines = env.until_settled(MACHINE_DEPLOYMENT, 3).await;

    // Without the autoscaler's annotation, the MachineSet would delete this Machine last.
    let idle = &machines[2];
    env.remove_pod(pods.iter().find(|pod| pod["spec"]["nodeName"] == node_of(idle)).unwrap().name()).await;
    env.until_gone(NODE, node_of(idle)).await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    until_running(&env, 2).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted(), env.instance_count()), (2, vec![idle.name()], 2));
    clean_up(&env).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn autoscaler_scales_from_zero_using_the_template_capacity_and_back_to_zero() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 0, autoscaled(0, 5)).await;
    env.until(LOCAL_TEMPLATE, "good", |template| template["status"]["capacity"].is_object()).await;
    let (history, _autoscaler) = (History::begin(&env).await, start_autoscaler(&env, &[]).await);
    large_pod(&env, "a").await;
    let node = until_running(&env, 1).await[0]["spec"]["nodeName"].clone();
    assert_eq!(node, node_of(&env.until_settled(MACHINE_DEPLOYMENT, 1).await[0]));

    env.remove_pod("a").await;
    env.until_settled(MACHINE_DEPLOYMENT, 0).await;
    assert_eq!((env.find(NODE, node.text()).await, history.so_far(&env).await.created), (None, 1));
    clean_up(&env).await;
}

/// Creates three Machines that never join, in a group with a minimum size of one. Starts an autoscaler that
/// tries to remove them after 3 s.
async fn three_unregistered(env: &TestEnv, flags: &[&str]) -> (History, BackgroundProcess) {
    env.group(MACHINE_DEPLOYMENT, 3, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    env.until_count(MACHINE, 3).await;
    // The autoscaler does nothing in a cluster that has no ready Node.
    env.running_local_machine("bystander").await;
    (
        History::begin(env).await,
        start_autoscaler(env, &[&["--max-node-provision-time=3s"], flags].concat()).await,
    )
}

async fn until_size_then_clean_up(env: &TestEnv, remaining: usize) {
    let has_settled =
        |group: &Value| [&group["spec"]["replicas"], &group["status"]["replicas"]] == [remaining; 2];
    env.until(MACHINE_DEPLOYMENT, "g", has_settled).await;
    env.until_all(MACHINE, |machines| {
        machines.len() == remaining + 1 && !machines.iter().any(Object::is_deleting)
    })
    .await;
    eventually("the expected number of instances", async || {
        (env.instance_count() == remaining + 1).then_some(()).ok_or(String::new())
    })
    .await;
    env.delete(MACHINE, "bystander").await;
    env.until_gone(MACHINE, "bystander").await;
    clean_up(env).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn force_policy_removes_the_unregistered_machine_that_the_autoscaler_leaves() {
    let env = TestEnv::new().await;
    let (history, _autoscaler) = three_unregistered(&env, &[]).await;
    let last = names(&env.until_count(MACHINE, 2).await[1..]);
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &last, "Force").await;
    assert!(env.until_event("g", "ReplicasLowered").await.contains("from 1 to 0"));
    assert_eq!(history.so_far(&env).await.created, 0);
    until_size_then_clean_up(&env, 0).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn trim_policy_reaches_the_minimum_size_when_the_autoscalers_force_flag_removes_nothing() {
    let env = TestEnv::new().await;
    let (history, autoscaler) = three_unregistered(&env, &["--force-delete-unregistered-nodes"]).await;
    autoscaler.until_logged("unable to delete 3 machines").await;
    assert!(history.so_far(&env).await.deleted().is_empty());
    env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, Some("1s")).await;
    // Once two Machines are gone, the autoscaler can remove the third. If it lowers `replicas` before
    // machinist does, the two Machines that machinist deleted are replaced.
    env.until(MACHINE_DEPLOYMENT, "g", |group| {
        group["spec"]["replicas"] == 1 && group.status_reason(UNREGISTERED) == "True/AtMinimumSize"
    })
    .await;
    println!("{} replacement Machines were created", history.so_far(&env).await.created);
    until_size_then_clean_up(&env, 1).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn no_healthy_machine_is_deleted_when_both_controllers_remove_the_same_unregistered_machines() {
    // Each log line is a moment at which to enable the policy, from well before the autoscaler's first write
    // to the middle of its writes.
    for log_line in
        ["3 unregistered nodes present", "Marking unregistered node", "Removing 3 unregistered", ""]
    {
        let env = TestEnv::new().await;
        let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 3), autoscaled(1, 9)).await;
        env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
        let history = History::begin(&env).await;
        let autoscaler =
            start_autoscaler(&env, &["--max-node-provision-time=3s", "--scale-down-unneeded-time=1h"]).await;
        autoscaler.until_logged(log_line).await;
        env.until(MACHINE_DEPLOYMENT, "g", |group| !log_line.is_empty() || group["spec"]["replicas"] != 5)
            .await;
        env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;

        // The controller that loses the race may cause a replacement Machine, which never joins either.
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["spec"]["replicas"] == 2).await;
        env.until_all(MACHINE, |machines| names(machines) == healthy).await;
        assert_eq!(env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await["spec"]["replicas"], 2);
        let (record, decrements) = (history.so_far(&env).await, env.log().matches("ReplicasLowered").count());
        println!(
            "after {log_line:?}: machinist lowered replicas {decrements} times; {} Machines were created",
            record.created
        );
        clean_up(&env).await;
    }
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn replacement_beside_the_autoscaler_keeps_replicas_even_if_the_first_new_machine_never_joins() {
    let env = TestEnv::new().await;
    let provision_time = json!({"metadata": {"annotations": {PROVISION_TIME_ANNOTATION: "40s"}}});
    let old = env.running_group(MACHINE_SET, 2, merged(autoscaled(1, 5), provision_time)).await;
    for name in ["a", "b"] {
        large_pod(&env, name).await;
    }
    until_running(&env, 2).await;
    let (history, _autoscaler) = (History::begin(&env).await, start_autoscaler(&env, &[]).await);

    // In a MachineSet, a new template affects only new Machines.
    env.change_group(MACHINE_SET, made_from(LOCAL_TEMPLATE, "bad")).await;
    env.annotate(MACHINE, old[0].name(), REPLACE, Some("")).await;
    let never_joins = env.until_new_machine(&mut names(&old)).await;
    let group = env.change_group(MACHINE_SET, made_from(LOCAL_TEMPLATE, "good")).await;
    // It is deleted shortly before its provision time is over.
    until_after(created(&env.get(MACHINE, &never_joins).await) + std::time::Duration::from_secs(30)).await;
    env.until_gone(MACHINE, &never_joins).await;
    env.until_all(MACHINE, |all| all.iter().all(|it| it.name() != old[0].name() || it.is_deleting())).await;
    assert_eq!(env.get(MACHINE_SET, "g").await["metadata"]["generation"], group["metadata"]["generation"]);
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted().len(), record.fewest_available), (2, 2, 2));
    env.delete(MACHINE_SET, "g").await;
    env.until_count(MACHINE, 0).await;
}
