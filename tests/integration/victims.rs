//! What must survive a deletion.

use crate::world::*;

#[tokio::test]
async fn a_node_that_only_has_the_name_is_spared() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.swap_node("m").await;
    world.pod("theirs", &node, json!({})).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "False/NodeDeleted", "").await;
    world.remove_machine("m").await;
    assert!(
        world.is_intact(POD, "theirs").await
            && world.get(NODE, &node).await["spec"]["unschedulable"].is_null()
    );
    assert_eq!(
        world.get(NODE, &node).await["metadata"]["annotations"]["cluster.x-k8s.io/machine"],
        Value::Null
    );
}

#[tokio::test]
async fn a_provider_id_that_no_actuator_reported_aims_at_nothing() {
    let mut world = World::new().await;
    let stranger = json!({"spec": {"providerID": world.provider_id("stranger")}});
    let node = world.node("stranger", &world.provider_id("stranger")).await;
    let own_node = world.running_machine("edited", json!({})).await;
    world.held(SERVER, "unprovisioned", json!({})).await;
    for name in ["unprovisioned", "objectless"] {
        world.machine(name, SERVER, stranger.clone()).await;
        world.until(MACHINE, name, |machine| machine["status"]["phase"] == "Pending").await;
    }
    world.kill();
    world.patch(MACHINE, "edited", stranger).await;
    for name in ["edited", "unprovisioned", "objectless"] {
        world.delete(MACHINE, name).await;
    }

    world.start();
    for name in ["edited", "unprovisioned"] {
        world.finish_deleting(SERVER, name).await;
        world.until_gone(MACHINE, name).await;
    }
    world.until_gone(MACHINE, "objectless").await;
    assert!(world.find(NODE, &node).await.is_some());
    assert_eq!(world.find(NODE, &own_node).await, None);
    assert!(world.until_event("edited", "ProviderIDReplaced").await.contains("stranger"));
}

#[tokio::test]
async fn a_provider_id_that_is_set_in_mid_deletion_aims_at_nothing() {
    let world = World::new().await;
    let node = world.node("stranger", &world.provider_id("stranger")).await;
    world.held(SERVER, "m", json!({})).await;
    world.machine("m", SERVER, json!({})).await;
    world.until(SERVER, "m", |server| server["metadata"]["ownerReferences"].is_array()).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "InstanceRemoved", "False/RemovalUnderWay", "").await;

    let edited =
        world.patch(MACHINE, "m", json!({"spec": {"providerID": world.provider_id("stranger")}})).await;
    world.until_observed(&edited).await;
    world.finish_deleting(SERVER, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert!(world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn an_object_that_belongs_to_another_is_neither_adopted_nor_deleted() {
    let world = World::new().await;
    let node = world.running_machine("owner", json!({})).await;
    let (local_node, process) = world.running_local_machine("local-owner").await;
    world.held(NETWORK, "shared", json!({})).await;
    world.create(CLUSTER, "other", json!({"spec": {"infrastructureRef": NETWORK.reference("shared")}})).await;
    world.until(NETWORK, "shared", |network| network["metadata"]["ownerReferences"].is_array()).await;

    for (kind, name) in [(SERVER, "owner"), (LOCAL_MACHINE, "local-owner"), (NETWORK, "shared")] {
        let spec =
            json!({"infrastructureRef": kind.reference(name), "providerID": world.provider_id("owner")});
        world.machine("intruder", kind, json!({"spec": spec})).await;
        world.until_it_says(MACHINE, "intruder", "InfrastructureReady", "False/OwnedByAnother", name).await;
        world.delete(MACHINE, "intruder").await;
        world.until_gone(MACHINE, "intruder").await;
        assert!(!world.get(kind, name).await.is_deleting());
    }
    assert!(world.find(NODE, &node).await.is_some() && world.find(NODE, &local_node).await.is_some());
    assert!(process.is_running().unwrap());
}

#[tokio::test]
async fn a_node_that_another_machine_claims_stays_with_it() {
    let world = World::new().await;
    let node = world.running_machine("first", json!({})).await;
    world.server("second", &world.provider_id("first")).await;
    world.machine("second", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;

    world.remove_machine("second").await;
    assert_eq!(world.get(NODE, &node).await["metadata"]["annotations"]["cluster.x-k8s.io/machine"], "first");
    assert!(world.until_event("second", "Deleted").await.contains("Machine first also claims"));
}

#[tokio::test]
async fn a_node_stays_with_its_own_machine_while_that_is_being_deleted() {
    let world = World::new().await;
    let hook = annotated("pre-drain.delete.hook.machine.cluster.x-k8s.io/wait");
    let node = world.running_machine("first", hook).await;
    world.server("second", &world.provider_id("first")).await;
    world.machine("second", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;
    world.delete(MACHINE, "first").await;
    world.until_held("first", "True/WaitingForPreDrainHook", "").await;

    // A tombstone would take the Node if the first were abandoned, with its instance running.
    world.remove_machine("second").await;
    assert!(world.is_intact(NODE, &node).await && world.list(TOMBSTONE).await.is_empty());
}

#[tokio::test]
async fn two_nodes_with_one_id_bind_to_nothing_and_hold_the_deletion() {
    let world = World::new().await;
    let id = world.provider_id("m");
    let (right, wrong) = (world.node("right", &id).await, world.node("wrong", &id).await);
    world.server("m", &id).await;
    world.machine("m", SERVER, json!({})).await;
    let machine = world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &wrong).await;
    assert_eq!(machine["status"]["nodeRef"], Value::Null);

    world.delete(MACHINE, "m").await;
    world.finish_deleting(SERVER, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", "True/DeletingNode", &right).await;
    world.delete(NODE, &wrong).await;
    world.until_gone(MACHINE, "m").await;
    assert_eq!(world.find(NODE, &right).await, None);
}

#[tokio::test]
async fn a_worker_never_touches_a_control_plane_node() {
    let world = World::new().await;
    let node = world.node("m", &world.provider_id("m")).await;
    let start = now();
    world
        .patch(NODE, &node, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}))
        .await;
    world.server("m", &world.provider_id("m")).await;
    world.machine("m", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", "control plane").await;
    world.remove_machine("m").await;
    let changes = world.changes_since(start).await;
    assert!(
        changes.contains(&"delete servers m".into()) && !changes.iter().any(|what| what.contains("nodes")),
        "{changes:?}"
    );
}

#[tokio::test]
async fn pausing_the_cluster_stops_a_deletion() {
    let world = World::new().await;
    let (node, process) = world.running_local_machine("m").await;
    world.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Paused", "True/Paused", "Cluster main").await;
    // A Machine that comes later on the same watch shows that the deletion has been seen too.
    world.machine("sentinel", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "sentinel", "Paused", "True/Paused", "").await;
    assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());

    world.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_move_costs_no_instance_and_no_node() {
    let world = World::new().await;
    for (kind, name) in [(MACHINE, "a"), (LOCAL_MACHINE, "b"), (CLUSTER, "main")] {
        let machine = if name == "main" { "c" } else { name };
        let (node, process) = world.running_local_machine(machine).await;
        world.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
        world.delete(MACHINE, machine).await;
        world.until_it_says(MACHINE, machine, "Deleting", "True/DeletionWithheld", "delete-for-move").await;
        assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());
    }
}

#[tokio::test]
async fn deleting_the_crds_costs_no_instance_and_no_node() {
    let plane = private_plane().await;
    plane.install_crds().await.unwrap();
    let mut world = World::on(plane.kubectl()).await;
    world.start();
    let (node, process) = world.running_local_machine("m").await;

    let crds = [
        "crd/machines.cluster.x-k8s.io",
        "crd/clusters.cluster.x-k8s.io",
        "crd/localmachines.infrastructure.cluster.x-k8s.io",
    ];
    world.kubectl.run(&[&["delete", "--wait=false"], &crds[..]].concat(), "").await.unwrap();
    for (kind, name) in [(MACHINE, "m"), (CLUSTER, "main")] {
        world.until_it_says(kind, name, "Deleting", "True/DeletionWithheld", "is being deleted").await;
    }
    world.until(LOCAL_MACHINE, "m", Object::is_deleting).await;
    world.strip_finalizers(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    eventually("the orphan to be spared", async || {
        let is_spared = |line: &str| line.contains("DeletionWithheld") && line.contains("LocalMachine/");
        if world.log().lines().any(is_spared) { Ok(()) } else { Err(world.log()) }
    })
    .await;
    assert!(process.is_running().unwrap() && world.find(NODE, &node).await.is_some());
}

#[tokio::test]
async fn a_deletion_that_a_crd_withheld_goes_on_once_the_crd_has_gone() {
    let plane = private_plane().await;
    plane.install_crds().await.unwrap();
    let mut world = World::on(plane.kubectl()).await;
    world.start_with(&[]);
    tokio::join!(
        world.held(LOCAL_MACHINE, "held", json!({"spec": {}})),
        world.machine("m", SERVER, json!({}))
    );
    world.until(MACHINE, "m", |machine| machine["metadata"]["finalizers"].is_array()).await;
    let crd = "crd/localmachines.infrastructure.cluster.x-k8s.io";
    world.kubectl.run(&["delete", "--wait=false", crd], "").await.unwrap();
    world.until(LOCAL_MACHINE, "held", Object::is_deleting).await;
    // The hook holds the Machine until the controller has heard of the CRD.
    let hook = PRE_TERMINATE_HOOK;
    world.annotate(MACHINE, "m", hook, Some("")).await;
    world.delete(MACHINE, "m").await;
    world.until_it_says(MACHINE, "m", "Deleting", "True/DeletionWithheld", "localmachines").await;
    world.annotate(MACHINE, "m", hook, None).await;
    let edited = world.patch(MACHINE, "m", json!({"spec": {"minReadySeconds": 1}})).await;
    world.until_observed(&edited).await;

    world.strip_finalizers(LOCAL_MACHINE, "held").await;
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_machine_is_not_bound_to_the_leftover_node_whose_name_and_address_it_inherits() {
    for by in ["Hostname", "InternalIP"] {
        let world = World::new().await;
        let node = world.node("leftover", &world.provider_id("old")).await;
        let ip = format!("fd00::{}:{}", &world.namespace[1..5], &world.namespace[5..]);
        world.patch_status(NODE, &node, json!({"addresses": [{"type": "InternalIP", "address": ip}]})).await;
        world.heartbeat(&node, 3600).await;
        world.running_machine("sentinel", json!({})).await;
        world.server("m", &world.provider_id("m")).await;
        let address = json!({"type": by, "address": if by == "Hostname" { &node } else { &ip }});
        world.patch(SERVER, "m", json!({"status": {"addresses": [address]}})).await;
        world.machine("m", SERVER, json!({})).await;

        let machine = world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &node).await;
        assert!(
            machine["status"]["nodeRef"].is_null()
                && machine.message("NodeReady").contains(&world.provider_id("old"))
        );
        world.remove_machine("m").await;
        assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
    }
}

#[tokio::test]
async fn ids_match_by_their_clouds_rule_and_no_further() {
    let world = World::new().await;
    let unique = &world.namespace;
    for (name, reported, registered, is_same) in [
        ("azure", format!("azure:///groups/RG/{unique}"), format!("azure:///groups/rg/{unique}"), true),
        ("aws", format!("aws:///zone/i-{unique}"), format!("aws:////i-{unique}"), true),
        ("other", format!("gce://P/{unique}"), format!("gce://p/{unique}"), false),
    ] {
        world.server(name, &reported).await;
        let node = world.node(name, &registered).await;
        world.machine(name, SERVER, json!({})).await;
        let phase = if is_same { "Running" } else { "Provisioned" };
        world.until(MACHINE, name, |machine| machine["status"]["phase"] == phase).await;
        world.remove_machine(name).await;
        assert_eq!(world.is_intact(NODE, &node).await, !is_same, "{name}");
    }
}

#[tokio::test]
async fn two_nodes_with_one_id_are_not_drained_and_hold_the_instance_while_one_has_pods() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    let twin = world.node("a-twin", &world.provider_id("m")).await;
    world.pod("app", &node, json!({})).await;
    world.until_it_says(MACHINE, "m", "NodeReady", "Unknown/NodeConflict", &twin).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "have the same provider ID").await;
    assert!(world.is_intact(POD, "app").await && world.is_intact(SERVER, "m").await);
    world.delete(NODE, &twin).await;
    world.finish_evicting("app").await;
}

#[tokio::test]
async fn an_edited_token_does_not_make_a_running_instance_vanish() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    let node = world.running_cloud_machine("m", json!({})).await;
    let token = machinist_actuator::Token::random().to_string();
    world.annotate(LOCAL_MACHINE, "m", "machinist.cluster.x-k8s.io/instance-token", Some(&token)).await;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/InstanceGone", "its Node is left").await;
    assert!(world.is_intact(NODE, &node).await && cloud.states() == [machinist_actuator::State::Running]);
}

#[tokio::test]
async fn a_machine_that_gets_a_running_instance_again_has_its_claim_again() {
    let (world, cloud, _controller) = World::on_a_cloud().await;
    world.running_cloud_machine("m", json!({})).await;
    cloud.terminate();
    world.until_it_says(MACHINE, "m", "InstanceRemoved", "True/GoneUnasked", "").await;
    world.server("m", &world.provider_id("second")).await;
    world.node("second", &world.provider_id("second")).await;
    world.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": SERVER.reference("m")}})).await;
    assert_eq!(*world.until_available("m").await.condition("InstanceRemoved"), Value::Null);
}

#[tokio::test]
async fn a_rival_claim_on_a_machines_own_node_does_not_cost_its_pods_their_drain() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.pod("app", &node, json!({})).await;
    world.server("rival", &world.provider_id("m")).await;
    world.machine("rival", SERVER, json!({})).await;
    world.until_it_says(MACHINE, "rival", "NodeReady", "Unknown/NodeConflict", "").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DRAINING, "Machine rival also claims").await;
    assert!(world.is_intact(POD, "app").await && world.is_intact(SERVER, "m").await);
    world.remove_machine("rival").await;
    at_once(world.finish_evicting("app")).await;
}
