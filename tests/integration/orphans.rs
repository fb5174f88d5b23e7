//! A Node is deleted once its instance is gone, no matter when the Node registered. `late_nodes.rs` has the
//! Nodes that register after their Machine is gone.

use machinist_actuator::State;
use rustix::process::Signal;

use crate::env::*;

#[tokio::test]
async fn node_that_registers_during_instance_shutdown_is_deleted_before_the_machine() {
    for has_id_on_machine in [true, false] {
        let env = TestEnv::new().await;
        let id = env.provider_id("m");
        env.pending_machine("m").await;
        if has_id_on_machine {
            env.provision("m", &id).await;
            env.until(MACHINE, "m", |machine| machine["status"]["phase"] == "Provisioned").await;
        }
        // This Machine could reuse the provider ID later, but not while the first instance is still running.
        env.pending_machine("replacement").await;
        env.delete(MACHINE, "m").await;
        env.until(SERVER, "m", Object::is_deleting).await;
        env.patch(SERVER, "m", json!({"spec": {"providerID": id}})).await;
        let node = env.node("m", &id).await;
        // The sentinel's Node is created later. Once the sentinel has a nodeRef, both Nodes are in the cache.
        env.running_machine("sentinel", json!({})).await;
        env.after_next_reconcile("m").await;

        promptly(env.finish_removal("m")).await;
        assert_eq!(env.find(NODE, &node).await, None);
    }
}

#[tokio::test]
async fn node_is_deleted_if_the_provider_id_appears_just_before_the_infrastructure_object_is_gone() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.pending_machine("m").await;
    let status_patch = proxy.delay("PATCH", "/machines/m/status");
    env.delete(MACHINE, "m").await;
    let status_patch = status_patch.await;
    let node = env.node("m", &env.provider_id("m")).await;
    env.patch(SERVER, "m", json!({"spec": {"providerID": env.provider_id("m")}})).await;
    env.finish_deleting(SERVER, "m").await;
    // The sentinel's Server event arrives after the deletion of Server `m`, on the same watch.
    env.running_machine("sentinel", json!({})).await;
    drop(status_patch);
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn node_is_deleted_when_both_machines_that_claim_it_are_deleted() {
    let (env, both) = (TestEnv::new().await, ["first", "second"]);
    let node = env.running_machine("first", json!({})).await;
    env.server("second", &env.provider_id("first")).await;
    env.machine("second", SERVER, json!({})).await;
    env.until_condition(MACHINE, "second", "NodeReady", "Unknown/NodeConflict", "Machine first").await;
    for name in both {
        // The extra finalizer keeps each Machine, and its claim on the Node, while the other Machine is
        // reconciled.
        let finalizers = json!({"finalizers": ["machine.cluster.x-k8s.io", "example.com/hold"]});
        let no_limit = json!({"deletion": {"nodeDeletionTimeoutSeconds": 0}});
        env.patch(MACHINE, name, json!({"metadata": finalizers, "spec": no_limit})).await;
        env.delete(MACHINE, name).await;
        env.until_deletion_waits(name, REMOVING, "").await;
    }
    for name in both {
        env.finish_deleting(SERVER, name).await;
        let event = env.until_event(name, "Deleted").await;
        assert!(event.contains("and is being deleted; NodeTombstone"), "{event}");
    }
    assert!(env.is_intact(NODE, &node).await);

    for name in both {
        env.strip_finalizers(MACHINE, name).await;
    }
    promptly(env.until_gone(NODE, &node)).await;
    env.until_count(TOMBSTONE, 0).await;
}

#[tokio::test]
async fn node_without_a_provider_id_is_drained_and_deleted_if_the_actuator_knows_its_name() {
    let ((_plane, env), cloud) = (TestEnv::with_own_api_server().await, FakeActuator::default());
    let _controller = InProcessController::start(&env, &cloud);
    env.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    let node = env.node("m", "").await;
    env.pod("app", &node, json!({})).await;
    env.running_machine("sentinel", json!({})).await;
    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    cloud.until_only_instance_is(State::Stopping).await;
    assert!(env.is_intact(NODE, &node).await);
    cloud.terminate();
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn node_without_a_provider_id_is_kept_and_reported_if_its_owner_is_uncertain() {
    let ((_plane, env), cloud) = (TestEnv::with_own_api_server().await, FakeActuator::default());
    let _controller = InProcessController::start(&env, &cloud);
    env.local_machine("m", json!({})).await;
    cloud.until_only_instance_is(State::Running).await;
    let node = env.node("m", "").await;
    env.pending_machine("outside").await;
    env.patch(SERVER, "outside", json!({"status": {"addresses": [{"type": "Hostname", "address": node}]}}))
        .await;
    env.provision("outside", &env.provider_id("outside")).await;
    env.until_condition(MACHINE, "outside", "NodeReady", "Unknown/InspectionFailed", &node).await;

    env.delete(MACHINE, "m").await;
    cloud.until_only_instance_is(State::Stopping).await;
    cloud.terminate();
    assert!(env.until_event("m", "Deleted").await.contains("Machine outside also claims"));
    env.remove_machine("outside").await;
    let event = env.until_event("outside", "Deleted").await;
    assert!(
        event.starts_with("Warning") && event.contains(&format!("Node {node} has this Machine's name")),
        "{event}"
    );
    assert_eq!(env.get(NODE, &node).await["spec"], json!({}));
}

#[tokio::test]
async fn node_of_a_machine_whose_finalizer_was_stripped_is_kept_and_reported() {
    for is_controller_down in [true, false] {
        let mut env = TestEnv::new().await;
        let node = env.running_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
        let unmanaged = env.node("unmanaged", &env.provider_id("unmanaged")).await;

        if is_controller_down {
            env.kill();
        }
        env.delete(MACHINE, "m").await;
        env.strip_finalizers(MACHINE, "m").await;
        if is_controller_down {
            env.start();
        }
        let cluster =
            env.until_condition(CLUSTER, "main", "OrphanNodes", "True/MachineVanished", &node).await;
        assert!(!cluster.message("OrphanNodes").contains(&unmanaged));
        assert!(env.until_event("main", "MachineVanished").await.starts_with("Warning"));
        assert!(env.is_intact(NODE, &node).await && env.is_intact(NODE, &unmanaged).await);

        env.delete(NODE, &node).await;
        env.until_condition(CLUSTER, "main", "OrphanNodes", "False/NoneFound", "").await;
    }
}

#[tokio::test]
async fn unreachable_node_with_a_stateful_set_pod_is_kept_while_its_instance_shuts_down() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env
        .running_cloud_machine("m", json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 1}}}))
        .await;
    let pod = env.controlled_pod(STATEFUL_SET, "db", env.pod_spec(&node)).await;
    env.set_readiness(&node, "Unknown").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "it is Stopping").await;
    // nodeDeletionTimeoutSeconds does not start to count until the instance is gone.
    until_after(now() + std::time::Duration::from_secs(2)).await;
    assert_eq!(env.after_next_reconcile("m").await.status_reason("Deleting"), REMOVING);
    assert!(env.is_intact(NODE, &node).await && env.get(POD, &pod).await.is_deleting());

    cloud.terminate();
    promptly(env.until_gone(NODE, &node)).await;
}

#[tokio::test]
async fn externally_terminated_instance_has_its_node_deleted_and_is_not_recreated() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    let start = now();
    assert!(process.signal(Signal::KILL).unwrap());
    promptly(env.until_gone(NODE, &node)).await;
    let machine = env.until_condition(MACHINE, "m", "NodeReady", "False/NodeDeleted", "").await;
    assert_eq!(machine.status_reason("InfrastructureReady"), "False/InstanceGone");
    assert_eq!(machine.status_reason("InstanceRemoved"), "True/GoneUnasked");
    assert!(env.until_event("m", "InstanceGone").await.contains("the process has exited"));
    assert_eq!(
        (env.changes_since(start).await.remove(0), env.instance_count()),
        (format!("delete nodes {node}"), 0)
    );

    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn hook_blocks_machine_deletion_but_not_node_deletion_once_the_instance_is_gone() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    cloud.terminate();
    promptly(env.until_gone(NODE, &node)).await;
    assert_eq!(
        env.after_next_reconcile("m").await.status_reason("Deleting"),
        "True/WaitingForPreTerminateHook"
    );
}

#[tokio::test]
async fn node_is_kept_for_a_possible_successor_if_the_instance_termination_was_not_observed() {
    for is_restart in [true, false] {
        let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
        let node = env.running_cloud_machine("m", json!({})).await;
        env.pending_machine("successor").await;
        env.heartbeat(&node, 3600).await;
        let _controller = if is_restart {
            drop(controller);
            cloud.terminate();
            InProcessController::start(&env, &cloud)
        } else {
            cloud.account().is_lagging = true;
            assert_eq!(
                env.after_next_reconcile("m").await.status_reason("InfrastructureReady"),
                "Unknown/InstanceNotFound"
            );
            cloud.terminate();
            cloud.account().is_lagging = false;
            controller
        };
        env.until_condition(
            MACHINE,
            "m",
            "InfrastructureReady",
            "False/InstanceGone",
            "or be deleted: successor",
        )
        .await;
        env.provision("successor", &env.provider_id("m")).await;
        assert_eq!(env.until_available("successor").await["status"]["nodeRef"]["name"], node);
        env.until_condition(
            MACHINE,
            "m",
            "InfrastructureReady",
            "False/InstanceGone",
            "successor also claims",
        )
        .await;
    }
}

#[tokio::test]
async fn node_lease_is_deleted_only_if_it_has_no_owner_reference() {
    let env = TestEnv::new().await;
    let (owned, unowned) =
        (env.running_machine("owned", json!({})).await, env.running_machine("stray", json!({})).await);
    env.heartbeat(&owned, 3600).await;
    env.heartbeat(&unowned, 3600).await;
    let uid = env.get(NODE, &owned).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": owned, "uid": uid});
    env.patch(NODE_LEASE, &owned, json!({"metadata": {"ownerReferences": [owner]}})).await;
    let start = now();
    for (machine, node) in [("owned", &owned), ("stray", &unowned)] {
        env.remove_machine(machine).await;
        env.until_gone(NODE_LEASE, node).await;
    }
    let mut changes = env.changes_since(start).await;
    changes.retain(|what| what.contains("leases"));
    assert_eq!(changes, [format!("delete leases {unowned}")]);
}
