//! A Machine's life, through the real binary.

use machinist_actuator::{Removal, State};

use super::{on_both, stand::*};
use crate::world::*;

async fn the_node_goes_once_the_instance_has_and_not_before<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    scene.cloud.controls().mood.lingers = true;
    let (id, node) = scene.running("m").await;
    assert_eq!(scene.cloud.until_states(&[State::Running]).await[0].provider_id, id);
    assert_eq!(scene.get(MACHINE, "m").await["status"]["addresses"][0]["type"], "InternalIP");

    scene.delete(MACHINE, "m").await;
    scene.until_held("m", REMOVING, id.rsplit('/').next().unwrap()).await;
    scene.cloud.until_states(&[State::Stopping]).await;
    assert!(scene.is_intact(NODE, &node).await);
    scene.cloud.controls().mood.lingers = false;
    at_once(scene.until_all_is_gone("m")).await;
    assert_eq!((scene.cloud.asked(Verb::Launch).len(), scene.cloud.removals()), (1, vec![Removal::Graceful]));
}

async fn force_cuts_a_lingering_shutdown_short<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    scene.cloud.controls().mood.lingers = true;
    scene.running("m").await;
    scene.delete(MACHINE, "m").await;
    scene.cloud.until_states(&[State::Stopping]).await;
    scene.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("")).await;
    scene.until_all_is_gone("m").await;
    assert_eq!(scene.cloud.removals(), [Removal::Graceful, Removal::Forced]);
}

async fn the_force_policy_ends_in_a_forced_call_below_the_minimum<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    scene.cloud.controls().mood.lingers = true;
    scene.template("small", json!({})).await;
    scene.group(DEPLOYMENT, 2, merged(made_from(B::TEMPLATE, "small"), autoscaled(2, 5))).await;
    let machines = names(&scene.until_count(MACHINE, 2).await);
    let (healthy, _) = scene.until_joined(&machines[0]).await;
    scene.until_provisioned(&machines[1]).await;

    scene.give_up_on(DEPLOYMENT, &machines[1..], "Force").await;
    assert_eq!(scene.replicas_without(DEPLOYMENT, &machines[1..]).await, 1);
    assert_eq!(scene.cloud.removals(), [Removal::Forced]);
    let fates: Vec<_> =
        scene.cloud.instances().await.iter().map(|it| (it.provider_id == healthy, it.state)).collect();
    assert!(
        fates.len() == 2 && fates.contains(&(true, State::Running)) && fates.contains(&(false, State::Gone))
    );
}

async fn a_template_says_what_its_nodes_have<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    let disk = json!({"sizeGiB": 40});
    scene.template("small", json!({"rootVolume": disk, "osDisk": disk})).await;
    scene.group(DEPLOYMENT, 0, made_from(B::TEMPLATE, "small")).await;
    let template = scene.until(B::TEMPLATE, "small", |template| template["status"].is_object()).await;
    let expected = json!({
        "capacity": {"cpu": "2", "memory": "8192Mi", "ephemeral-storage": "40Gi"},
        "nodeInfo": {"architecture": "arm64", "operatingSystem": "linux"},
    });
    assert_eq!(template["status"], expected);

    scene.template("wrong", json!({"instanceType": "no.such", "size": "no.such"})).await;
    scene.patch(DEPLOYMENT, "g", made_from(B::TEMPLATE, "wrong")).await;
    let says_why = |set: &Value| {
        ["cannot learn the capacity", "no.such"].iter().all(|it| set.message("Blocked").contains(it))
    };
    scene.until_all(SET, |sets| sets.iter().any(says_why)).await;
}

async fn an_instance_that_vanishes_loses_its_node_even_while_nobody_looks<B: Backend>() {
    let mut scene = Scene::<B>::new(&[]).await;
    let (id, node) = scene.running("m").await;
    scene.crash();
    scene.cloud.backend.destroy(&id).await;
    // EC2 stops showing a terminated instance after an hour.
    scene.cloud.controls().mood.lags = true;
    scene.restart(&[SHORT_SETTLE]);
    scene.until_it_says(MACHINE, "m", READY, "False/InstanceGone", "").await;
    scene.until_gone(NODE, &node).await;
    scene.delete(MACHINE, "m").await;
    scene.until_all_is_gone("m").await;
}

async fn an_instance_that_has_lost_its_tags_is_neither_gone_nor_deleted<B: Backend>() {
    let mut scene = Scene::<B>::new(&[]).await;
    let (id, node) = scene.running("m").await;
    scene.cloud.backend.untag(&id).await;
    scene.restart(&[SHORT_SETTLE]);
    scene.delete(MACHINE, "m").await;
    scene.until_held("m", "True/ActuatorFailed", "is left alone until it has the tags").await;
    scene.cloud.until_asked(Verb::Look, 3).await;
    assert!(scene.is_intact(NODE, &node).await && scene.cloud.removals().is_empty());
}

async fn only_the_credentials_of_a_spec_can_be_changed<B: Backend>() {
    let scene = Scene::<B>::bare().await;
    let spec = scene.cloud.backend.spec();
    scene.create(B::KIND, "m", json!({"spec": spec})).await;
    scene.patch(B::KIND, "m", json!({"spec": with_secret("other")})).await;
    let place = json!({"region": "us-east-1", "resourceGroup": "other"});
    for (change, words) in [(place, "cannot be changed"), (json!({"spot": {}}), "spot cannot be changed")] {
        let refusal = scene.try_patch(B::KIND, "m", json!({"spec": change})).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    let elsewhere = merged(spec, json!({"region": "example.com/a-1", "resourceGroup": "../a"}));
    assert!(scene.try_create(B::KIND, "odd", json!({"spec": elsewhere})).await.is_err());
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
