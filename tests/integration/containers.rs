//! Tests of the container actuator that need no Docker Engine. The other tests are in `e2e`.

use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Token};
use machinist_actuator_docker::ContainerActuator;
use machinist_api::Name;

use crate::env::*;

fn unreachable_engine(env: &TestEnv) -> String {
    format!("unix://{}", env.dir.join("absent.sock").display())
}

#[tokio::test]
async fn namespace_that_is_not_allowed_gets_no_container() {
    let env = TestEnv::without_controller().await;
    let engine = unreachable_engine(&env);
    let flags = ["--actuators=container", "--container-engine", &engine];
    assert_fails(env.command().args(flags), "needs --container-namespaces");
    assert_fails(
        env.command().arg("--container-engine=ssh://engine"),
        "expected unix:///PATH or tcp://HOST:PORT",
    );

    let actuator =
        ContainerActuator::new(engine.parse().unwrap(), vec!["trusted".into()], Notifier::channel().0);
    let instance = Instance::new(Name::new("trusted-not", "m"), Token::random(), "any".into());
    let result = actuator.create(&instance, &Launch::default()).await;
    assert!(
        matches!(&result, Err(Error::Blocked(message)) if message.contains("trusted-not is not in")),
        "{result:?}"
    );
}

#[tokio::test]
async fn unreachable_docker_engine_is_reported_and_blocks_deletion() {
    let mut env = TestEnv::without_controller().await;
    let (engine, namespaces) =
        (unreachable_engine(&env), format!("--container-namespaces={}", env.namespace));
    env.start_with(&["--actuators=container,local", "--container-engine", &engine, &namespaces]);
    let identity = json!({"metadata": {"annotations": {
        "machinist.cluster.x-k8s.io/instance-token": Token::random().to_string(),
        "machinist.cluster.x-k8s.io/instance-scope": "Docker Engine A",
        "machinist.cluster.x-k8s.io/instance-owner": format!("{}/m", env.namespace),
    }}});
    env.create(CONTAINER_MACHINE, "m", merged(identity, json!({"spec": {"image": "node:1"}}))).await;
    env.machine("m", CONTAINER_MACHINE, json!({})).await;
    let message = format!("cannot reach the Docker Engine at {engine}");
    env.until_condition(MACHINE, "m", "InfrastructureReady", "Unknown/ActuatorFailed", &message).await;
    env.running_local_machine("other").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/InternalError", &message).await;
}

#[tokio::test]
async fn schema_rejects_host_networking_and_invalid_image_names() {
    let env = TestEnv::without_controller().await;
    for (spec, message) in [
        (json!({"network": "host"}), "reconfigure the host's network"),
        (json!({"network": "container:other"}), "spec.network"),
        (json!({"image": "a/../../containers"}), "spec.image"),
        (json!({"image": "a?all=1"}), "spec.image"),
    ] {
        let error = env.try_create(CONTAINER_MACHINE, "m", json!({"spec": spec})).await.unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    env.create(CONTAINER_MACHINE, "m", json!({"spec": {"image": "localhost:5000/a_b/c:v1.2@sha256:ab"}}))
        .await;
}
