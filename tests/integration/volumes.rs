//! The wait for volumes to detach.

use crate::world::*;

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[tokio::test]
async fn the_instance_goes_only_after_the_attachment_and_the_nodes_list_have_both_cleared() {
    for is_attachment_first in [true, false] {
        let world = World::new().await;
        let node = world.running_machine("m", json!({})).await;
        let volume = world.attach("data", &node).await;
        world.pod("app", &node, json!({"spec": mounting("data")})).await;
        world.delete(MACHINE, "m").await;
        world.finish_evicting("app").await;
        let waiting = world.until_held("m", DETACHING, &volume).await;
        assert!(waiting["status"]["deletion"]["waitForNodeVolumeDetachStartTime"].is_string());

        let clear = async |attachment: bool| match attachment {
            true => world.delete(ATTACHMENT, &volume).await,
            false => world.patch_status(NODE, &node, json!({"volumesAttached": null})).await,
        };
        clear(is_attachment_first).await;
        let cleared = if is_attachment_first { "VolumeAttachment" } else { "volumesAttached" };
        let waiting =
            at_once(world.until(MACHINE, "m", |it| !it.message("Deleting").contains(cleared))).await;
        assert!(waiting.says("Deleting") == DETACHING && world.is_intact(SERVER, "m").await);
        clear(!is_attachment_first).await;
        at_once(world.until(SERVER, "m", Object::is_deleting)).await;
    }
}

#[tokio::test]
async fn the_volume_of_a_daemon_set_pod_is_not_awaited() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    world.attach("data", &node).await;
    world.until(CLAIM, "data", |claim| claim["status"]["phase"] == "Bound").await;
    world.daemon_pod(&node, mounting("data")).await;
    world.delete(MACHINE, "m").await;
    assert_eq!(world.until_held("m", REMOVING, "").await["status"]["deletion"], Value::Null);
}

#[tokio::test]
async fn a_claim_name_that_is_a_path_exempts_no_volume() {
    let world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    let volume = world.attach("data", &node).await;
    let staying = labelled("cluster.x-k8s.io/drain", "skip");
    world.pod("app", &node, merged(staying, json!({"spec": mounting("data/status")}))).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", DETACHING, &volume).await;
}

#[tokio::test]
async fn nothing_is_awaited_on_an_unreachable_node_or_with_the_annotation() {
    let skip = annotated("machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach");
    for (extra, readiness) in [(json!({}), "Unknown"), (skip, "False")] {
        let world = World::new().await;
        let node = world.running_machine("m", extra).await;
        world.attach("data", &node).await;
        world.set_readiness(&node, readiness).await;
        world.until(MACHINE, "m", |machine| machine.condition("NodeReady")["status"] == readiness).await;
        world.delete(MACHINE, "m").await;
        assert_eq!(world.until_held("m", REMOVING, "").await["status"]["deletion"], Value::Null);
    }
}

#[tokio::test]
async fn a_timeout_names_the_volume_and_proceeds_on_time_across_a_restart() {
    let mut world = World::new().await;
    let node = world.running_machine("m", json!({})).await;
    let volume = world.attach("data", &node).await;
    world.patch_status(ATTACHMENT, &volume, json!({"detachError": {"message": "the disk is busy"}})).await;
    let start = now();
    world.delete(MACHINE, "m").await;
    let began = world.until_held("m", DETACHING, "the disk is busy").await["status"]["deletion"].take();
    world.set_timeouts("m", json!({"nodeVolumeDetachTimeoutSeconds": 3})).await;
    world.start();

    let removing = world.until_held("m", REMOVING, "").await;
    assert!(now().duration_since(start).as_secs() >= 3);
    assert_eq!(
        (&removing["status"]["deletion"], &*removing.says("VolumesDetached")),
        (&began, "False/TimedOut")
    );
    assert!(world.until_event("m", "VolumeDetachTimedOut").await.contains(&volume));
}
