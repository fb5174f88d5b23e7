//! Machine deletion waits for volumes to detach.

use crate::env::*;

fn spec_with_claim(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[tokio::test]
async fn instance_removal_waits_for_both_the_volume_attachment_and_volumes_attached() {
    for is_attachment_first in [true, false] {
        let env = TestEnv::new().await;
        let node = env.running_machine("m", json!({})).await;
        let volume = env.attach("data", &node).await;
        env.pod("app", &node, json!({"spec": spec_with_claim("data")})).await;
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
async fn volume_of_a_daemon_set_pod_does_not_block_deletion() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.attach("data", &node).await;
    env.until(PERSISTENT_VOLUME_CLAIM, "data", |claim| claim["status"]["phase"] == "Bound").await;
    env.daemon_pod(&node, spec_with_claim("data")).await;
    env.delete(MACHINE, "m").await;
    assert_eq!(env.until_deletion_waits("m", REMOVING, "").await["status"]["deletion"], Value::Null);
}

#[tokio::test]
async fn claim_name_that_contains_a_slash_does_not_exempt_a_volume() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let volume = env.attach("data", &node).await;
    let skip_drain = labelled("cluster.x-k8s.io/drain", "skip");
    env.pod("app", &node, merged(skip_drain, json!({"spec": spec_with_claim("data/status")}))).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DETACHING, &volume).await;
}

#[tokio::test]
async fn volume_wait_is_skipped_for_an_unreachable_node_or_with_the_exclude_annotation() {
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
async fn volume_detach_timeout_survives_a_restart_and_reports_the_volume() {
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
