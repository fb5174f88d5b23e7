//! The lifecycle of a Machine on the local actuator.

use crate::env::*;

#[tokio::test]
async fn machine_gets_an_instance_and_its_node_gets_labels_annotations_and_taints() {
    let env = TestEnv::new().await;
    let labels = json!({"node-role.kubernetes.io/worker": "", "team": "a"});
    let taints = json!([{"key": "gpu", "effect": "NoSchedule", "propagation": "Always"}]);
    let start = now();
    env.local_machine(
        "m",
        json!({"metadata": {"labels": labels}, "spec": {"version": "v1.34.3", "taints": taints}}),
    )
    .await;

    let machine = env.until_available("m").await;
    assert_eq!(machine["metadata"]["finalizers"], json!(["machine.cluster.x-k8s.io"]));
    assert_eq!(machine["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "main");
    assert_eq!(machine["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    assert_eq!(machine["status"]["phase"], "Running");
    assert_eq!(machine["status"]["observedGeneration"], machine["metadata"]["generation"]);
    assert_eq!(machine["status"]["nodeInfo"]["kubeletVersion"], "v1.34.3");
    assert_eq!(machine["status"]["addresses"][0], json!({"type": "InternalIP", "address": "127.0.0.1"}));
    for (type_, status_reason) in [
        ("Ready", "True/Ready"),
        ("BootstrapConfigReady", "True/DataSecretProvided"),
        ("InfrastructureReady", "True/Ready"),
        ("NodeReady", "True/NodeReady"),
        ("NodeHealthy", "True/NodeHealthy"),
        ("Deleting", "False/NotDeleting"),
        ("Paused", "False/NotPaused"),
        ("Updating", "False/NotUpdating"),
    ] {
        assert_eq!(machine.status_reason(type_), status_reason, "{type_}");
    }

    let name = node_of(&machine);
    let node = env.get(NODE, name).await;
    assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
    assert_eq!(
        node["spec"]["taints"],
        json!([{"key": "gpu", "effect": "NoSchedule"}]),
        "the uninitialized taint must be removed"
    );
    assert_eq!(node["metadata"]["labels"]["node-role.kubernetes.io/worker"], "");
    assert_eq!(node["metadata"]["labels"]["team"], Value::Null);
    assert_eq!(node["metadata"]["annotations"]["cluster.x-k8s.io/machine"], "m");
    assert_eq!(env.until_event("m", "SuccessfulSetNodeRef").await, format!("Normal: {name}"));

    let changes = env.changes_since(start).await;
    let first = changes.iter().find(|what| what.ends_with(" m"));
    assert_eq!(first.unwrap(), "patch machines m", "the first write must add the finalizer");
    assert_eq!(env.get(LOCAL_MACHINE, "m").await.status_reason("Ready"), "True/Ready");
}

#[tokio::test]
async fn machine_in_steady_state_causes_no_writes() {
    let mut env = TestEnv::new().await;
    let (local_node, _) = env.running_local_machine("local").await;
    let outside_node = env.running_machine("outside", json!({})).await;
    env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
    env.stop();

    let start = now();
    env.start();
    env.running_machine("first-sentinel", json!({})).await;
    for node in [&local_node, &outside_node] {
        let mut conditions = env.get(NODE, node).await["status"]["conditions"].take();
        conditions[0]["lastHeartbeatTime"] = json!("2030-01-01T00:00:00Z");
        env.patch_status(NODE, node, json!({"conditions": conditions})).await;
        env.annotate(NODE, node, "poke", Some("")).await;
    }
    for (kind, name) in [
        (MACHINE, "local"),
        (MACHINE, "outside"),
        (LOCAL_MACHINE, "local"),
        (SERVER, "outside"),
        (CLUSTER, "main"),
    ] {
        env.annotate(kind, name, "poke", Some("")).await;
    }
    // The events for these Machines arrive after the annotation changes, on the same watches. A graceful stop
    // then lets every reconcile finish.
    env.running_machine("second-sentinel", json!({})).await;
    env.running_local_machine("third-sentinel").await;
    env.stop();

    // The Cluster counts the sentinels.
    let writes = env.writes_since(start).await.into_iter().filter(|write| !write.is_cluster_status());
    let writes = writes.map(|write| write.what);
    let (sentinel_writes, others): (Vec<_>, Vec<_>) = writes.partition(|what| what.contains("sentinel"));
    assert!(!sentinel_writes.is_empty(), "the audit log must record this controller's writes");
    assert_eq!(others, [""; 0]);
}

#[tokio::test]
async fn instance_survives_a_controller_crash_and_is_found_after_the_restart() {
    let mut env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.kill();
    env.delete(MACHINE, "m").await;
    assert!(process.is_running().unwrap());

    env.start();
    env.until_gone(MACHINE, "m").await;
    assert!(!process.is_running().unwrap());
    assert_eq!((env.find(NODE, &node).await, env.find(LOCAL_MACHINE, "m").await), (None, None));
    assert_eq!(
        std::fs::read_dir(env.state_dir()).unwrap().count(),
        1,
        "only the state directory's ID file may remain"
    );
}

#[tokio::test]
async fn local_instance_renews_its_lease_and_starts_and_stops_pods() {
    let env = TestEnv::new().await;
    let (node, _) = env.running_local_machine("m").await;
    let leases = env.api(NODE_LEASE);
    let renewal = async || {
        leases
            .get(&node)
            .await
            .map(|lease| lease.data["spec"]["renewTime"].clone())
            .map_err(|e| e.to_string())
    };
    let first = eventually("a heartbeat", renewal).await;

    env.until(SERVICE_ACCOUNT, "default", |_| true).await;
    let pod = json!({"spec": {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 3600,
        "containers": [{"name": "app", "image": "none"}],
    }});
    env.create(POD, "app", pod.clone()).await;
    env.create(JOB, "job", json!({"spec": {"template": pod}})).await;
    let running = env.until(POD, "app", |pod| pod["status"]["phase"] == "Running").await;
    assert_eq!(running.condition("Ready")["status"], "True");
    env.until(JOB, "job", |job| job["status"]["succeeded"] == 1).await;
    env.delete(POD, "app").await;
    env.until_gone(POD, "app").await;

    eventually("another heartbeat", async || {
        renewal().await.and_then(|it| if it == first { Err(it.to_string()) } else { Ok(()) })
    })
    .await;
}

#[tokio::test]
async fn bootstrap_data_is_read_only_from_a_labelled_secret_and_is_never_executed() {
    let env = TestEnv::new().await;
    env.local_machine("m", json!({"spec": {"bootstrap": {"dataSecretName": "boot"}}})).await;
    let until_infrastructure_ready_is = async |status_reason, message| {
        env.until_condition(MACHINE, "m", "InfrastructureReady", status_reason, message).await
    };
    until_infrastructure_ready_is("False/WaitingForBootstrapData", "Secret boot does not exist").await;

    let marker = env.dir.join("ran");
    env.create(
        SECRET,
        "boot",
        json!({"stringData": {"value": format!("#!/bin/sh\ntouch {}", marker.display())}}),
    )
    .await;
    let refused = until_infrastructure_ready_is("False/SecretRefused", "kubectl label").await;
    assert_eq!(env.instance_count(), 0);

    let suggested_command = refused.message("InfrastructureReady").split_once("kubectl ").unwrap().1;
    env.kubectl.run(&suggested_command.split(' ').collect::<Vec<_>>(), "").await.unwrap();
    env.until_available("m").await;
    assert!(!marker.exists());
}

#[tokio::test]
async fn machine_waits_and_reports_when_its_built_in_actuator_is_disabled() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&[]);
    for name in ["kept", "unborn"] {
        env.local_machine(name, json!({})).await;
        env.until_condition(
            MACHINE,
            name,
            "InfrastructureReady",
            "False/ActuatorDisabled",
            "add local to --actuators",
        )
        .await;
    }
    assert!(env.until_event("kept", "ActuatorDisabled").await.starts_with("Warning"));
    env.delete(MACHINE, "unborn").await;
    env.until_gone(MACHINE, "unborn").await;

    env.start();
    env.until_available("kept").await;
    env.start_with(&[]);
    env.delete(MACHINE, "kept").await;
    env.until_condition(MACHINE, "kept", "Deleting", "True/ActuatorDisabled", "").await;
    assert_eq!(env.instance_count(), 1);
}

#[tokio::test]
async fn instance_in_another_state_directory_is_not_treated_as_gone() {
    let mut env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.start_with(&["--actuators=local", "--local-state-dir", env.dir.join("other").to_str().unwrap()]);
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", "True/ActuatorFailed", "the instance was created in").await;
    assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn copied_manifest_gets_its_own_instance() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("original").await;
    let (object, machine) = (env.get(LOCAL_MACHINE, "original").await, env.get(MACHINE, "original").await);
    let metadata = json!({"annotations": object["metadata"]["annotations"], "finalizers": object["metadata"]["finalizers"]});
    env.create(LOCAL_MACHINE, "copy", json!({"metadata": metadata, "spec": object["spec"]})).await;
    env.machine("copy", LOCAL_MACHINE, json!({"spec": {"providerID": machine["spec"]["providerID"]}})).await;
    assert_ne!(env.until_available("copy").await["spec"]["providerID"], machine["spec"]["providerID"]);

    env.delete(MACHINE, "copy").await;
    env.until_gone(MACHINE, "copy").await;
    assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());
    assert_eq!(env.instance_count(), 1);
}

#[tokio::test]
async fn instance_of_a_machine_whose_finalizer_was_stripped_is_removed_after_its_node_is_deleted() {
    let mut env = TestEnv::new().await;
    let (node, _) = env.running_local_machine("m").await;
    env.kill();
    env.strip_finalizers(MACHINE, "m").await;
    env.delete(MACHINE, "m").await;

    env.start();
    assert!(env.until_event("m", "DeletionWithheld").await.contains(&node));
    assert_eq!(env.instance_count(), 1);
    env.delete(NODE, &node).await;
    env.until_gone(LOCAL_MACHINE, "m").await;
    assert_eq!(env.instance_count(), 0);
    assert!(env.until_event("m", "OrphanRemoved").await.starts_with("Warning"));
}

#[tokio::test]
async fn instance_is_removed_when_its_machine_has_only_third_party_finalizers_left() {
    let env = TestEnv::new().await;
    let (node, _) = env.running_local_machine("m").await;
    env.delete(NODE, &node).await;
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    env.delete(LOCAL_MACHINE, "m").await;
    env.patch(
        MACHINE,
        "m",
        json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io", "other.example/hold"]}}),
    )
    .await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", "True/WaitingForPreTerminateHook", "").await;

    env.patch(MACHINE, "m", json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    env.until_gone(LOCAL_MACHINE, "m").await;
    assert_eq!(env.instance_count(), 0);
}

#[tokio::test]
async fn deleting_only_the_infrastructure_object_keeps_the_instance_running() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.delete(LOCAL_MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/Deleting", "only deleting the Machine")
        .await;
    assert!(process.is_running().unwrap());

    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.instance_count(), env.find(NODE, &node).await), (0, None));
    assert_eq!(env.find(LOCAL_MACHINE, "m").await, None);
}

#[tokio::test]
async fn paused_machine_gets_only_its_finalizer_and_the_paused_condition() {
    let env = TestEnv::new().await;
    env.local_machine("m", json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})).await;
    let paused = env.until_condition(MACHINE, "m", "Paused", "True/Paused", "annotation").await;
    assert_eq!(paused["metadata"]["finalizers"], json!(["machine.cluster.x-k8s.io"]));
    assert_eq!(paused["status"].as_object().unwrap().keys().collect::<Vec<_>>(), ["conditions"]);
    assert_eq!(env.instance_count(), 0);

    env.annotate(MACHINE, "m", "cluster.x-k8s.io/paused", None).await;
    assert_eq!(env.until_available("m").await.status_reason("Paused"), "False/NotPaused");
}
