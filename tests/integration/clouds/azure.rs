//! What is Azure's alone.

use std::time::Duration;

use futures::future::join_all;
use machinist_actuator::{Error, Instance, Notifier, Removal, State};
use machinist_actuator_cloud::Pace;
use machinist_api::Name;

use super::stand::*;
use crate::world::*;

const POLL: Duration = Duration::from_millis(50);

fn quirks(scene: &Scene<Azure>, quirks: Quirks) {
    scene.cloud.backend.group().quirks = quirks;
}

#[tokio::test]
async fn a_member_of_a_scale_set_that_refuses_force_gets_a_plain_delete_and_the_set_no_call() {
    let scene = Scene::<Azure>::new(&[]).await;
    quirks(&scene, Quirks { refuses_force: true, ..Quirks::default() });
    let set = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/s"
    );
    scene.order("m.1", json!({"scaleSetID": set, "zone": "2", "spot": {}})).await;
    let (_, node) = scene.until_joined("m.1").await;
    assert_eq!(scene.get(MACHINE, "m.1").await["status"]["failureDomain"], "2");
    scene
        .until(NODE, &node, |node| node["metadata"]["labels"]["cluster.x-k8s.io/interruptible"].is_string())
        .await;

    scene.annotate(MACHINE, "m.1", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    scene.delete(MACHINE, "m.1").await;
    scene.until_all_is_gone("m.1").await;
    assert_eq!(scene.cloud.removals(), [Removal::Forced, Removal::Graceful]);
    assert!(scene.cloud.controls().log.iter().all(|(_, asked)| !asked.path.contains("ScaleSets")));
}

#[tokio::test]
async fn a_disk_and_an_interface_that_outlive_their_vm_are_deleted_even_after_a_crash() {
    let mut scene = Scene::<Azure>::new(&[]).await;
    quirks(&scene, Quirks { keeps_parts: true, ..Quirks::default() });
    scene.cloud.controls().mood.lingers = true;
    scene.running("m").await;
    scene.delete(MACHINE, "m").await;
    scene.until_held("m", REMOVING, "Azure is deleting").await;
    scene.crash();
    scene.cloud.controls().mood.lingers = false;
    scene.cloud.until_states(&[State::Gone]).await;
    assert_eq!(scene.cloud.backend.leftovers().len(), 2);
    scene.restart(&[]);
    scene.until_all_is_gone("m").await;
}

#[tokio::test]
async fn the_images_data_disks_go_with_the_vm_and_one_that_a_person_added_stays() {
    for crashes in [false, true] {
        let mut scene = Scene::<Azure>::new(&[SHORT_SETTLE]).await;
        quirks(&scene, Quirks { data_disks: 2, ..Quirks::default() });
        let (id, _) = scene.running("m").await;
        let vm = id.rsplit('/').next().unwrap();
        let added = scene.cloud.backend.group().add_disk(&format!("{vm}_DataDisk_0"), "Empty");
        assert_eq!(scene.cloud.backend.leftovers().len(), 5);
        if crashes {
            scene.crash();
            scene.cloud.backend.destroy(&id).await;
            scene.restart(&[SHORT_SETTLE]);
        }
        scene.delete(MACHINE, "m").await;
        scene.until_gone(MACHINE, "m").await;
        assert_eq!(scene.cloud.backend.leftovers(), [added]);
    }
}

#[tokio::test]
async fn a_locked_disk_holds_the_machine_and_not_the_node() {
    let scene = Scene::<Azure>::new(&[]).await;
    quirks(&scene, Quirks { keeps_parts: true, locks_parts: true, ..Quirks::default() });
    let (_, node) = scene.running("m").await;
    scene.delete(MACHINE, "m").await;
    let machine = scene.until_held("m", "True/ActuatorFailed", "ScopeLocked").await;
    assert_eq!(
        (machine.says("InstanceRemoved"), scene.find(NODE, &node).await),
        ("True/PartsRemain".into(), None)
    );
    quirks(&scene, Quirks::default());
    at_once(scene.until_all_is_gone("m")).await;
}

#[tokio::test]
async fn force_that_is_throttled_is_sent_again_and_a_refused_one_outlasts_a_failed_deletion() {
    let mut scene = Scene::<Azure>::new(&[]).await;
    scene.cloud.controls().mood.lingers = true;
    let forced = Verb::Remove(Removal::Forced);
    scene.cloud.controls().refusal = Some((forced, Refusal(429, "OperationNotAllowed", "Too many.")));
    scene.running("m").await;
    scene.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    scene.delete(MACHINE, "m").await;
    scene.cloud.until_asked(forced, 2).await;
    assert!(!scene.cloud.removals().contains(&Removal::Graceful));

    let failure = Some(Refusal(0, "InternalExecutionError", "Try again."));
    quirks(&scene, Quirks { refuses_force: true, failed_deletion: failure, ..Quirks::default() });
    scene.cloud.controls().refusal = None;
    scene.cloud.until_states(&[State::Stopping]).await;
    scene.crash();
    scene.cloud.controls().log.clear();
    scene.restart(&[]);
    eventually("force", async || scene.cloud.removals().pop().ok_or(String::new())).await;
    scene.cloud.controls().mood.lingers = false;
    scene.until_all_is_gone("m").await;
}

#[tokio::test]
async fn a_disk_that_has_been_given_to_another_vm_stays() {
    let scene = Scene::<Azure>::new(&[SHORT_SETTLE]).await;
    quirks(&scene, Quirks { keeps_parts: true, ..Quirks::default() });
    let (id, _) = scene.running("m").await;
    scene.cloud.backend.destroy(&id).await;
    let disk = scene.cloud.backend.leftovers().into_iter().find(|id| id.contains("/disks/")).unwrap();
    scene.cloud.backend.group().parts.get_mut(&disk).unwrap()["managedBy"] = json!("/virtualMachines/rescue");
    scene.delete(MACHINE, "m").await;
    scene.until_gone(MACHINE, "m").await;
    assert_eq!(scene.cloud.backend.leftovers(), [disk]);
}

#[tokio::test]
async fn a_creation_that_fails_later_is_shown_and_tried_again_only_if_it_can_heal() {
    let shortage = Refusal(0, "ZonalAllocationFailed", "The zone has none left.");
    let tell = async |(failure, rolls_back): (Refusal, bool)| {
        let scene = Scene::<Azure>::new(&[]).await;
        quirks(&scene, Quirks { failed_creation: Some(failure), rolls_back, ..Quirks::default() });
        scene.order("m", json!({})).await;
        scene.until(MACHINE, "m", |machine| machine.message(READY).contains(failure.2)).await;
        quirks(&scene, Quirks::default());
        if failure.1 == shortage.1 {
            scene.until_provisioned("m").await;
        } else {
            scene.cloud.until_asked(Verb::Look, 3).await;
            scene.delete(MACHINE, "m").await;
            scene.until_all_is_gone("m").await;
        }
        let mut methods: Vec<_> =
            scene.cloud.asked(Verb::Launch).into_iter().map(|asked| asked.method).collect();
        let retries = methods.split_off(1);
        retries.last().cloned()
    };
    let cases =
        [(shortage, false), (shortage, true), (Refusal(0, "OSProvisioningClientError", "No agent."), false)];
    assert_eq!(join_all(cases.map(tell)).await, [Some("POST".into()), Some("PUT".into()), None]);
}

#[tokio::test]
async fn a_deletion_that_fails_later_is_sent_again_and_followed_at_the_pace_that_azure_sets() {
    let scene = Scene::<Azure>::new(&[]).await;
    scene.running("m").await;
    let failure = Refusal(0, "OperationPreempted", "Another came first.");
    quirks(&scene, Quirks { failed_deletion: Some(failure), retry_after: 1, ..Quirks::default() });
    scene.delete(MACHINE, "m").await;
    scene.until_held("m", REMOVING, failure.2).await;
    scene.until_all_is_gone("m").await;

    let log = scene.cloud.controls().log.clone();
    let calls: Vec<_> = log
        .iter()
        .map(|(_, it)| it)
        .filter(|it| it.method == "DELETE" || it.path.contains("/operations/"))
        .collect();
    let waits = calls.windows(2).filter(|pair| pair[1].method == "GET").map(|pair| pair[1].at - pair[0].at);
    assert!(waits.clone().count() >= 2 && waits.min().unwrap() >= Duration::from_secs(1));
    assert_eq!(scene.cloud.removals(), [Removal::Graceful; 2]);
}

#[tokio::test]
async fn only_two_sorts_of_404_can_mean_gone() {
    let settle = Duration::from_millis(300);
    let tell = async |refusal: Refusal| {
        let cloud = Stand::of(Azure::default()).await;
        cloud.controls().refusal = Some((Verb::Look, refusal));
        let actuator = cloud.actuator(POLL, settle, Notifier::channel().0);
        let (instance, _) = cloud.prepare(Name::new("a", "m"), actuator.scope().await.unwrap());
        let instance = Instance { has_run: true, ..instance };
        let first = actuator.observe(&instance).await.map(|report| report.state);
        assert!(!matches!(first, Ok(State::Gone)), "one 404 proves nothing");
        eventually("a verdict", async || {
            let (looks, answer) = (cloud.asked(Verb::Look), actuator.observe(&instance).await);
            match answer {
                Ok(report) if report.state == State::Gone => Ok("gone"),
                Err(Error::Blocked(_)) if looks.last().unwrap().at - looks[0].at > settle * 2 => {
                    Ok("blocked")
                }
                Err(Error::Transient(_)) if looks.last().unwrap().at - looks[0].at > settle * 2 => {
                    Ok("failed")
                }
                other => Err(format!("{other:?}")),
            }
        })
        .await
    };
    let cases = [
        (404, "ResourceNotFound", "gone"),
        (404, "NotFound", "gone"),
        (404, "ResourceGroupNotFound", "gone"),
        (404, "SubscriptionNotFound", "blocked"),
        (404, "ParentResourceNotFound", "blocked"),
        (404, "", "failed"),
        (403, "ResourceNotFound", "blocked"),
    ];
    let verdicts = join_all(cases.map(|(status, code, _)| tell(Refusal(status, code, "<html>")))).await;
    assert_eq!(verdicts, cases.map(|(.., verdict)| verdict));
}

#[tokio::test]
async fn a_mistyped_group_is_named_and_its_machine_goes_at_once() {
    let scene = Scene::<Azure>::new(&[]).await;
    scene.order("m", json!({"resourceGroup": "wrokers"})).await;
    scene.until_it_says(MACHINE, "m", READY, "False/ActuatorFailed", "wrokers: ResourceGroupNotFound").await;
    scene.delete(MACHINE, "m").await;
    at_once(scene.until_gone(MACHINE, "m")).await;
}

#[tokio::test]
async fn resting_vms_are_polled_by_a_list_and_the_token_follows_no_link_to_another_origin() {
    let (cloud, other) = (Stand::of(Azure::default()).await, Stand::of(Azure::default()).await);
    let actuator = cloud.actuator(POLL, Pace::SETTLE, Notifier::channel().0);
    let scope = actuator.scope().await.unwrap();
    let all: Vec<_> =
        (0..12).map(|number| cloud.prepare(Name::new("a", format!("m{number}")), scope.clone())).collect();
    let until = async |index: usize, state| {
        let look = async || {
            actuator.observe(&all[index].0).await.ok().filter(|it| it.state == state).ok_or("not yet".into())
        };
        eventually("a state", look).await.node_name.unwrap()
    };
    join_all(all.iter().map(async |(instance, launch)| actuator.create(instance, launch).await.unwrap()))
        .await;
    let names = join_all((0..12).map(|index| until(index, State::Running))).await;

    // A round that began among the launches may still look at each.
    cloud.until_asked(Verb::Look, 15).await;
    cloud.controls().log.clear();
    cloud.backend.group().vm(&names[5]).unwrap().enter(State::Stopped, None);
    until(5, State::Stopped).await;
    let singly: Vec<_> =
        cloud.asked(Verb::Look).into_iter().filter(|it| !it.path.ends_with("/virtualMachines")).collect();
    assert!(singly.len() == 1 && singly[0].path.ends_with(&names[5]), "{singly:?}");

    assert_eq!(actuator.list().await.unwrap().len(), 12);
    cloud.backend.group().link_origin = Some(other.url.clone());
    assert!(actuator.list().await.unwrap_err().to_string().contains("another host"));
    actuator.delete(&all[0].0, Removal::Graceful).await.unwrap();
    until(0, State::Gone).await;
    assert!(other.controls().log.is_empty());
}

#[tokio::test]
async fn a_size_counts_only_the_cores_that_are_on() {
    let cloud = Stand::of(Azure::default()).await;
    let spec = merged(cloud.backend.spec(), json!({"size": "ODD"}));
    let status = cloud.actuator(POLL, Pace::SETTLE, Notifier::channel().0).capacity(&spec).await.unwrap();
    assert_eq!(json!(status.capacity), json!({"cpu": "2", "memory": "3584Mi", "nvidia.com/gpu": "1"}));
}
