//! The `force-delete` and `abandon` annotations.

use machinist_actuator::{Removal, State};
use rustix::process::Signal;

use crate::env::*;

const ABANDON: &str = "machinist.cluster.x-k8s.io/abandon";
const ABANDONED: &str = "machinist.cluster.x-k8s.io/abandoned";

#[tokio::test]
async fn force_delete_skips_drain_and_volume_detach_but_keeps_hooks_and_deletion_order() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let node = env.running_cloud_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    env.pod("db", &node, json!({})).await;
    env.pdb("quorum", "db", 1).await;
    env.attach("data", &node).await;
    env.annotate(MACHINE, "m", FORCE_DELETE, Some("False")).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "quorum").await;

    env.annotate(MACHINE, "m", FORCE_DELETE, Some("")).await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    assert_eq!(cloud.states(), [State::Running]);
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    env.until_deletion_waits("m", REMOVING, "").await;
    assert!(cloud.account().removals.iter().all(|removal| *removal == Removal::Forced));
    assert!(cloud.states() == [State::Stopping] && env.is_intact(NODE, &node).await);

    cloud.terminate();
    env.until_gone(MACHINE, "m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn force_delete_ends_a_hung_shutdown() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    assert!(process.signal(Signal::STOP).unwrap());
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    env.annotate(MACHINE, "m", FORCE_DELETE, Some("true")).await;
    promptly(env.until_gone(MACHINE, "m")).await;
    assert_eq!((process.is_running().unwrap(), env.find(NODE, &node).await), (false, None));
}

#[tokio::test]
async fn force_delete_does_not_override_an_outside_provider_and_reports_what_blocks_it() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", annotated(FORCE_DELETE)).await;
    let condition =
        json!({"type": "InstanceReady", "status": "False", "reason": "Protected", "message": "it is locked"});
    env.patch(SERVER, "m", json!({"status": {"conditions": [condition]}})).await;
    env.delete(MACHINE, "m").await;
    let blocked =
        env.until_deletion_waits("m", REMOVING, "InstanceReady=False (Protected: it is locked)").await;
    assert!(
        blocked.message("Deleting").contains("force-delete has no effect")
            && blocked.message("Deleting").contains("provider.example/busy")
    );
    assert!(env.is_intact(NODE, &node).await);
    assert_eq!(env.get(SERVER, "m").await["metadata"]["finalizers"], json!(["provider.example/busy"]));
}

#[tokio::test]
async fn abandon_requires_the_provider_id_keeps_the_node_and_records_the_instance() {
    let env = TestEnv::new().await;
    let (node, id) = (env.running_machine("m", json!({})).await, env.provider_id("m"));
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    for wrong in ["true", "m"] {
        env.annotate(MACHINE, "m", ABANDON, Some(wrong)).await;
        let blocked = env.after_next_reconcile("m").await;
        assert!(
            blocked
                .message("Deleting")
                .ends_with(&format!("is ignored, because its value is not the provider ID, {id}"))
        );
    }

    env.annotate(MACHINE, "m", ABANDON, Some(&id)).await;
    env.until_gone(MACHINE, "m").await;
    let event = env.until_event("m", "Abandoned").await;
    assert_eq!(
        event.split_once("; cause: User;").unwrap().0,
        format!("Warning: the instance {id} of Server m may still run, and Node {node} was kept")
    );
    let server = env.get(SERVER, "m").await;
    assert!(server["metadata"]["annotations"][ABANDONED].text().contains(&id));
    assert_eq!(server["metadata"]["finalizers"], json!(["provider.example/busy"]));
    env.until_condition(CLUSTER, "main", "OrphanNodes", "True/MachineVanished", &node).await;
}

#[tokio::test]
async fn abandon_accepts_the_name_of_a_machine_without_a_provider_id_even_if_writes_are_forbidden() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.pending_machine("m").await;
    proxy.handle(|call| {
        if call.is_write() && call.path.contains("/servers/") {
            ProxyAction::Forbid
        } else {
            ProxyAction::Forward
        }
    });
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "cannot delete Server").await;
    env.annotate(MACHINE, "m", ABANDON, Some("true")).await;
    env.until_deletion_waits("m", "True/InternalError", "is not the Machine's name, m").await;
    env.raise_backoff_to_a_minute(MACHINE, "m").await;
    env.annotate(MACHINE, "m", ABANDON, Some("m")).await;
    let event = before_backoff_ends(env.until_event("m", "Abandoned")).await;
    assert!(event.contains("the owner reference could not be removed"));
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn abandoned_built_in_instance_keeps_running_and_a_new_machine_can_adopt_it() {
    let env = TestEnv::new().await;
    let (node, process) = env.running_local_machine("m").await;
    let id = env.get(MACHINE, "m").await["spec"]["providerID"].take();
    env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
    env.annotate(MACHINE, "m", ABANDON, id.as_str()).await;
    assert_eq!(
        env.after_next_reconcile("m").await["status"]["phase"],
        "Running",
        "the abandon annotation must have no effect before the Machine is deleted"
    );
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    let object = env.get(LOCAL_MACHINE, "m").await["metadata"].take();
    assert!(object["finalizers"].is_null() && object["ownerReferences"].is_null(), "{object}");

    env.machine("m", LOCAL_MACHINE, json!({})).await;
    assert_eq!(env.until_available("m").await["status"]["nodeRef"]["name"], node);
    assert_eq!(env.get(LOCAL_MACHINE, "m").await["metadata"]["annotations"][ABANDONED], Value::Null);
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert!(!process.is_running().unwrap());
}
