//! A worker's life and its ends.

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

/// The node-lifecycle controller would not even have noticed by then: its grace period is 50 s.
const PROMPT: Duration = Duration::from_secs(5);

/// Ends at the watch event, so that it can be timed.
async fn until_node_is_gone(site: &Site, node: &str) {
    let gone = await_condition(site.api(NODE), node, |node: Option<&DynamicObject>| node.is_none());
    tokio::time::timeout(Duration::from_secs(120), gone).await.expect("the Node has stayed").unwrap();
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn a_group_adds_workers_that_join_and_run_pods() {
    let site = Site::new().await;
    let odd = r#"it's "$(false)" `false` \ {{ join.token }}"#;
    let taints = json!([{"key": "dedicated", "value": "web", "effect": "NoSchedule"}]);
    let join = json!({
        "nodeName": "node-{{ join.machineName }}",
        "taints": taints,
        "kubeletArgs": [{"name": "max-pods", "value": "42"}, {"name": "eviction-hard", "value": "memory.available<1Mi"}],
        "preCommands": [format!("cat >>/root/boots <<'END'\n{odd}\nEND")],
    });
    site.workers(join, json!({})).await;
    let machines = site.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let pods = site.application(2).await;
    let capacity = site.get(CONTAINER_TEMPLATE, "workers-v1").await["status"]["capacity"].take();

    for machine in &machines {
        // Kubernetes takes its own taints off a new Node a little after it is Ready.
        let node =
            site.until(NODE, &format!("node-{}", machine.name()), |it| it["spec"]["taints"] == taints).await;
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        assert_eq!(
            (&node["status"]["capacity"]["pods"], &node["status"]["capacity"]["cpu"]),
            (&json!("42"), &capacity["cpu"])
        );
        assert!(
            items(&machine["status"]["addresses"]).contains(&node["status"]["addresses"][0]),
            "{machine}"
        );
        assert_eq!(docker(&["exec", &container_of(machine), "cat", "/root/boots"]), odd);

        let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == node.name()).unwrap();
        let id = pod["status"]["containerStatuses"][0]["containerID"]
            .text()
            .strip_prefix("containerd://")
            .unwrap();
        let tasks = docker(&["exec", &container_of(machine), "ctr", "--namespace=k8s.io", "tasks", "ls"]);
        assert!(tasks.lines().any(|task| task.starts_with(id) && task.contains("RUNNING")), "{tasks}");
    }
    assert_eq!(site.tokens().await, [Value::Null; 0]);
    site.clear_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn a_deletion_drains_under_a_budget_and_removes_the_container_and_then_the_node_for_good() {
    let site = Site::new().await;
    site.workers(json!({}), json!({})).await;
    let machines = site.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let pod = site.application(1).await.remove(0);
    site.pdb("quorum", "web", 1).await;
    let machine = machines.iter().find(|it| pod["spec"]["nodeName"] == node_of(it)).unwrap();
    let (node, container) = (node_of(machine), container_of(machine));
    let (volume, start) = (volume_of(&container), site.api(NODE).list(&Default::default()).await.unwrap());

    site.delete(MACHINE, machine.name()).await;
    site.until_deletion_waits(machine.name(), DRAINING, "is held by PodDisruptionBudget").await;
    assert_eq!(site.get(NODE, node).await["spec"]["unschedulable"], true);
    assert!(site.is_intact(POD, pod.name()).await && inspect(&container, "State.Status") == "running");

    let began = now();
    site.patch(REPLICA_SET, "web", replicas(2)).await;
    until_node_is_gone(&site, node).await;
    let node_gone = now();
    assert!(!containers().contains(&container), "the Node went before its container");
    assert_eq!(site.find(POD, pod.name()).await, None, "the Pod was not drained");
    let (since, until) =
        (format!("--since={}", began.as_second()), format!("--until={}", node_gone.as_second() + 2));
    let at = |event| {
        let filters = [format!("--filter=container={container}"), format!("--filter=event={event}")];
        let nanoseconds =
            docker(&["events", &since, &until, &filters[0], &filters[1], "--format={{.TimeNano}}"]);
        k8s_openapi::jiff::Timestamp::from_nanosecond(nanoseconds.parse().unwrap()).unwrap()
    };
    let (since_exit, since_removal) =
        (node_gone.duration_since(at("die")), node_gone.duration_since(at("destroy")));
    println!(
        "the Node went {since_exit:#} after its container exited, and {since_removal:#} after it was removed"
    );
    assert!(
        since_exit.is_positive()
            && since_exit.unsigned_abs() < 3 * PROMPT
            && since_removal.unsigned_abs() < PROMPT
    );

    site.until_gone(MACHINE, machine.name()).await;
    assert!(!has_volume(&volume));
    site.until_settled(MACHINE_DEPLOYMENT, 2).await;
    site.until_all(POD, |pods| pods.len() == 2 && pods.iter().all(is_ready)).await;
    let of_node =
        WatchParams::default().fields(&format!("metadata.name={node}")).timeout(2).disable_bookmarks();
    let replay = site.api(NODE).watch(&of_node, &start.metadata.resource_version.unwrap()).await.unwrap();
    let events: Vec<_> = pin!(replay).by_ref().try_collect().await.unwrap();
    let (last, earlier) = events.split_last().unwrap();
    assert!(matches!(last, WatchEvent::Deleted(_)), "the Node came back: {last:?}");
    let was_heard_from = |event: &_| matches!(event, WatchEvent::Modified(it) if json!(it).condition("Ready")["status"] != "Unknown");
    assert!(earlier.iter().all(was_heard_from), "{earlier:?}");
    site.clear_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn a_container_that_stops_keeps_its_node_and_one_that_is_removed_loses_it_and_is_replaced() {
    let site = Site::new().await;
    // This version gets kubeadm's older format, which the image's kubeadm still reads.
    site.workers(
        json!({"preCommands": ["echo once >>/root/boots"]}),
        merged(replicas(1), at_version("v1.30.0")),
    )
    .await;
    let machine = site.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    let (name, node, container) = (machine.name(), node_of(&machine), container_of(&machine));
    let volume = volume_of(&container);
    until_booted(&container, 1).await;

    docker(&["stop", &container]);
    site.until_condition(
        MACHINE,
        name,
        "InfrastructureReady",
        "False/InstanceStopped",
        "start it, or delete",
    )
    .await;
    assert!(site.is_intact(NODE, node).await);
    docker(&["start", &container]);
    site.until_condition(MACHINE, name, "InfrastructureReady", "True/Ready", "").await;
    until_booted(&container, 2).await;
    assert_eq!(docker(&["exec", &container, "cat", "/root/boots"]), "once");

    docker(&["rm", "--force", &container]);
    let removed = Instant::now();
    until_node_is_gone(&site, node).await;
    println!("the Node went {:?} after `docker rm` returned", removed.elapsed());
    assert!(removed.elapsed() < PROMPT);
    site.until_gone(MACHINE, name).await;
    assert!(!has_volume(&volume));
    let replacement = site.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    assert_eq!(containers(), [container_of(&replacement)]);
    site.clear_up().await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn a_worker_that_cannot_join_is_removed_as_unregistered() {
    let site = Site::new().await;
    let group = merged(merged(replicas(1), autoscaled(0, 3)), unregistered_policy("Ignore", "5s"));
    site.workers(json!({"preCommands": ["echo the disk is missing; false"]}), group).await;
    let name = site.until_count(MACHINE, 1).await[0].name().to_owned();
    let machine = site
        .until_condition(MACHINE, &name, "NodeReady", "Unknown/InspectionFailed", "waiting for a Node")
        .await;
    let container = container_of(&machine);
    eventually("the console to say why", async || {
        let console = docker(&["logs", &container]);
        if console.contains("the disk is missing") { Ok(()) } else { Err(console) }
    })
    .await;
    assert_eq!(site.tokens().await.len(), 1);

    site.set_policy_once_overdue(MACHINE_DEPLOYMENT, std::slice::from_ref(&name), "Trim").await;
    assert_eq!(site.replicas_without(MACHINE_DEPLOYMENT, &[name]).await, 0);
    assert_eq!((containers(), site.tokens().await), (vec![], vec![]));
    site.clear_up().await;
}

/// The user's own bootstrap data. Its instance does not finish shutting down until the test lets it.
const LINGERING: &str = r#"#!/bin/sh
set -eu
systemd-run --unit=linger --property=RemainAfterExit=yes \
  --property='ExecStop=/bin/sh -c "while [ -e /root/linger ]; do sleep 0.1; done"' true
echo "KUBELET_EXTRA_ARGS=--provider-id=$(cat /etc/machinist/provider-id) --node-labels=example.com/pool=workers" >/etc/default/kubelet
kubeadm join '{{ join.endpoint }}' --token {{ join.token }} --discovery-token-ca-cert-hash {{ join.caHash }} \
  --node-name {{ join.machineName }} --skip-phases preflight
"#;

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn neither_a_killed_controller_nor_an_upgrade_loses_anything() {
    let site = Site::new().await;
    site.workers(json!({"nodeLabels": null, "dataTemplate": LINGERING}), json!({})).await;
    let [first, second] = <[_; 2]>::try_from(site.until_settled(MACHINE_DEPLOYMENT, 2).await).unwrap();
    let (container, bystander) = (container_of(&first), container_of(&second));
    let (volume, started) = (volume_of(&container), inspect(&bystander, "State.StartedAt"));

    docker(&["exec", &container, "touch", "/root/linger"]);
    site.annotate(MACHINE, first.name(), DELETE_MACHINE, Some("")).await;
    site.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    site.until_deletion_waits(first.name(), REMOVING, "the container is shutting down").await;
    for pod in site.controller_pods().await {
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
    assert!(site.is_intact(NODE, node_of(&first)).await && containers().contains(&container));
    docker(&["exec", &container, "sh", "-c", "(sleep 1; rm /root/linger) >/dev/null 2>&1 &"]);
    site.until_gone(MACHINE, first.name()).await;
    assert_eq!((site.find(NODE, node_of(&first)).await, containers()), (None, vec![bystander.clone()]));
    assert!(!has_volume(&volume));
    let was_killed =
        |pod: &Value| pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 137;
    let old_pods = site.until_controller_pods(|pods| pods.iter().any(was_killed)).await;

    let pod = site.application(1).await.remove(0);
    site.pdb("quorum", "web", 1).await;
    site.delete(MACHINE, second.name()).await;
    let held = site.until_deletion_waits(second.name(), DRAINING, "is held by PodDisruptionBudget").await;
    site.helm_upgrade("logFormat=text,podAnnotations.upgraded=yes");
    site.until_controller_pods(|pods| !names(&old_pods).iter().any(|old| names(pods).contains(old))).await;
    let still_held = site.after_next_reconcile(second.name()).await;
    assert_eq!(still_held.message("Deleting"), held.message("Deleting"), "the wait has lost its start");
    assert!(site.is_intact(POD, pod.name()).await && inspect(&bystander, "State.StartedAt") == started);

    site.delete(PDB, "quorum").await;
    site.until_gone(MACHINE, second.name()).await;
    let replacement = site.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);
    assert_eq!(
        (site.find(NODE, node_of(&second)).await, containers()),
        (None, vec![container_of(&replacement)])
    );
    site.clear_up().await;
}
