//! The Nodes, instances and objects that a Machine's deletion must not remove.

use crate::env::*;

#[tokio::test]
async fn new_node_with_the_provider_id_of_an_instance_that_cannot_be_found_is_not_drained() {
    let mut env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    // This is what a crash leaves, if it comes after the Node's deletion and before any status write.
    env.kill();
    env.delete(MACHINE, "m").await;
    env.delete(SERVER, "m").await;
    env.finish_deleting(SERVER, "m").await;
    env.delete(NODE, &node).await;
    env.node("m", &env.provider_id("m")).await;
    env.pod("theirs", &node, json!({})).await;
    env.start();

    let machine = env.until(MACHINE, "m", |machine| machine["status"]["phase"] == "Deleting").await;
    assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null, "{machine}");
    assert!(env.is_intact(POD, "theirs").await);
}

#[tokio::test]
async fn different_node_with_the_same_name_is_not_drained_or_deleted() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.swap_node("m").await;
    env.pod("theirs", &node, json!({})).await;
    env.until_condition(MACHINE, "m", "NodeReady", "False/NodeDeleted", "").await;
    env.remove_machine("m").await;
    assert!(
        env.is_intact(POD, "theirs").await && env.get(NODE, &node).await["spec"]["unschedulable"].is_null()
    );
    assert_eq!(
        env.get(NODE, &node).await["metadata"]["annotations"]["cluster.x-k8s.io/machine"],
        Value::Null
    );
}

#[tokio::test]
async fn provider_id_that_no_actuator_reported_does_not_select_a_node() {
    let mut env = TestEnv::new().await;
    let unrelated_id = json!({"spec": {"providerID": env.provider_id("stranger")}});
    let node = env.node("stranger", &env.provider_id("stranger")).await;
    let own_node = env.running_machine("edited", json!({})).await;
    env.create_with_finalizer(SERVER, "unprovisioned", json!({})).await;
    for name in ["unprovisioned", "objectless"] {
        env.machine(name, SERVER, unrelated_id.clone()).await;
        env.until(MACHINE, name, |machine| machine["status"]["phase"] == "Pending").await;
    }
    env.kill();
    env.patch(MACHINE, "edited", unrelated_id).await;
    for name in ["edited", "unprovisioned", "objectless"] {
        env.delete(MACHINE, name).await;
    }

    env.start();
    for name in ["edited", "unprovisioned"] {
        env.finish_deleting(SERVER, name).await;
        env.until_gone(MACHINE, name).await;
    }
    env.until_gone(MACHINE, "objectless").await;
    assert!(env.find(NODE, &node).await.is_some());
    assert_eq!(env.find(NODE, &own_node).await, None);
    assert!(env.until_event("edited", "ProviderIDReplaced").await.contains("stranger"));
}

#[tokio::test]
async fn provider_id_set_during_deletion_does_not_select_a_node() {
    let env = TestEnv::new().await;
    let node = env.node("stranger", &env.provider_id("stranger")).await;
    env.create_with_finalizer(SERVER, "m", json!({})).await;
    env.machine("m", SERVER, json!({})).await;
    env.until(SERVER, "m", |server| server["metadata"]["ownerReferences"].is_array()).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "InstanceRemoved", "False/RemovalUnderWay", "").await;

    let edited = env.patch(MACHINE, "m", json!({"spec": {"providerID": env.provider_id("stranger")}})).await;
    env.until_observed(&edited).await;
    env.finish_deleting(SERVER, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert!(env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn infrastructure_object_with_another_owner_is_not_adopted_or_deleted() {
    let env = TestEnv::new().await;
    let node = env.running_machine("owner", json!({})).await;
    let (local_node, process) = env.running_local_machine("local-owner").await;
    env.create_with_finalizer(NETWORK, "shared", json!({})).await;
    env.create(CLUSTER, "other", json!({"spec": {"infrastructureRef": NETWORK.reference("shared")}})).await;
    env.until(NETWORK, "shared", |network| network["metadata"]["ownerReferences"].is_array()).await;

    for (kind, name) in [(SERVER, "owner"), (LOCAL_MACHINE, "local-owner"), (NETWORK, "shared")] {
        let spec = json!({"infrastructureRef": kind.reference(name), "providerID": env.provider_id("owner")});
        env.machine("intruder", kind, json!({"spec": spec})).await;
        env.until_condition(MACHINE, "intruder", "InfrastructureReady", "False/OwnedByAnother", name).await;
        env.delete(MACHINE, "intruder").await;
        env.until_gone(MACHINE, "intruder").await;
        assert!(!env.get(kind, name).await.is_deleting());
    }
    assert!(env.find(NODE, &node).await.is_some() && env.find(NODE, &local_node).await.is_some());
    assert!(process.is_running().unwrap());
}

#[tokio::test]
async fn node_that_another_machine_claims_is_kept() {
    let env = TestEnv::new().await;
    let node = env.running_machine("first", json!({})).await;
    env.server("second", &env.provider_id("first")).await;
    env.machine("second", SERVER, json!({})).await;
    env.until_condition(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;

    env.remove_machine("second").await;
    assert_eq!(env.get(NODE, &node).await["metadata"]["annotations"]["cluster.x-k8s.io/machine"], "first");
    assert!(env.until_event("second", "Deleted").await.contains("Machine first also claims"));
}

#[tokio::test]
async fn node_that_another_machine_claims_is_kept_while_that_machine_is_being_deleted() {
    let env = TestEnv::new().await;
    let hook = annotated("pre-drain.delete.hook.machine.cluster.x-k8s.io/wait");
    let node = env.running_machine("first", hook).await;
    env.server("second", &env.provider_id("first")).await;
    env.machine("second", SERVER, json!({})).await;
    env.until_condition(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;
    env.delete(MACHINE, "first").await;
    env.until_deletion_waits("first", "True/WaitingForPreDrainHook", "").await;

    // No NodeTombstone may be created. It would delete the Node if Machine `first` were later abandoned with
    // its instance still running.
    env.remove_machine("second").await;
    assert!(env.is_intact(NODE, &node).await && env.list(TOMBSTONE).await.is_empty());
}

#[tokio::test]
async fn two_nodes_with_one_provider_id_get_no_node_ref_and_are_both_deleted() {
    let env = TestEnv::new().await;
    let id = env.provider_id("m");
    let (right, wrong) = (env.node("right", &id).await, env.node("wrong", &id).await);
    env.server("m", &id).await;
    env.machine("m", SERVER, json!({})).await;
    let machine = env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &wrong).await;
    assert_eq!(machine["status"]["nodeRef"], Value::Null);

    env.remove_machine("m").await;
    assert_eq!([env.find(NODE, &right).await, env.find(NODE, &wrong).await], [None, None]);
}

#[tokio::test]
async fn worker_machine_never_modifies_a_control_plane_node() {
    let env = TestEnv::new().await;
    let node = env.node("m", &env.provider_id("m")).await;
    // All tests share this cluster, and a Ready control-plane Node changes how they delete their Clusters.
    env.set_readiness(&node, "False").await;
    let start = now();
    env.patch(NODE, &node, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}))
        .await;
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", "control plane").await;
    env.remove_machine("m").await;
    let changes = env.changes_since(start).await;
    assert!(
        changes.contains(&"delete servers m".into()) && !changes.iter().any(|what| what.contains("nodes")),
        "{changes:?}"
    );
}

#[tokio::test]
async fn pausing_the_cluster_stops_machine_deletion() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    env.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Paused", "True/Paused", "Cluster main").await;
    // The sentinel's event arrives later on the same watch, so the controller has also seen the deletion.
    env.machine("sentinel", SERVER, json!({})).await;
    env.until_condition(MACHINE, "sentinel", "Paused", "True/Paused", "").await;
    assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());

    env.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn delete_for_move_annotation_keeps_the_instance_and_the_node() {
    let env = TestEnv::new().await;
    for (kind, name) in [(MACHINE, "a"), (LOCAL_MACHINE, "b"), (CLUSTER, "main")] {
        let machine = if name == "main" { "c" } else { name };
        let (node, process) = env.running_local_machine(machine).await;
        env.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
        env.delete(MACHINE, machine).await;
        env.until_condition(MACHINE, machine, "Deleting", "True/DeletionWithheld", "delete-for-move").await;
        assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());
    }
}

#[tokio::test]
async fn deleting_the_crds_keeps_the_instance_and_the_node() {
    let plane = start_control_plane().await;
    plane.install_crds().await.unwrap();
    let mut env = TestEnv::on(plane.kubectl()).await;
    env.start();
    let (node, process) = env.running_local_machine("m").await;

    let crds = [
        "crd/machines.cluster.x-k8s.io",
        "crd/clusters.cluster.x-k8s.io",
        "crd/localmachines.infrastructure.cluster.x-k8s.io",
    ];
    env.kubectl.run(&[&["delete", "--wait=false"], &crds[..]].concat(), "").await.unwrap();
    for (kind, name) in [(MACHINE, "m"), (CLUSTER, "main")] {
        env.until_condition(kind, name, "Deleting", "True/DeletionWithheld", "is being deleted").await;
    }
    env.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
    env.strip_finalizers(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    eventually("DeletionWithheld to be logged for the orphaned LocalMachine", async || {
        let is_withheld = |line: &str| line.contains("DeletionWithheld") && line.contains("LocalMachine/");
        if env.log().lines().any(is_withheld) { Ok(()) } else { Err(env.log()) }
    })
    .await;
    assert!(process.is_running().unwrap() && env.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn deletion_blocked_by_a_terminating_crd_resumes_when_the_crd_is_gone() {
    let plane = start_control_plane().await;
    plane.install_crds().await.unwrap();
    let mut env = TestEnv::on(plane.kubectl()).await;
    env.start_with(&[]);
    tokio::join!(
        env.create_with_finalizer(LOCAL_MACHINE, "held", json!({"spec": {}})),
        env.machine("m", SERVER, json!({}))
    );
    env.until(MACHINE, "m", |machine| machine["metadata"]["finalizers"].is_array()).await;
    let crd = "crd/localmachines.infrastructure.cluster.x-k8s.io";
    env.kubectl.run(&["delete", "--wait=false", crd], "").await.unwrap();
    env.until(LOCAL_MACHINE, "held", Object::is_deleting).await;
    // The hook blocks the deletion until the controller has seen that the CRD is being deleted.
    let hook = PRE_TERMINATE_HOOK;
    env.annotate(MACHINE, "m", hook, Some("")).await;
    env.delete(MACHINE, "m").await;
    env.until_condition(MACHINE, "m", "Deleting", "True/DeletionWithheld", "localmachines").await;
    env.annotate(MACHINE, "m", hook, None).await;
    let edited = env.patch(MACHINE, "m", json!({"spec": {"minReadySeconds": 1}})).await;
    env.until_observed(&edited).await;

    env.strip_finalizers(LOCAL_MACHINE, "held").await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn machine_is_not_matched_to_an_old_node_by_name_or_address() {
    for address_type in ["Hostname", "InternalIP"] {
        let env = TestEnv::new().await;
        let node = env.node("leftover", &env.provider_id("old")).await;
        let ip = format!("fd00::{}:{}", &env.namespace[1..5], &env.namespace[5..]);
        env.patch_status(NODE, &node, json!({"addresses": [{"type": "InternalIP", "address": ip}]})).await;
        env.heartbeat(&node, 3600).await;
        env.running_machine("sentinel", json!({})).await;
        env.server("m", &env.provider_id("m")).await;
        let address =
            json!({"type": address_type, "address": if address_type == "Hostname" { &node } else { &ip }});
        env.patch(SERVER, "m", json!({"status": {"addresses": [address]}})).await;
        env.machine("m", SERVER, json!({})).await;

        let machine = env.until_condition(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &node).await;
        assert!(
            machine["status"]["nodeRef"].is_null()
                && machine.message("NodeReady").contains(&env.provider_id("old"))
        );
        env.remove_machine("m").await;
        assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
    }
}

#[tokio::test]
async fn provider_ids_match_loosely_only_on_aws_and_azure() {
    let env = TestEnv::new().await;
    let unique = &env.namespace;
    for (name, reported, registered, is_same) in [
        ("azure", format!("azure:///groups/RG/{unique}"), format!("azure:///groups/rg/{unique}"), true),
        ("aws", format!("aws:///zone/i-{unique}"), format!("aws:////i-{unique}"), true),
        ("no-zone", format!("aws:////i-2{unique}"), format!("aws:///zone/i-2{unique}"), true),
        ("other", format!("gce://P/{unique}"), format!("gce://p/{unique}"), false),
    ] {
        env.server(name, &reported).await;
        let node = env.node(name, &registered).await;
        env.machine(name, SERVER, json!({})).await;
        let phase = if is_same { "Running" } else { "Provisioned" };
        let machine = env.until(MACHINE, name, |machine| machine["status"]["phase"] == phase).await;
        assert_eq!(machine["status"]["nodeRef"]["name"] == node, is_same, "{name}");
        env.remove_machine(name).await;
        assert_eq!(env.is_intact(NODE, &node).await, !is_same, "{name}");
    }
}

#[tokio::test]
async fn editing_the_instance_token_does_not_delete_the_node_of_a_running_instance() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", json!({})).await;
    let token = machinist_actuator::Token::random().to_string();
    env.annotate(LOCAL_MACHINE, "m", "machinist.cluster.x-k8s.io/instance-token", Some(&token)).await;
    env.until_condition(
        MACHINE,
        "m",
        "InfrastructureReady",
        "False/InstanceGone",
        "its Node was not deleted",
    )
    .await;
    assert!(env.is_intact(NODE, &node).await && cloud.states() == [machinist_actuator::State::Running]);
}

#[tokio::test]
async fn instance_removed_condition_is_cleared_when_the_machine_gets_a_new_instance() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    env.running_cloud_machine("m", json!({})).await;
    cloud.terminate();
    env.until_condition(MACHINE, "m", "InstanceRemoved", "True/GoneUnasked", "").await;
    env.server("m", &env.provider_id("second")).await;
    env.node("second", &env.provider_id("second")).await;
    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": SERVER.reference("m")}})).await;
    assert_eq!(*env.until_available("m").await.condition("InstanceRemoved"), Value::Null);
}

#[tokio::test]
async fn drain_waits_and_is_not_skipped_while_another_machine_claims_the_node() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    env.server("rival", &env.provider_id("m")).await;
    env.machine("rival", SERVER, json!({})).await;
    env.until_condition(MACHINE, "rival", "NodeReady", "Unknown/NodeConflict", "").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "Machine rival also claims").await;
    assert!(env.is_intact(POD, "app").await && env.is_intact(SERVER, "m").await);
    env.remove_machine("rival").await;
    promptly(env.finish_evicting("app")).await;
}
