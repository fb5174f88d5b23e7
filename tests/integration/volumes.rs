//! The wait for volumes to detach.

use crate::env::*;

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[tokio::test]
async fn the_instance_goes_only_after_the_attachment_and_the_nodes_list_have_both_cleared() {
    for is_attachment_first in [true, false] {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", json!({})).await;
        let volume = env.attach("data", &node).await;
        env.pod("app", &node, json!({"spec": mounting("data")})).await;
        env.delete(MACHINE, "m").await;
        env.finish_evicting("app").await;
        let waiting = env.until_deletion_waits("m", DETACHING, &volume).await;
        assert!(waiting["status"]["deletion"]["waitForNodeVolumeDetachStartTime"].is_string());

        let clear = async |attachment: bool| match attachment {
            true => env.delete(VOLUME_ATTACHMENT, &volume).await,
            false => env.patch_status(NODE, &node, json!({"volumesAttached": null})).await,
        };
        clear(is_attachment_first).await;
        let cleared = if is_attachment_first { "VolumeAttachment" } else { "volumesAttached" };
        let waiting = promptly(env.until(MACHINE, "m", |it| !it.message("Deleting").contains(cleared))).await;
        assert!(waiting.status_reason("Deleting") == DETACHING && env.is_intact(SERVER, "m").await);
        clear(!is_attachment_first).await;
        promptly(env.until(SERVER, "m", Object::is_deleting)).await;
    }
}

#[tokio::test]
async fn the_volume_of_a_daemon_set_pod_is_not_awaited() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.attach("data", &node).await;
    env.until(PERSISTENT_VOLUME_CLAIM, "data", |claim| claim["status"]["phase"] == "Bound").await;
    env.daemon_pod(&node, mounting("data")).await;
    env.delete(MACHINE, "m").await;
    assert_eq!(env.until_deletion_waits("m", REMOVING, "").await["status"]["deletion"], Value::Null);
}

#[tokio::test]
async fn a_claim_name_that_is_a_path_exempts_no_volume() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let volume = env.attach("data", &node).await;
    let staying = labelled("cluster.x-k8s.io/drain", "skip");
    env.pod("app", &node, merged(staying, json!({"spec": mounting("data/status")}))).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DETACHING, &volume).await;
}

#[tokio::test]
async fn nothing_is_awaited_on_an_unreachable_node_or_with_the_annotation() {
    let skip = annotated("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach");
    for (extra, readiness) in [(json!({}), "Unknown"), (skip, "False")] {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", extra).await;
        env.attach("data", &node).await;
        env.set_readiness(&node, readiness).await;
        env.until(MACHINE, "m", |machine| machine.condition("NodeReady")["status"] == readiness).await;
        env.delete(MACHINE, "m").await;
        assert_eq!(env.until_deletion_waits("m", REMOVING, "").await["status"]["deletion"], Value::Null);
    }
}

#[tokio::test]
async fn a_timeout_names_the_volume_and_proceeds_on_time_across_a_restart() {
    let mut env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let volume = env.attach("data", &node).await;
    env.patch_status(VOLUME_ATTACHMENT, &volume, json!({"detachError": {"message": "the disk is busy"}}))
        .await;
    let start = now();
    env.delete(MACHINE, "m").await;
    let began =
        env.until_deletion_waits("m", DETACHING, "the disk is busy").await["status"]["deletion"].take();
    env.set_timeouts("m", json!({"nodeVolumeDetachTimeoutSeconds": 3})).await;
    env.start();

    let removing = env.until_deletion_waits("m", REMOVING, "").await;
    assert!(now().duration_since(start).as_secs() >= 3);
    assert_eq!(
        (&removing["status"]["deletion"], &*removing.status_reason("VolumesDetached")),
        (&began, "False/TimedOut")
    );
    assert!(env.until_event("m", "VolumeDetachTimedOut").await.contains(&volume));
}
