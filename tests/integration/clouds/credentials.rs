//! Which cloud credentials are used, and how long a credentials Secret keeps its finalizer.

use std::collections::BTreeMap;

use machinist_actuator::{Removal, State};

use super::{fake::*, test_each_cloud};
use crate::env::*;

fn has_finalizer(secret: &Value) -> bool {
    secret["metadata"]["finalizers"].is_array()
}

fn assert_authorized_as<B: Backend>(fixture: &CloudFixture<B>, verb: Verb, identity: &str) {
    let requests = fixture.cloud.requests(verb);
    assert!(
        !requests.is_empty() && requests.iter().all(|it| it.header("authorization").contains(identity)),
        "{requests:?}"
    );
}

async fn only_listed_namespaces_may_use_the_controllers_credentials<B: Backend>() {
    let mut fixture = CloudFixture::<B>::without_controller().await;
    let others = format!("--{}-credential-namespaces=default,{}x", B::NAME, fixture.namespace);
    fixture.restart_as(fixture.command_without_credentials().envs(B::credentials("controller")).arg(others));
    fixture.create_machine("m", json!({})).await;
    fixture
        .until_condition(MACHINE, "m", READY, "False/ActuatorFailed", "may not use the controller's own")
        .await;
    assert!(fixture.cloud.controls().log.is_empty());

    let all = format!("--{}-credential-namespaces=*", B::NAME);
    fixture.restart_as(fixture.command_without_credentials().envs(B::credentials("controller")).arg(all));
    fixture.until_provisioned("m").await;
    assert_authorized_as(&fixture, Verb::Launch, "controller");
}

async fn missing_or_unusable_credentials_are_reported<B: Backend>() {
    let mut fixture = CloudFixture::<B>::without_controller().await;
    fixture.restart_as(&mut fixture.command_allowing_own_credentials());
    let data = BTreeMap::from_iter(B::credentials("tenant"));
    fixture.create(SECRET, "unmarked", json!({"stringData": data})).await;
    fixture.secret("empty", "").await;
    for (name, spec, text) in [
        ("own", json!({}), "the controller has no "),
        ("absent", with_secret("absent"), "the credentials Secret absent does not exist"),
        ("unmarked", with_secret("unmarked"), "Secret unmarked is not labeled for this cluster"),
        ("empty", with_secret("empty"), "Secret empty needs a non-empty UTF-8 value for the key A"),
    ] {
        fixture.create_machine(name, spec).await;
        fixture.until(MACHINE, name, |machine| machine.message(READY).contains(text)).await;
        fixture.delete(MACHINE, name).await;
        fixture.until_gone(MACHINE, name).await;
    }
    assert!(fixture.cloud.controls().log.is_empty());
}

async fn secret_keeps_its_finalizer_until_its_last_instance_is_gone<B: Backend>() {
    let mut fixture = CloudFixture::<B>::without_controller().await;
    fixture.restart_as(&mut fixture.command_without_credentials());
    fixture.credentials("keys", "tenant").await;
    for name in ["a", "b"] {
        fixture.create_machine(name, with_secret("keys")).await;
        fixture.until_provisioned(name).await;
    }
    assert_authorized_as(&fixture, Verb::Launch, "tenant");
    fixture.delete(SECRET, "keys").await;
    fixture.until(SECRET, "keys", Object::is_deleting).await;
    fixture.restart_as(&mut fixture.command_without_credentials());
    fixture.create_machine("late", with_secret("keys")).await;
    fixture
        .until_condition(MACHINE, "late", READY, "False/ActuatorFailed", "Secret keys is being deleted")
        .await;

    fixture.delete(MACHINE, "a").await;
    fixture.until_gone(MACHINE, "a").await;
    fixture.cloud.controls().behavior.delays_shutdown = true;
    fixture.delete(MACHINE, "b").await;
    fixture.cloud.until_states(&[State::Gone, State::Stopping]).await;
    assert!(has_finalizer(&fixture.get(SECRET, "keys").await));
    fixture.cloud.controls().behavior.delays_shutdown = false;
    promptly(fixture.until_gone(SECRET, "keys")).await;
    fixture.until_gone(MACHINE, "b").await;
    assert_eq!(fixture.cloud.states().await, [State::Gone; 2]);
}

async fn credentials_can_be_rotated_or_moved_to_another_secret<B: Backend>() {
    let fixture = CloudFixture::<B>::new(&[]).await;
    fixture.credentials("first", "old").await;
    fixture.credentials("second", "moved").await;
    fixture.create_machine("m", with_secret("first")).await;
    fixture.until_joined("m").await;

    fixture
        .patch(SECRET, "first", json!({"stringData": BTreeMap::from_iter(B::credentials("rotated"))}))
        .await;
    let last_authorization =
        || fixture.cloud.requests(Verb::Describe).pop().unwrap().header("authorization").to_owned();
    promptly(eventually("a request with the rotated credentials", async || {
        last_authorization().contains("rotated").then_some(()).ok_or(last_authorization())
    }))
    .await;

    fixture.patch(B::KIND, "m", json!({"spec": with_secret("second")})).await;
    assert!(
        fixture
            .until(SECRET, "second", has_finalizer)
            .await
            .label("clusterctl.cluster.x-k8s.io/move")
            .is_some()
    );
    fixture.delete(SECRET, "first").await;
    fixture.until_gone(SECRET, "first").await;
    fixture.delete(MACHINE, "m").await;
    fixture.until_all_is_gone("m").await;
    assert_authorized_as(&fixture, Verb::Remove(Removal::Graceful), "moved");
    fixture
        .until(SECRET, "second", |secret| !has_finalizer(secret) && secret["metadata"]["labels"].is_null())
        .await;
}

test_each_cloud!(
    only_listed_namespaces_may_use_the_controllers_credentials,
    missing_or_unusable_credentials_are_reported,
    secret_keeps_its_finalizer_until_its_last_instance_is_gone,
    credentials_can_be_rotated_or_moved_to_another_secret,
);

#[tokio::test]
async fn azure_uses_workload_or_managed_identity_and_reports_a_wrong_client_secret() {
    let mut fixture = CloudFixture::<Azure>::without_controller().await;
    let mut workload = fixture.command_allowing_own_credentials();
    workload
        .envs(Azure::credentials("pod"))
        .env("AZURE_FEDERATED_TOKEN_FILE", fixture.file("token", "federated"));
    fixture.restart_as(&mut workload);
    fixture.running("m").await;
    assert_authorized_as(&fixture, Verb::Launch, "pod-by-workload");

    fixture.restart_as(
        fixture
            .command_allowing_own_credentials()
            .envs(Azure::credentials("pod"))
            .env("AZURE_CLIENT_SECRET", "wrong"),
    );
    let machine = fixture.until_condition(MACHINE, "m", READY, "False/ActuatorFailed", "AADSTS7000215").await;
    assert!(machine.message(READY).ends_with("The secret is not valid."));

    fixture.restart_as(
        fixture
            .command_allowing_own_credentials()
            .env("AZURE_CLIENT_ID", "node")
            .arg("--azure-managed-identity"),
    );
    fixture.delete(MACHINE, "m").await;
    fixture.until_all_is_gone("m").await;
    assert_authorized_as(&fixture, Verb::Remove(Removal::Graceful), "node-by-managed");
}

#[tokio::test]
async fn ec2_uses_pod_identity_credentials() {
    let agent = async |request: CloudRequest| {
        let keys = json!({"AccessKeyId": "role", "SecretAccessKey": "dummy", "Token": "session", "Expiration": "2100-01-01T00:00:00Z"});
        Some(if request.header("authorization") == "pod" { reply(200, keys) } else { reply(401, "") })
    };
    let (mut fixture, (url, _server)) =
        (CloudFixture::<Ec2>::without_controller().await, listen(false, agent).await);
    let mut command = fixture.command_allowing_own_credentials();
    fixture.restart_as(
        command
            .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
            .env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod"),
    );
    fixture.running("m").await;
    assert_authorized_as(&fixture, Verb::Launch, "Credential=role/");
    assert_eq!(fixture.cloud.requests(Verb::Launch)[0].header("x-amz-security-token"), "session");
}

#[tokio::test]
async fn instance_is_not_considered_gone_when_the_credentials_belong_to_another_aws_account() {
    let mut fixture = CloudFixture::<Ec2>::new(&[]).await;
    let (_, node) = fixture.running("m").await;
    fixture.crash();
    *fixture.cloud.backend.account.lock().unwrap() = Some("999999999999");
    fixture.restart(&[SHORT_SETTLE]);
    fixture.delete(MACHINE, "m").await;
    fixture
        .until_deletion_waits("m", "True/ActuatorFailed", "now belong to aws:999999999999:eu-west-1")
        .await;
    fixture.cloud.until_requests(Verb::Describe, 2).await;
    assert!(fixture.is_intact(NODE, &node).await);

    fixture.crash();
    *fixture.cloud.backend.account.lock().unwrap() = None;
    fixture.restart(&[]);
    fixture.until_all_is_gone("m").await;
}
