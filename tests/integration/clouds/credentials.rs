//! Whose credentials are used, and for how long a Secret is kept.

use std::collections::BTreeMap;

use machinist_actuator::{Removal, State};

use super::{on_both, stand::*};
use crate::world::*;

fn is_kept(secret: &Value) -> bool {
    secret["metadata"]["finalizers"].is_array()
}

fn assert_all_by<B: Backend>(scene: &Scene<B>, verb: Verb, who: &str) {
    let asked = scene.cloud.asked(verb);
    assert!(
        !asked.is_empty() && asked.iter().all(|it| it.header("authorization").contains(who)),
        "{asked:?}"
    );
}

async fn only_a_listed_namespace_may_use_the_controllers_own<B: Backend>() {
    let mut scene = Scene::<B>::bare().await;
    let others = format!("--{}-credential-namespaces=default,{}x", B::NAME, scene.namespace);
    scene.restart_as(scene.bare_command().envs(B::credentials("controller")).arg(others));
    scene.order("m", json!({})).await;
    scene
        .until_it_says(MACHINE, "m", READY, "False/ActuatorFailed", "may not use the controller's own")
        .await;
    assert!(scene.cloud.controls().log.is_empty());

    let all = format!("--{}-credential-namespaces=*", B::NAME);
    scene.restart_as(scene.bare_command().envs(B::credentials("controller")).arg(all));
    scene.until_provisioned("m").await;
    assert_all_by(&scene, Verb::Launch, "controller");
}

async fn a_lack_of_credentials_is_named<B: Backend>() {
    let mut scene = Scene::<B>::bare().await;
    scene.restart_as(&mut scene.trusting_command());
    let data = BTreeMap::from_iter(B::credentials("tenant"));
    scene.create(SECRET, "unmarked", json!({"stringData": data})).await;
    scene.secret("empty", "").await;
    for (name, spec, words) in [
        ("own", json!({}), "the controller has no "),
        ("absent", with_secret("absent"), "Secret absent, for the credentials, does not exist"),
        ("unmarked", with_secret("unmarked"), "Secret unmarked is not marked for this cluster"),
        ("empty", with_secret("empty"), "Secret empty has no text under A"),
    ] {
        scene.order(name, spec).await;
        scene.until(MACHINE, name, |machine| machine.message(READY).contains(words)).await;
        scene.delete(MACHINE, name).await;
        scene.until_gone(MACHINE, name).await;
    }
    assert!(scene.cloud.controls().log.is_empty());
}

async fn a_secret_stays_until_its_last_instance_is_gone<B: Backend>() {
    let mut scene = Scene::<B>::bare().await;
    scene.restart_as(&mut scene.bare_command());
    scene.credentials("keys", "tenant").await;
    for name in ["a", "b"] {
        scene.order(name, with_secret("keys")).await;
        scene.until_provisioned(name).await;
    }
    assert_all_by(&scene, Verb::Launch, "tenant");
    scene.delete(SECRET, "keys").await;
    scene.until(SECRET, "keys", Object::is_deleting).await;
    scene.restart_as(&mut scene.bare_command());
    scene.order("late", with_secret("keys")).await;
    scene.until_it_says(MACHINE, "late", READY, "False/ActuatorFailed", "Secret keys is being deleted").await;

    scene.delete(MACHINE, "a").await;
    scene.until_gone(MACHINE, "a").await;
    scene.cloud.controls().mood.lingers = true;
    scene.delete(MACHINE, "b").await;
    scene.cloud.until_states(&[State::Gone, State::Stopping]).await;
    assert!(is_kept(&scene.get(SECRET, "keys").await));
    scene.cloud.controls().mood.lingers = false;
    at_once(scene.until_gone(SECRET, "keys")).await;
    scene.until_gone(MACHINE, "b").await;
    assert_eq!(scene.cloud.states().await, [State::Gone; 2]);
}

async fn credentials_can_be_rotated_or_moved_to_another_secret<B: Backend>() {
    let scene = Scene::<B>::new(&[]).await;
    scene.credentials("first", "old").await;
    scene.credentials("second", "moved").await;
    scene.order("m", with_secret("first")).await;
    scene.until_joined("m").await;

    scene.patch(SECRET, "first", json!({"stringData": BTreeMap::from_iter(B::credentials("rotated"))})).await;
    let last_look = || scene.cloud.asked(Verb::Look).pop().unwrap().header("authorization").to_owned();
    at_once(eventually("a new key", async || {
        last_look().contains("rotated").then_some(()).ok_or(last_look())
    }))
    .await;

    scene.patch(B::KIND, "m", json!({"spec": with_secret("second")})).await;
    scene.until(SECRET, "second", is_kept).await;
    scene.delete(SECRET, "first").await;
    scene.until_gone(SECRET, "first").await;
    scene.delete(MACHINE, "m").await;
    scene.until_all_is_gone("m").await;
    assert_all_by(&scene, Verb::Remove(Removal::Graceful), "moved");
    scene.until(SECRET, "second", |secret| !is_kept(secret) && secret["metadata"]["labels"].is_null()).await;
}

on_both!(
    only_a_listed_namespace_may_use_the_controllers_own,
    a_lack_of_credentials_is_named,
    a_secret_stays_until_its_last_instance_is_gone,
    credentials_can_be_rotated_or_moved_to_another_secret,
);

#[tokio::test]
async fn azure_takes_a_workload_identity_or_a_managed_one_and_words_a_bad_secret() {
    let mut scene = Scene::<Azure>::bare().await;
    let mut workload = scene.trusting_command();
    workload
        .envs(Azure::credentials("pod"))
        .env("AZURE_FEDERATED_TOKEN_FILE", scene.file("token", "federated"));
    scene.restart_as(&mut workload);
    scene.running("m").await;
    assert_all_by(&scene, Verb::Launch, "pod-by-workload");

    scene.restart_as(
        scene.trusting_command().envs(Azure::credentials("pod")).env("AZURE_CLIENT_SECRET", "wrong"),
    );
    let machine = scene.until_it_says(MACHINE, "m", READY, "False/ActuatorFailed", "AADSTS7000215").await;
    assert!(machine.message(READY).ends_with("The secret is not valid."));

    scene.restart_as(scene.trusting_command().env("AZURE_CLIENT_ID", "node").arg("--azure-managed-identity"));
    scene.delete(MACHINE, "m").await;
    scene.until_all_is_gone("m").await;
    assert_all_by(&scene, Verb::Remove(Removal::Graceful), "node-by-managed");
}

#[tokio::test]
async fn ec2_takes_the_role_of_a_pod_identity() {
    let agent = async |asked: Asked| {
        let keys = json!({"AccessKeyId": "role", "SecretAccessKey": "dummy", "Token": "session", "Expiration": "2100-01-01T00:00:00Z"});
        Some(if asked.header("authorization") == "pod" { reply(200, keys) } else { reply(401, "") })
    };
    let (mut scene, (url, _server)) = (Scene::<Ec2>::bare().await, listen(false, agent).await);
    let mut command = scene.trusting_command();
    scene.restart_as(
        command
            .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
            .env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod"),
    );
    scene.running("m").await;
    assert_all_by(&scene, Verb::Launch, "Credential=role/");
    assert_eq!(scene.cloud.asked(Verb::Launch)[0].header("x-amz-security-token"), "session");
}

#[tokio::test]
async fn in_another_aws_account_an_instance_is_not_gone() {
    let mut scene = Scene::<Ec2>::new(&[]).await;
    let (_, node) = scene.running("m").await;
    scene.crash();
    *scene.cloud.backend.account.lock().unwrap() = Some("999999999999");
    scene.restart(&[SHORT_SETTLE]);
    scene.delete(MACHINE, "m").await;
    scene.until_held("m", "True/ActuatorFailed", "now lead to aws:999999999999:eu-west-1").await;
    scene.cloud.until_asked(Verb::Look, 2).await;
    assert!(scene.is_intact(NODE, &node).await);

    scene.crash();
    *scene.cloud.backend.account.lock().unwrap() = None;
    scene.restart(&[]);
    scene.until_all_is_gone("m").await;
}
