//! What can be shown of the container actuator without an engine. The rest is in `e2e`.

use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Token};
use machinist_actuator_docker::ContainerActuator;
use machinist_api::Name;

use crate::env::*;

fn absent_engine(env: &TestEnv) -> String {
    format!("unix://{}", env.dir.join("absent.sock").display())
}

#[tokio::test]
async fn a_namespace_that_was_not_named_gets_no_container() {
    let env = TestEnv::without_controller().await;
    let engine = absent_engine(&env);
    let flags = ["--actuators=container", "--container-engine", &engine];
    assert_fails(env.command().args(flags), "needs --container-namespaces");
    assert_fails(
        env.command().arg("--container-engine=ssh://engine"),
        "expected unix:///PATH or tcp://HOST:PORT",
    );

    let actuator =
        ContainerActuator::new(engine.parse().unwrap(), vec!["trusted".into()], Notifier::channel().0);
    let instance = Instance::new(Name::new("trusted-not", "m"), Token::random(), "any".into());
    let answer = actuator.create(&instance, &Launch::default()).await;
    assert!(
        matches!(&answer, Err(Error::Blocked(why)) if why.contains("trusted-not is not in")),
        "{answer:?}"
    );
}

#[tokio::test]
async fn an_engine_that_is_down_is_named_and_proves_nothing_gone() {
    let mut env = TestEnv::without_controller().await;
    let (engine, namespaces) = (absent_engine(&env), format!("--container-namespaces={}", env.namespace));
    env.start_with(&["--actuators=container,local", "--container-engine", &engine, &namespaces]);
    let identity = json!({"metadata": {"annotations": {
        "machinist.cluster.x-k8s.io/instance-token": Token::random().to_string(),
        "machinist.cluster.x-k8s.io/instance-scope": "Docker Engine A",
        "machinist.cluster.x-k8s.io/instance-owner": format!("{}/m", env.namespace),
    }}});
    env.create(CONTAINER_MACHINE, "m", merged(identity, json!({"spec": {"image": "node:1"}}))).await;
    env.machine("m", CONTAINER_MACHINE, json!({})).await;
    let words = format!("cannot reach the Docker Engine at {engine}");
    env.until_condition(MACHINE, "m", "InfrastructureReady", "Unknown/ActuatorFailed", &words).await;
    env.running_local_machine("other").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/InternalError", &words).await;
}

#[tokio::test]
async fn the_schema_refuses_the_hosts_network_and_an_image_that_is_no_name() {
    let env = TestEnv::without_controller().await;
    for (spec, words) in [
        (json!({"network": "host"}), "reconfigure the host's network"),
        (json!({"network": "container:other"}), "spec.network"),
        (json!({"image": "a/../../containers"}), "spec.image"),
        (json!({"image": "a?all=1"}), "spec.image"),
    ] {
        let refusal = env.try_create(CONTAINER_MACHINE, "m", json!({"spec": spec})).await.unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
    env.create(CONTAINER_MACHINE, "m", json!({"spec": {"image": "localhost:5000/a_b/c:v1.2@sha256:ab"}}))
        .await;
}
