//! Behaviour that is specific to Azure.

use std::time::Duration;

use futures::future::join_all;
use machinist_actuator::{Error, Instance, Notifier, Removal, State};
use machinist_actuator_cloud::PollConfig;
use machinist_api::Name;

use super::fake::*;
use crate::env::*;

const POLL: Duration = Duration::from_millis(50);

fn set_faults(fixture: &CloudFixture<Azure>, faults: AzureFaults) {
    fixture.cloud.backend.group().faults = faults;
}

#[tokio::test]
async fn scale_set_vm_falls_back_to_graceful_delete_when_force_is_refused_without_calling_the_scale_set() {
    let fixture = CloudFixture::<Azure>::new(&[]).await;
    set_faults(&fixture, AzureFaults { refuses_force: true, ..AzureFaults::default() });
    let set = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/s"
    );
    fixture.create_machine("m.1", json!({"scaleSetID": set, "zone": "2", "spot": {}})).await;
    let (_, node) = fixture.until_joined("m.1").await;
    assert_eq!(fixture.get(MACHINE, "m.1").await["status"]["failureDomain"], "2");
    fixture
        .until(NODE, &node, |node| node["metadata"]["labels"]["cluster.x-k8s.io/interruptible"].is_string())
        .await;

    fixture.annotate(MACHINE, "m.1", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    fixture.delete(MACHINE, "m.1").await;
    fixture.until_all_is_gone("m.1").await;
    assert_eq!(fixture.cloud.removals(), [Removal::Forced, Removal::Graceful]);
    assert!(fixture.cloud.controls().log.iter().all(|(_, request)| !request.path.contains("ScaleSets")));
}

#[tokio::test]
async fn disk_and_network_interface_left_by_a_vm_are_deleted_even_after_a_crash() {
    let mut fixture = CloudFixture::<Azure>::new(&[]).await;
    set_faults(&fixture, AzureFaults { keeps_resources: true, ..AzureFaults::default() });
    fixture.cloud.controls().behavior.delays_shutdown = true;
    fixture.running("m").await;
    fixture.delete(MACHINE, "m").await;
    fixture.until_deletion_waits("m", REMOVING, "Azure is deleting").await;
    fixture.crash();
    fixture.cloud.controls().behavior.delays_shutdown = false;
    fixture.cloud.until_states(&[State::Gone]).await;
    assert_eq!(fixture.cloud.backend.leftovers().len(), 2);
    fixture.restart(&[]);
    fixture.until_all_is_gone("m").await;
}

#[tokio::test]
async fn data_disks_from_the_image_are_deleted_with_the_vm_and_a_user_added_disk_is_kept() {
    for crashes in [false, true] {
        let mut fixture = CloudFixture::<Azure>::new(&[SHORT_SETTLE]).await;
        set_faults(&fixture, AzureFaults { data_disks: 2, ..AzureFaults::default() });
        let (id, _) = fixture.running("m").await;
        let vm = id.rsplit('/').next().unwrap();
        let added = fixture.cloud.backend.group().add_disk(&format!("{vm}_DataDisk_0"), "Empty");
        assert_eq!(fixture.cloud.backend.leftovers().len(), 5);
        if crashes {
            fixture.crash();
            fixture.cloud.backend.destroy(&id).await;
            fixture.restart(&[SHORT_SETTLE]);
        }
        fixture.delete(MACHINE, "m").await;
        fixture.until_gone(MACHINE, "m").await;
        assert_eq!(fixture.cloud.backend.leftovers(), [added]);
    }
}

#[tokio::test]
async fn locked_disk_blocks_machine_deletion_but_not_node_deletion() {
    let fixture = CloudFixture::<Azure>::new(&[]).await;
    set_faults(
        &fixture,
        AzureFaults { keeps_resources: true, locks_resources: true, ..AzureFaults::default() },
    );
    let (_, node) = fixture.running("m").await;
    fixture.delete(MACHINE, "m").await;
    let machine = fixture.until_deletion_waits("m", "True/ActuatorFailed", "ScopeLocked").await;
    assert_eq!(
        (machine.status_reason("InstanceRemoved"), fixture.find(NODE, &node).await),
        ("True/PartsRemain".into(), None)
    );
    set_faults(&fixture, AzureFaults::default());
    promptly(fixture.until_all_is_gone("m")).await;
}

#[tokio::test]
async fn throttled_force_delete_is_retried_and_a_failed_fallback_delete_is_retried_after_a_restart() {
    let mut fixture = CloudFixture::<Azure>::new(&[]).await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    let forced = Verb::Remove(Removal::Forced);
    fixture.cloud.controls().error = Some((forced, CloudError(429, "OperationNotAllowed", "Too many.")));
    fixture.running("m").await;
    fixture.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    fixture.delete(MACHINE, "m").await;
    fixture.cloud.until_requests(forced, 2).await;
    assert!(!fixture.cloud.removals().contains(&Removal::Graceful));

    let failure = Some(CloudError(0, "InternalExecutionError", "Try again."));
    set_faults(
        &fixture,
        AzureFaults { refuses_force: true, failed_deletion: failure, ..AzureFaults::default() },
    );
    fixture.cloud.controls().error = None;
    fixture.cloud.until_states(&[State::Stopping]).await;
    fixture.crash();
    fixture.cloud.controls().log.clear();
    fixture.restart(&[]);
    eventually("a delete request", async || fixture.cloud.removals().pop().ok_or(String::new())).await;
    fixture.cloud.controls().behavior.delays_shutdown = false;
    fixture.until_all_is_gone("m").await;
}

#[tokio::test]
async fn disk_attached_to_another_vm_is_not_deleted() {
    let fixture = CloudFixture::<Azure>::new(&[SHORT_SETTLE]).await;
    set_faults(&fixture, AzureFaults { keeps_resources: true, ..AzureFaults::default() });
    let (id, _) = fixture.running("m").await;
    fixture.cloud.backend.destroy(&id).await;
    let disk = fixture.cloud.backend.leftovers().into_iter().find(|id| id.contains("/disks/")).unwrap();
    fixture.cloud.backend.group().resources.get_mut(&disk).unwrap()["managedBy"] =
        json!("/virtualMachines/rescue");
    fixture.delete(MACHINE, "m").await;
    fixture.until_gone(MACHINE, "m").await;
    assert_eq!(fixture.cloud.backend.leftovers(), [disk]);
}

#[tokio::test]
async fn asynchronous_create_failure_is_reported_and_retried_only_if_it_is_recoverable() {
    let no_capacity = CloudError(0, "ZonalAllocationFailed", "The zone has none left.");
    let last_retry_method = async |(failure, rolls_back): (CloudError, bool)| {
        let fixture = CloudFixture::<Azure>::new(&[]).await;
        set_faults(
            &fixture,
            AzureFaults { failed_creation: Some(failure), rolls_back, ..AzureFaults::default() },
        );
        fixture.create_machine("m", json!({})).await;
        fixture.until(MACHINE, "m", |machine| machine.message(READY).contains(failure.2)).await;
        set_faults(&fixture, AzureFaults::default());
        if failure.1 == no_capacity.1 {
            fixture.until_provisioned("m").await;
        } else {
            fixture.cloud.until_requests(Verb::Describe, 3).await;
            fixture.delete(MACHINE, "m").await;
            fixture.until_all_is_gone("m").await;
        }
        let mut methods: Vec<_> =
            fixture.cloud.requests(Verb::Launch).into_iter().map(|request| request.method).collect();
        let retries = methods.split_off(1);
        retries.last().cloned()
    };
    let cases = [
        (no_capacity, false),
        (no_capacity, true),
        (CloudError(0, "OSProvisioningClientError", "No agent."), false),
    ];
    assert_eq!(join_all(cases.map(last_retry_method)).await, [Some("POST".into()), Some("PUT".into()), None]);
}

#[tokio::test]
async fn asynchronous_delete_failure_is_retried_and_polling_respects_retry_after() {
    let fixture = CloudFixture::<Azure>::new(&[]).await;
    fixture.running("m").await;
    let failure = CloudError(0, "OperationPreempted", "Another came first.");
    set_faults(
        &fixture,
        AzureFaults { failed_deletion: Some(failure), retry_after: 1, ..AzureFaults::default() },
    );
    fixture.delete(MACHINE, "m").await;
    fixture.until_deletion_waits("m", REMOVING, failure.2).await;
    fixture.until_all_is_gone("m").await;

    let log = fixture.cloud.controls().log.clone();
    let calls: Vec<_> = log
        .iter()
        .map(|(_, it)| it)
        .filter(|it| it.method == "DELETE" || it.path.contains("/operations/"))
        .collect();
    let waits = calls.windows(2).filter(|pair| pair[1].method == "GET").map(|pair| pair[1].at - pair[0].at);
    assert!(waits.clone().count() >= 2 && waits.min().unwrap() >= Duration::from_secs(1));
    assert_eq!(fixture.cloud.removals(), [Removal::Graceful; 2]);
}

#[tokio::test]
async fn only_a_404_for_the_vm_or_its_resource_group_means_that_the_vm_is_gone() {
    let settle_window = Duration::from_millis(300);
    let classify = async |error: CloudError| {
        let cloud = FakeCloud::of(Azure::default()).await;
        cloud.controls().error = Some((Verb::Describe, error));
        let actuator = cloud.actuator(POLL, settle_window, Notifier::channel().0);
        let (instance, _) = cloud.prepare(Name::new("a", "m"), actuator.scope().await.unwrap());
        let instance = Instance { has_run: true, ..instance };
        eventually("a final result", async || {
            // The actuator had its first answer before it sent the second request. It may not have its last yet.
            let is_final = matches!(
                &cloud.requests(Verb::Describe)[..],
                [_, second, .., answered, _] if answered.at - second.at > settle_window * 2
            );
            match actuator.observe(&instance).await {
                Ok(report) if report.state == State::Gone => {
                    let answers = cloud.requests(Verb::Describe).len();
                    assert!(answers > 1, "a single 404 must not mean that the VM is gone");
                    Ok("gone")
                }
                Err(Error::Blocked(_)) if is_final => Ok("blocked"),
                Err(Error::Transient(_)) if is_final => Ok("failed"),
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
    let outcomes =
        join_all(cases.map(|(status, code, _)| classify(CloudError(status, code, "<html>")))).await;
    assert_eq!(outcomes, cases.map(|(.., outcome)| outcome));
}

#[tokio::test]
async fn missing_resource_group_is_reported_and_does_not_delay_machine_deletion() {
    let fixture = CloudFixture::<Azure>::new(&[]).await;
    fixture.create_machine("m", json!({"resourceGroup": "wrokers"})).await;
    fixture
        .until_condition(MACHINE, "m", READY, "False/ActuatorFailed", "wrokers: ResourceGroupNotFound")
        .await;
    fixture.delete(MACHINE, "m").await;
    promptly(fixture.until_gone(MACHINE, "m")).await;
}

#[tokio::test]
async fn running_vms_are_polled_with_a_list_call_and_links_to_another_origin_are_not_followed() {
    let (cloud, other) = (FakeCloud::of(Azure::default()).await, FakeCloud::of(Azure::default()).await);
    let actuator = cloud.actuator(POLL, PollConfig::DEFAULT_SETTLE_WINDOW, Notifier::channel().0);
    let scope = actuator.scope().await.unwrap();
    let all: Vec<_> =
        (0..12).map(|number| cloud.prepare(Name::new("a", format!("m{number}")), scope.clone())).collect();
    let until = async |index: usize, state| {
        let observe = async || {
            actuator.observe(&all[index].0).await.ok().filter(|it| it.state == state).ok_or("not yet".into())
        };
        eventually("the VM to reach the state", observe).await.node_name.unwrap()
    };
    join_all(all.iter().map(async |(instance, launch)| actuator.create(instance, launch).await.unwrap()))
        .await;
    let names = join_all((0..12).map(|index| until(index, State::Running))).await;

    // A poll that began during the launches may still read each VM with a separate request.
    cloud.until_requests(Verb::Describe, 15).await;
    cloud.controls().log.clear();
    cloud.backend.group().vm(&names[5]).unwrap().enter(State::Stopped, None);
    until(5, State::Stopped).await;
    let single_vm_reads: Vec<_> = cloud
        .requests(Verb::Describe)
        .into_iter()
        .filter(|it| !it.path.ends_with("/virtualMachines"))
        .collect();
    assert!(
        single_vm_reads.len() == 1 && single_vm_reads[0].path.ends_with(&names[5]),
        "{single_vm_reads:?}"
    );

    assert_eq!(actuator.list().await.unwrap().len(), 12);
    cloud.backend.group().link_origin = Some(other.url.clone());
    assert!(actuator.list().await.unwrap_err().to_string().contains("another host"));
    actuator.delete(&all[0].0, Removal::Graceful).await.unwrap();
    until(0, State::Gone).await;
    assert!(other.controls().log.is_empty());
}

#[tokio::test]
async fn vm_size_capacity_counts_only_the_available_cpus() {
    let cloud = FakeCloud::of(Azure::default()).await;
    let spec = merged(cloud.backend.spec(), json!({"size": "ODD"}));
    let status = cloud
        .actuator(POLL, PollConfig::DEFAULT_SETTLE_WINDOW, Notifier::channel().0)
        .capacity(&spec)
        .await
        .unwrap();
    assert_eq!(json!(status.capacity), json!({"cpu": "2", "memory": "3584Mi", "nvidia.com/gpu": "1"}));
}
