//! A Machine's life, through the real binary.

use machinist_actuator::{Removal, State};

use super::{fake::*, on_both};
use crate::env::*;

async fn the_node_goes_once_the_instance_has_and_not_before<B: Backend>() {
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

async fn force_cuts_a_lingering_shutdown_short<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    fixture.running("m").await;
    fixture.delete(MACHINE, "m").await;
    fixture.cloud.until_states(&[State::Stopping]).await;
    fixture.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    fixture.until_all_is_gone("m").await;
    assert_eq!(fixture.cloud.removals(), [Removal::Graceful, Removal::Forced]);
}

async fn the_force_policy_ends_in_a_forced_call_below_the_minimum<B: Backend>() {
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
    let fates: Vec<_> =
        fixture.cloud.instances().await.iter().map(|it| (it.provider_id == healthy, it.state)).collect();
    assert!(
        fates.len() == 2 && fates.contains(&(true, State::Running)) && fates.contains(&(false, State::Gone))
    );
}

async fn a_template_says_what_its_nodes_have<B: Backend>() {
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
    let says_why = |set: &Value| {
        ["cannot learn the capacity", "no.such"].iter().all(|it| set.message("Blocked").contains(it))
    };
    fixture.until_all(MACHINE_SET, |sets| sets.iter().any(says_why)).await;
}

async fn an_instance_that_vanishes_loses_its_node_even_while_nobody_looks<B: Backend>() {
    let mut fixture = CloudFixture::<B>::new(&[]).await;
    let (id, node) = fixture.running("m").await;
    fixture.crash();
    fixture.cloud.backend.destroy(&id).await;
    // EC2 stops showing a terminated instance after an hour.
    fixture.cloud.controls().behavior.hides_instances = true;
    fixture.restart(&[SHORT_SETTLE]);
    fixture.until_condition(MACHINE, "m", READY, "False/InstanceGone", "").await;
    fixture.until_gone(NODE, &node).await;
    fixture.delete(MACHINE, "m").await;
    fixture.until_all_is_gone("m").await;
}

async fn an_instance_that_has_lost_its_tags_is_neither_gone_nor_deleted<B: Backend>() {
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

async fn only_the_credentials_of_a_spec_can_be_changed<B: Backend>() {
    let fixture = CloudFixture::<B>::without_controller().await;
    let spec = fixture.cloud.backend.spec();
    fixture.create(B::KIND, "m", json!({"spec": spec})).await;
    fixture.patch(B::KIND, "m", json!({"spec": with_secret("other")})).await;
    let place = json!({"region": "us-east-1", "resourceGroup": "other"});
    for (change, words) in [(place, "cannot be changed"), (json!({"spot": {}}), "spot cannot be changed")] {
        let refusal = fixture.try_patch(B::KIND, "m", json!({"spec": change})).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let elsewhere = merged(spec, json!({"region": "example.com/a-1", "resourceGroup": "../a"}));
    assert!(fixture.try_create(B::KIND, "odd", json!({"spec": elsewhere})).await.is_err());
}

on_both!(
    the_node_goes_once_the_instance_has_and_not_before,
    force_cuts_a_lingering_shutdown_short,
    the_force_policy_ends_in_a_forced_call_below_the_minimum,
    a_template_says_what_its_nodes_have,
    an_instance_that_vanishes_loses_its_node_even_while_nobody_looks,
    an_instance_that_has_lost_its_tags_is_neither_gone_nor_deleted,
    only_the_credentials_of_a_spec_can_be_changed,
);
