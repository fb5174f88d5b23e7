use std::fs;

use super::{Running, clear_up, program};
use crate::env::*;

const ROLE: &str = include_str!("../../../docs/examples/autoscaler-role.yaml");

/// It reaches the groups with only the rights that the manual gives it.
async fn start(env: &TestEnv, flags: &[&str]) -> Running {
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
    Running::start(env, command.arg("--node-delete-delay-after-taint=0s").args(flags))
}

/// A Pod that needs a Node to itself.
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
async fn it_scales_up_for_pending_pods_and_down_by_the_node_that_it_chose() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, autoscaled(1, 5)).await;
    let (history, _autoscaler) = (History::begin(&env).await, start(&env, &[]).await);
    for name in ["a", "b", "c"] {
        large_pod(&env, name).await;
    }
    let pods = until_running(&env, 3).await;
    let machines = env.until_settled(MACHINE_DEPLOYMENT, 3).await;

    // Left to itself, the set would take this one last.
    let idle = &machines[2];
    env.remove_pod(pods.iter().find(|pod| pod["spec"]["nodeName"] == node_of(idle)).unwrap().name()).await;
    env.until_gone(NODE, node_of(idle)).await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    until_running(&env, 2).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted(), env.instance_count()), (2, vec![idle.name()], 2));
    clear_up(&env).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn it_scales_up_from_zero_on_the_capacity_in_the_template_and_back_down() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 0, autoscaled(0, 5)).await;
    env.until(LOCAL_TEMPLATE, "good", |template| template["status"]["capacity"].is_object()).await;
    let (history, _autoscaler) = (History::begin(&env).await, start(&env, &[]).await);
    large_pod(&env, "a").await;
    let node = until_running(&env, 1).await[0]["spec"]["nodeName"].clone();
    assert_eq!(node, node_of(&env.until_settled(MACHINE_DEPLOYMENT, 1).await[0]));

    env.remove_pod("a").await;
    env.until_settled(MACHINE_DEPLOYMENT, 0).await;
    assert_eq!((env.find(NODE, node.text()).await, history.so_far(&env).await.created), (None, 1));
    clear_up(&env).await;
}

/// Three instances that never join, over a minimum of one, and an autoscaler that gives up on them after 3 s.
async fn three_dead(env: &TestEnv, flags: &[&str]) -> (History, Running) {
    env.group(MACHINE_DEPLOYMENT, 3, merged(made_from(LOCAL_TEMPLATE, "bad"), autoscaled(1, 5))).await;
    env.until_count(MACHINE, 3).await;
    // It does nothing in a cluster that has no ready Node.
    env.running_local_machine("bystander").await;
    (History::begin(env).await, start(env, &[&["--max-node-provision-time=3s"], flags].concat()).await)
}

async fn ends_with(env: &TestEnv, left: usize) {
    let has_settled = |group: &Value| [&group["spec"]["replicas"], &group["status"]["replicas"]] == [left; 2];
    env.until(MACHINE_DEPLOYMENT, "g", has_settled).await;
    env.until_all(MACHINE, |machines| {
        machines.len() == left + 1 && !machines.iter().any(Object::is_deleting)
    })
    .await;
    eventually("the instances", async || {
        (env.instance_count() == left + 1).then_some(()).ok_or(String::new())
    })
    .await;
    env.delete(MACHINE, "bystander").await;
    env.until_gone(MACHINE, "bystander").await;
    clear_up(env).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn of_three_dead_it_leaves_one_and_force_takes_that() {
    let env = TestEnv::new().await;
    let (history, _autoscaler) = three_dead(&env, &[]).await;
    let last = names(&env.until_count(MACHINE, 2).await[1..]);
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &last, "Force").await;
    assert!(env.until_event("g", "ReplicasLowered").await.contains("from 1 to 0"));
    assert_eq!(history.so_far(&env).await.created, 0);
    ends_with(&env, 0).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn with_its_force_flag_it_refuses_all_three_and_trim_gets_the_group_to_its_minimum() {
    let env = TestEnv::new().await;
    let (history, autoscaler) = three_dead(&env, &["--force-delete-unregistered-nodes"]).await;
    autoscaler.until_logged("unable to delete 3 machines").await;
    assert!(history.so_far(&env).await.deleted().is_empty());
    env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, Some("1s")).await;
    // With two gone it can take the third. If it lowers the count before we do, our two are replaced.
    env.until(MACHINE_DEPLOYMENT, "g", |group| {
        group["spec"]["replicas"] == 1 && group.status_reason(UNREGISTERED) == "True/AtMinimumSize"
    })
    .await;
    println!("{} Machines were made on the way", history.so_far(&env).await.created);
    ends_with(&env, 1).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn when_both_go_for_the_same_dead_machines_no_healthy_one_goes() {
    // From well before its first write to the midst of them.
    for cue in ["3 unregistered nodes present", "Marking unregistered node", "Removing 3 unregistered", ""] {
        let env = TestEnv::new().await;
        let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 3), autoscaled(1, 9)).await;
        env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
        let history = History::begin(&env).await;
        let autoscaler =
            start(&env, &["--max-node-provision-time=3s", "--scale-down-unneeded-time=1h"]).await;
        autoscaler.until_logged(cue).await;
        env.until(MACHINE_DEPLOYMENT, "g", |group| !cue.is_empty() || group["spec"]["replicas"] != 5).await;
        env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;

        // Whoever loses the race may leave a replacement, which is dead too.
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["spec"]["replicas"] == 2).await;
        env.until_all(MACHINE, |machines| names(machines) == healthy).await;
        assert_eq!(env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await["spec"]["replicas"], 2);
        let (record, ours) = (history.so_far(&env).await, env.log().matches("ReplicasLowered").count());
        assert!(record.deleted().iter().all(|name| !healthy.iter().any(|it| it == name)));
        println!(
            "after {cue:?}: we lowered the count {ours} times, and {} Machines were made",
            record.created
        );
        clear_up(&env).await;
    }
}
