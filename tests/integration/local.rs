//! A Machine's life on the local actuator.

use crate::world::*;

#[tokio::test]
async fn a_machine_gets_an_instance_and_its_node_gets_its_marks() {
    let world = World::new().await;
    let labels = json!({"node-role.kubernetes.io/worker": "", "team": "a"});
    let taints = json!([{"key": "gpu", "effect": "NoSchedule", "propagation": "Always"}]);
    let start = now();
    world
        .local_machine(
            "m",
            json!({"metadata": {"labels": labels}, "spec": {"version": "v1.34.3", "taints": taints}}),
        )
        .await;

    let machine = world.until_available("m").await;
    assert_eq!(machine["metadata"]["finalizers"], json!(["machine.cluster.x-k8s.io"]));
    assert_eq!(machine["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "main");
    assert_eq!(machine["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    assert_eq!(machine["status"]["phase"], "Running");
    assert_eq!(machine["status"]["observedGeneration"], machine["metadata"]["generation"]);
    assert_eq!(machine["status"]["nodeInfo"]["kubeletVersion"], "v1.34.3");
    assert_eq!(machine["status"]["addresses"][0], json!({"type": "InternalIP", "address": "127.0.0.1"}));
    for (type_, verdict) in [
        ("Ready", "True/Ready"),
        ("BootstrapConfigReady", "True/DataSecretProvided"),
        ("InfrastructureReady", "True/Ready"),
        ("NodeReady", "True/NodeReady"),
        ("NodeHealthy", "True/NodeHealthy"),
        ("Deleting", "False/NotDeleting"),
        ("Paused", "False/NotPaused"),
        ("Updating", "False/NotUpdating"),
    ] {
        assert_eq!(machine.says(type_), verdict, "{type_}");
    }

    let name = node_of(&machine);
    let node = world.get(NODE, name).await;
    assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
    assert_eq!(
        node["spec"]["taints"],
        json!([{"key": "gpu", "effect": "NoSchedule"}]),
        "uninitialized must go"
    );
    assert_eq!(node["metadata"]["labels"]["node-role.kubernetes.io/worker"], "");
    assert_eq!(node["metadata"]["labels"]["team"], Value::Null);
    assert_eq!(node["metadata"]["annotations"]["cluster.x-k8s.io/machine"], "m");
    assert_eq!(world.until_event("m", "SuccessfulSetNodeRef").await, format!("Normal: {name}"));

    let changes = world.changes_since(start).await;
    let first = changes.iter().find(|what| what.ends_with(" m"));
    assert_eq!(first.unwrap(), "patch machines m", "the finalizer comes first");
    assert_eq!(world.get(LOCAL_MACHINE, "m").await.says("Ready"), "True/Ready");
}

#[tokio::test]
async fn a_settled_machine_causes_no_writes() {
    let mut world = World::new().await;
    let (local_node, _) = world.running_local_machine("local").await;
    let outside_node = world.running_machine("outside", json!({})).await;
    world.until_it_says(CLUSTER, "main", "Available", "True/Available", "").await;
    world.stop();

    let start = now();
    world.start();
    world.running_machine("first-sentinel", json!({})).await;
    for node in [&local_node, &outside_node] {
        let mut conditions = world.get(NODE, node).await["status"]["conditions"].take();
        conditions[0]["lastHeartbeatTime"] = json!("2030-01-01T00:00:00Z");
        world.patch_status(NODE, node, json!({"conditions": conditions})).await;
        world.annotate(NODE, node, "poke", Some("")).await;
    }
    for (kind, name) in [
        (MACHINE, "local"),
        (MACHINE, "outside"),
        (LOCAL_MACHINE, "local"),
        (SERVER, "outside"),
        (CLUSTER, "main"),
    ] {
        world.annotate(kind, name, "poke", Some("")).await;
    }
    // These come behind the pokes on the same watches, and stopping lets every pass finish.
    world.running_machine("second-sentinel", json!({})).await;
    world.running_local_machine("third-sentinel").await;
    world.stop();

    let writes = world.writes_since(start).await.into_iter().map(|write| write.what);
    let (of_sentinels, others): (Vec<_>, Vec<_>) = writes.partition(|what| what.contains("sentinel"));
    assert!(!of_sentinels.is_empty(), "the audit log must see this controller");
    assert_eq!(others, [""; 0]);
}

#[tokio::test]
async fn an_instance_outlives_the_controller_and_is_found_again() {
    let mut world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.kill();
    world.delete(MACHINE, "m").await;
    assert!(process.is_running().unwrap());

    world.start();
    world.until_gone(MACHINE, "m").await;
    assert!(!process.is_running().unwrap());
    assert_eq!((world.find(NODE, &node).await, world.find(LOCAL_MACHINE, "m").await), (None, None));
    assert_eq!(
        std::fs::read_dir(world.state_dir()).unwrap().count(),
        1,
        "only the directory's id may remain"
    );
}

#[tokio::test]
async fn an_instance_heartbeats_and_starts_and_finishes_pods() {
    let world = World::new().await;
    let (node, _) = world.running_local_machine("m").await;
    let leases = world.api(LEASE);
    let renewal = async || {
        leases
            .get(&node)
            .await
            .map(|lease| lease.data["spec"]["renewTime"].clone())
            .map_err(|e| e.to_string())
    };
    let first = eventually("a heartbeat", renewal).await;

    world.until(SERVICE_ACCOUNT, "default", |_| true).await;
    let pod = json!({"spec": {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 3600,
        "containers": [{"name": "app", "image": "none"}],
    }});
    world.create(POD, "app", pod.clone()).await;
    world.create(JOB, "job", json!({"spec": {"template": pod}})).await;
    let running = world.until(POD, "app", |pod| pod["status"]["phase"] == "Running").await;
    assert_eq!(running.condition("Ready")["status"], "True");
    world.until(JOB, "job", |job| job["status"]["succeeded"] == 1).await;
    world.delete(POD, "app").await;
    world.until_gone(POD, "app").await;

    eventually("another heartbeat", async || {
        renewal().await.and_then(|it| if it == first { Err(it.to_string()) } else { Ok(()) })
    })
    .await;
}

#[tokio::test]
async fn bootstrap_data_comes_only_from_a_marked_secret_and_is_never_run() {
    let world = World::new().await;
    world.local_machine("m", json!({"spec": {"bootstrap": {"dataSecretName": "boot"}}})).await;
    let waits =
        async |verdict, words| world.until_it_says(MACHINE, "m", "InfrastructureReady", verdict, words).await;
    waits("False/WaitingForBootstrapData", "Secret boot does not exist").await;

    let marker = world.dir.join("ran");
    world
        .create(
            SECRET,
            "boot",
            json!({"stringData": {"value": format!("#!/bin/sh\ntouch {}", marker.display())}}),
        )
        .await;
    let refused = waits("False/SecretRefused", "kubectl label").await;
    assert_eq!(world.instance_count(), 0);

    let remedy = refused.message("InfrastructureReady").split_once("kubectl ").unwrap().1;
    world.kubectl.run(&remedy.split(' ').collect::<Vec<_>>(), "").await.unwrap();
    world.until_available("m").await;
    assert!(!marker.exists());
}

#[tokio::test]
async fn a_builtin_kind_that_is_off_waits_and_says_so() {
    let mut world = World::bare().await;
    world.start_with(&[]);
    for name in ["kept", "unborn"] {
        world.local_machine(name, json!({})).await;
        world
            .until_it_says(
                MACHINE,
                name,
                "InfrastructureReady",
                "False/ActuatorDisabled",
                "add local to --actuators",
            )
            .await;
    }
    assert!(world.until_event("kept", "ActuatorDisabled").await.starts_with("Warning"));
    world.delete(MACHINE, "unborn").await;
    world.until_gone(MACHINE, "unborn").await;

    world.start();
    world.until_available("kept").await;
    world.start_with(&[]);
    world.delete(MACHINE, "kept").await;
    world.until_it_says(MACHINE, "kept", "Deleting", "True/ActuatorDisabled", "").await;
    assert_eq!(world.instance_count(), 1);
}

#[tokio::test]
async fn an_instance_in_another_state_directory_is_not_taken_for_gone() {
    let mut world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.start_with(&["--actuators=local", "--local-state-dir", world.dir.join("other").to_str().unwrap()]);
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", "True/ActuatorFailed", "the instance was created in").await;
    assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn a_copy_of_the_yaml_gets_an_instance_of_its_own() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("original").await;
    let (object, machine) =
        (world.get(LOCAL_MACHINE, "original").await, world.get(MACHINE, "original").await);
    let metadata = json!({"annotations": object["metadata"]["annotations"], "finalizers": object["metadata"]["finalizers"]});
    world.create(LOCAL_MACHINE, "copy", json!({"metadata": metadata, "spec": object["spec"]})).await;
    world
        .machine("copy", LOCAL_MACHINE, json!({"spec": {"providerID": machine["spec"]["providerID"]}}))
        .await;
    assert_ne!(world.until_available("copy").await["spec"]["providerID"], machine["spec"]["providerID"]);

    world.delete(MACHINE, "copy").await;
    world.until_gone(MACHINE, "copy").await;
    assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());
    assert_eq!(world.instance_count(), 1);
}

#[tokio::test]
async fn the_instance_of_a_machine_that_was_forced_away_is_removed_once_its_node_has_gone() {
    let mut world = World::new().await;
    let (node, _) = world.running_local_machine("m").await;
    world.kill();
    world.strip_finalizers(MACHINE, "m").await;
    world.delete(MACHINE, "m").await;

    world.start();
    assert!(world.until_event("m", "DeletionWithheld").await.contains(&node));
    assert_eq!(world.instance_count(), 1);
    world.delete(NODE, &node).await;
    world.until_gone(LOCAL_MACHINE, "m").await;
    assert_eq!(world.instance_count(), 0);
    assert!(world.until_event("m", "OrphanRemoved").await.starts_with("Warning"));
}

#[tokio::test]
async fn an_instance_is_removed_even_if_only_others_finalizers_keep_its_machine() {
    let world = World::new().await;
    let (node, _) = world.running_local_machine("m").await;
    world.delete(NODE, &node).await;
    world.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    world.delete(LOCAL_MACHINE, "m").await;
    world
        .patch(
            MACHINE,
            "m",
            json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io", "other.example/hold"]}}),
        )
        .await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", "True/WaitingForPreTerminateHook", "").await;

    world.patch(MACHINE, "m", json!({"metadata": {"finalizers": ["other.example/hold"]}})).await;
    world.until_gone(LOCAL_MACHINE, "m").await;
    assert_eq!(world.instance_count(), 0);
}

#[tokio::test]
async fn deleting_only_the_infrastructure_object_costs_nothing() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.delete(LOCAL_MACHINE, "m").await;
    world
        .until_it_says(MACHINE, "m", "InfrastructureReady", "False/Deleting", "only deleting the Machine")
        .await;
    assert!(process.is_running().unwrap());

    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!((world.instance_count(), world.find(NODE, &node).await), (0, None));
    assert_eq!(world.find(LOCAL_MACHINE, "m").await, None);
}

#[tokio::test]
async fn a_paused_machine_gets_its_finalizer_and_nothing_else() {
    let world = World::new().await;
    world.local_machine("m", json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})).await;
    let paused = world.until_it_says(MACHINE, "m", "Paused", "True/Paused", "annotation").await;
    assert_eq!(paused["metadata"]["finalizers"], json!(["machine.cluster.x-k8s.io"]));
    assert_eq!(paused["status"].as_object().unwrap().keys().collect::<Vec<_>>(), ["conditions"]);
    assert_eq!(world.instance_count(), 0);

    world.annotate(MACHINE, "m", "cluster.x-k8s.io/paused", None).await;
    assert_eq!(world.until_available("m").await.says("Paused"), "False/NotPaused");
}
