//! The lifecycle of a Machine on each cloud, run by the real binary.

use machinist_actuator::{Removal, State};

use super::{fake::*, test_each_cloud};
use crate::env::*;

async fn node_is_deleted_only_after_its_instance_is_gone<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    let (id, node) = fixture.running("m").await;
    assert_eq!(fixture.cloud.until_states(&[State::Running]).await[0].provider_id, id);
    assert_eq!(fixture.get(MACHINE, "m").await["status"]["addresses"][0]["type"], "InternalIP");

    fixture.delete(MACHINE, "m").await;
    fixture.until_deletion_waits("m", REMOVING, id.rsplit('/').next().unwrap()).await;
    fixture.cloud.until_states(&[State::Stopping]).await;
    assert!(fixture.is_intact(NODE, &node).await);
    fixture.cloud.controls().behavior.delays_shutdown = false;
    promptly(fixture.until_all_is_gone("m")).await;
    assert_eq!(
        (fixture.cloud.requests(Verb::Launch).len(), fixture.cloud.removals()),
        (1, vec![Removal::Graceful])
    );
}

async fn force_delete_annotation_ends_a_slow_shutdown<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    fixture.running("m").await;
    fixture.delete(MACHINE, "m").await;
    fixture.cloud.until_states(&[State::Stopping]).await;
    fixture.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    fixture.until_all_is_gone("m").await;
    assert_eq!(fixture.cloud.removals(), [Removal::Graceful, Removal::Forced]);
}

async fn unregistered_force_policy_force_deletes_the_instance_below_the_minimum_size<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    fixture.template("small", json!({})).await;
    fixture.group(MACHINE_DEPLOYMENT, 2, merged(made_from(B::TEMPLATE, "small"), autoscaled(2, 5))).await;
    let machines = names(&fixture.until_count(MACHINE, 2).await);
    let (healthy, _) = fixture.until_joined(&machines[0]).await;
    fixture.until_provisioned(&machines[1]).await;

    fixture.set_policy_once_overdue(MACHINE_DEPLOYMENT, &machines[1..], "Force").await;
    assert_eq!(fixture.replicas_without(MACHINE_DEPLOYMENT, &machines[1..]).await, 1);
    assert_eq!(fixture.cloud.removals(), [Removal::Forced]);
    let states: Vec<_> =
        fixture.cloud.instances().await.iter().map(|it| (it.provider_id == healthy, it.state)).collect();
    assert!(
        states.len() == 2
            && states.contains(&(true, State::Running))
            && states.contains(&(false, State::Gone))
    );
}

async fn template_status_reports_node_capacity<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    let disk = json!({"sizeGiB": 40});
    fixture.template("small", json!({"rootVolume": disk, "osDisk": disk})).await;
    fixture.group(MACHINE_DEPLOYMENT, 0, made_from(B::TEMPLATE, "small")).await;
    let template = fixture.until(B::TEMPLATE, "small", |template| template["status"].is_object()).await;
    let expected = json!({
        "capacity": {"cpu": "2", "memory": "8192Mi", "ephemeral-storage": "40Gi"},
        "nodeInfo": {"architecture": "arm64", "operatingSystem": "linux"},
    });
    assert_eq!(template["status"], expected);

    fixture.template("wrong", json!({"instanceType": "no.such", "size": "no.such"})).await;
    fixture.patch(MACHINE_DEPLOYMENT, "g", made_from(B::TEMPLATE, "wrong")).await;
    let reports_error = |set: &Value| {
        ["cannot determine the capacity", "no.such"].iter().all(|it| set.message("Blocked").contains(it))
    };
    fixture.until_all(MACHINE_SET, |sets| sets.iter().any(reports_error)).await;
}

async fn node_is_deleted_when_its_instance_disappears_while_the_controller_is_down<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    let (id, node) = fixture.running("m").await;
    fixture.crash();
    fixture.cloud.backend.destroy(&id).await;
    // EC2 stops returning a terminated instance after an hour.
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.restart(&[SHORT_SETTLE]);
    fixture.until_condition(MACHINE, "m", READY, "False/InstanceGone", "").await;
    fixture.until_gone(NODE, &node).await;
    fixture.delete(MACHINE, "m").await;
    fixture.until_all_is_gone("m").await;
}

async fn instance_without_its_tags_is_neither_considered_gone_nor_deleted<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    let (id, node) = fixture.running("m").await;
    fixture.cloud.backend.untag(&id).await;
    fixture.restart(&[SHORT_SETTLE]);
    fixture.delete(MACHINE, "m").await;
    fixture
        .until_deletion_waits("m", "True/ActuatorFailed", "is not managed until you restore its tags")
        .await;
    fixture.cloud.until_requests(Verb::Describe, 3).await;
    assert!(fixture.is_intact(NODE, &node).await && fixture.cloud.removals().is_empty());
}

async fn spec_is_immutable_except_for_the_credentials<B: Backend>() {
    let fixture = CloudFixture::<B>::without_controller().await;
    let spec = fixture.cloud.backend.spec();
    fixture.create(B::KIND, "m", json!({"spec": spec})).await;
    fixture.patch(B::KIND, "m", json!({"spec": with_secret("other")})).await;
    let location = json!({"region": "us-east-1", "resourceGroup": "other"});
    for (change, text) in [(location, "cannot be changed"), (json!({"spot": {}}), "spot cannot be changed")] {
        let error = fixture.try_patch(B::KIND, "m", json!({"spec": change})).await.unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
    let invalid_location = merged(spec, json!({"region": "example.com/a-1", "resourceGroup": "../a"}));
    let error =
        fixture.try_create(B::KIND, "odd", json!({"spec": invalid_location})).await.unwrap_err().to_string();
    assert!(error.contains("spec.region") || error.contains("spec.resourceGroup"), "{error}");
}

test_each_cloud!(
    node_is_deleted_only_after_its_instance_is_gone,
    force_delete_annotation_ends_a_slow_shutdown,
    unregistered_force_policy_force_deletes_the_instance_below_the_minimum_size,
    template_status_reports_node_capacity,
    node_is_deleted_when_its_instance_disappears_while_the_controller_is_down,
    instance_without_its_tags_is_neither_considered_gone_nor_deleted,
    spec_is_immutable_except_for_the_credentials,
);
