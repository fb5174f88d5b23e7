//! Creates and deletes workers that run real kubelets.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt};
use kube::{
    api::{DynamicObject, WatchEvent, WatchParams},
    runtime::wait::await_condition,
};

use super::*;

/// The time limit for deleting a Node after its container is removed. The node lifecycle controller needs 50
/// s to notice a missing kubelet.
const NODE_DELETION_LIMIT: Duration = Duration::from_secs(5);

/// Returns as soon as the watch event arrives, so that the caller can measure the delay.
async fn until_node_is_gone(env: &KindEnv, node: &str) {
    let gone = await_condition(env.api(NODE), node, |node: Option<&DynamicObject>| node.is_none());
    tokio::time::timeout(Duration::from_secs(120), gone).await.expect("the Node was not deleted").unwrap();
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn machine_deployment_creates_workers_that_join_and_run_pods() {
    let env = KindEnv::new().await;
    let special_characters = r#"it's "$(false)" `false` \ {{ join.token }}"#;
    let taints = json!([{"key": "dedicated", "value": "web", "effect": "NoSchedule"}]);
    let join = json!({
        "nodeName": "node-{{ join.machineName }}",
        "taints": taints,
        "kubeletArgs": [{"name": "max-pods", "value": "42"}, {"name": "eviction-hard", "value": "memory.available<1Mi"}],
        "preCommands": [format!("cat >>/root/boots <<'END'\n{special_characters}\nEND")],
    });
    env.create_workers(join, json!({})).await;
    let machines = env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let pods = env.create_web_pods(2).await;
    let capacity = env.get(CONTAINER_TEMPLATE, "workers-v1").await["status"]["capacity"].take();

    for machine in &machines {
        // Kubernetes removes its own taints from a new Node shortly after the Node becomes Ready.
        let node =
            env.until(NODE, &format!("node-{}", machine.name()), |it| it["spec"]["taints"] == taints).await;
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        assert_eq!(
            (&node["status"]["capacity"]["pods"], &node["status"]["capacity"]["cpu"]),
            (&json!("42"), &capacity["cpu"])
        );
        assert!(
            items(&machine["status"]["addresses"]).contains(&node["status"]["addresses"][0]),
            "{machine}"
        );
        assert_eq!(docker(&["exec", &container_of(machine), "cat", "/root/boots"]), special_characters);

        let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == node.name()).unwrap();
        let id = pod["status"]["containerStatuses"][0]["containerID"]
            .text()
            .strip_prefix("containerd://")
            .unwrap();
        let tasks = docker(&["exec", &container_of(machine), "ctr", "--namespace=k8s.io", "tasks", "ls"]);
        assert!(tasks.lines().any(|task| task.starts_with(id) && task.contains("RUNNING")), "{tasks}");
    }
    assert_eq!(env.tokens().await, [Value::Null; 0]);
    env.clean_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn deletion_respects_a_pdb_then_removes_the_container_and_then_the_node() {
    let env = KindEnv::new().await;
    env.create_workers(json!({}), json!({})).await;
    let machines = env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let pod = env.create_web_pods(1).await.remove(0);
    env.pdb("quorum", "web", 1).await;
    let machine = machines.iter().find(|it| pod["spec"]["nodeName"] == node_of(it)).unwrap();
    let (node, container) = (node_of(machine), container_of(machine));
    let (volume, start) = (volume_of(&container), env.api(NODE).list(&Default::default()).await.unwrap());

    env.delete(MACHINE, machine.name()).await;
    env.until_deletion_waits(machine.name(), DRAINING, "is blocked by PodDisruptionBudget").await;
    assert_eq!(env.get(NODE, node).await["spec"]["unschedulable"], true);
    assert!(env.is_intact(POD, pod.name()).await && inspect(&container, "State.Status") == "running");

    let began = now();
    env.patch(REPLICA_SET, "web", replicas(2)).await;
    until_node_is_gone(&env, node).await;
    let node_gone = now();
    assert!(!containers().contains(&container), "the Node was deleted before its container");
    assert_eq!(env.find(POD, pod.name()).await, None, "the Pod was not drained");
    let [since_exit, since_removal] =
        ["die", "destroy"].map(|event| node_gone.duration_since(event_time(&container, event, began)));
    println!(
        "the Node was deleted {since_exit:#} after its container exited, and {since_removal:#} after it was removed"
    );
    assert!(
        since_exit.is_positive()
            && since_exit.unsigned_abs() < 3 * NODE_DELETION_LIMIT
            && since_removal.unsigned_abs() < NODE_DELETION_LIMIT
    );

    env.until_gone(MACHINE, machine.name()).await;
    assert!(!has_volume(&volume));
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    env.until_all(POD, |pods| pods.len() == 2 && pods.iter().all(is_ready)).await;
    let watch_params =
        WatchParams::default().fields(&format!("metadata.name={node}")).timeout(2).disable_bookmarks();
    let replay = env.api(NODE).watch(&watch_params, &start.metadata.resource_version.unwrap()).await.unwrap();
    let events: Vec<_> = pin!(replay).by_ref().try_collect().await.unwrap();
    let (last, earlier) = events.split_last().unwrap();
    assert!(matches!(last, WatchEvent::Deleted(_)), "the Node was created again: {last:?}");
    let is_reachable = |event: &_| matches!(event, WatchEvent::Modified(it) if json!(it).condition("Ready")["status"] != "Unknown");
    assert!(earlier.iter().all(is_reachable), "{earlier:?}");
    env.clean_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn stopped_container_keeps_its_node_and_removed_container_is_replaced() {
    let env = KindEnv::new().await;
    // This version selects kubeadm's older config format, which the kubeadm in the image can still read.
    env.create_workers(
        json!({"preCommands": ["echo once >>/root/boots"]}),
        merged(replicas(1), at_version("v1.30.0")),
    )
    .await;
    let machine = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    let (name, node, container) = (machine.name(), node_of(&machine), container_of(&machine));
    let volume = volume_of(&container);
    until_booted(&container, 1).await;

    docker(&["stop", &container]);
    env.until_condition(MACHINE, name, "InfrastructureReady", "False/InstanceStopped", "start it, or delete")
        .await;
    assert!(env.is_intact(NODE, node).await);
    docker(&["start", &container]);
    env.until_condition(MACHINE, name, "InfrastructureReady", "True/Ready", "").await;
    until_booted(&container, 2).await;
    assert_eq!(docker(&["exec", &container, "cat", "/root/boots"]), "once");

    docker(&["rm", "--force", &container]);
    let removed = Instant::now();
    until_node_is_gone(&env, node).await;
    println!("the Node was deleted {:?} after `docker rm` returned", removed.elapsed());
    assert!(removed.elapsed() < NODE_DELETION_LIMIT);
    env.until_gone(MACHINE, name).await;
    assert!(!has_volume(&volume));
    let replacement = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    assert_eq!(containers(), [container_of(&replacement)]);
    env.clean_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn worker_that_cannot_join_is_removed_as_unregistered() {
    let env = KindEnv::new().await;
    let deployment = merged(merged(replicas(1), autoscaled(0, 3)), unregistered_policy("Ignore", "5s"));
    env.create_workers(json!({"preCommands": ["echo the disk is missing; false"]}), deployment).await;
    let name = env.until_count(MACHINE, 1).await[0].name().to_owned();
    let machine = env
        .until_condition(MACHINE, &name, "NodeReady", "Unknown/InspectionFailed", "waiting for a Node")
        .await;
    let container = container_of(&machine);
    eventually("the error in the container's log", async || {
        let console = docker(&["logs", &container]);
        if console.contains("the disk is missing") { Ok(()) } else { Err(console) }
    })
    .await;
    assert_eq!(env.tokens().await.len(), 1);

    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, std::slice::from_ref(&name), "Trim").await;
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &[name]).await, 0);
    assert_eq!((containers(), env.tokens().await), (vec![], vec![]));
    env.clean_up().await;
}

/// Custom bootstrap data. The instance does not finish shutting down while `/root/linger` exists.
const SLOW_SHUTDOWN_SCRIPT: &str = r#"#!/bin/sh
set -eu
systemd-run --unit=linger --property=RemainAfterExit=yes \
  --property='ExecStop=/bin/sh -c "while [ -e /root/linger ]; do sleep 0.1; done"' true
echo "KUBELET_EXTRA_ARGS=--provider-id=$(cat /etc/machinist/provider-id) --node-labels=example.com/pool=workers" >/etc/default/kubelet
kubeadm join '{{ join.endpoint }}' --token {{ join.token }} --discovery-token-ca-cert-hash {{ join.caHash }} \
  --node-name {{ join.machineName }} --skip-phases preflight
"#;

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn deletion_continues_after_a_controller_crash_and_a_helm_upgrade() {
    let env = KindEnv::new().await;
    env.create_workers(json!({"nodeLabels": null, "dataTemplate": SLOW_SHUTDOWN_SCRIPT}), json!({})).await;
    let [first, second] = <[_; 2]>::try_from(env.until_settled(MACHINE_DEPLOYMENT, 2).await).unwrap();
    let (container, other_container) = (container_of(&first), container_of(&second));
    let (volume, started) = (volume_of(&container), inspect(&other_container, "State.StartedAt"));

    docker(&["exec", &container, "touch", "/root/linger"]);
    env.annotate(MACHINE, first.name(), DELETE_MACHINE, Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    env.until_deletion_waits(first.name(), REMOVING, "the container is shutting down").await;
    for pod in env.controller_pods().await {
        let id =
            pod["status"]["containerStatuses"][0]["containerID"].text().trim_start_matches("containerd://");
        docker(&[
            "exec",
            &control_plane(),
            "ctr",
            "--namespace=k8s.io",
            "tasks",
            "kill",
            "--signal=KILL",
            id,
        ]);
    }
    assert!(env.is_intact(NODE, node_of(&first)).await && containers().contains(&container));
    docker(&["exec", &container, "sh", "-c", "(sleep 1; rm /root/linger) >/dev/null 2>&1 &"]);
    env.until_gone(MACHINE, first.name()).await;
    assert_eq!((env.find(NODE, node_of(&first)).await, containers()), (None, vec![other_container.clone()]));
    assert!(!has_volume(&volume));
    let was_killed =
        |pod: &Value| pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 137;
    let old_pods = env.until_controller_pods(|pods| pods.iter().any(was_killed)).await;

    let pod = env.create_web_pods(1).await.remove(0);
    env.pdb("quorum", "web", 1).await;
    env.delete(MACHINE, second.name()).await;
    let waiting =
        env.until_deletion_waits(second.name(), DRAINING, "is blocked by PodDisruptionBudget").await;
    env.helm_upgrade("logFormat=text,podAnnotations.upgraded=yes");
    env.until_controller_pods(|pods| !names(&old_pods).iter().any(|old| names(pods).contains(old))).await;
    let still_waiting = env.after_next_reconcile(second.name()).await;
    assert_eq!(
        still_waiting.message("Deleting"),
        waiting.message("Deleting"),
        "the upgrade reset the start time of the wait"
    );
    assert!(env.is_intact(POD, pod.name()).await && inspect(&other_container, "State.StartedAt") == started);

    env.delete(PDB, "quorum").await;
    env.until_gone(MACHINE, second.name()).await;
    let replacement = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    assert_eq!(
        (env.find(NODE, node_of(&second)).await, containers()),
        (None, vec![container_of(&replacement)])
    );
    env.clean_up().await;
}
