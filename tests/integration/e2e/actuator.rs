//! Tests the container actuator against a real Docker Engine, without the controller.

use std::{env, sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_actuator::{
    Actuator, Error, Instance, Launch, Notifier, Removal, State, Token,
    conformance::{Subject, check},
};
use machinist_actuator_docker::ContainerActuator;
use machinist_api::Name;

use super::docker::*;
use crate::env::*;

/// The controller that the chart installed does not manage containers for this namespace.
const NAMESPACE: &str = "direct";

struct Containers;

#[async_trait]
impl Subject for Containers {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        let address = env::var("DOCKER_HOST").unwrap().parse().unwrap();
        Arc::new(ContainerActuator::new(address, vec![NAMESPACE.into()], notifier))
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        let spec = json!({"image": node_image(), "kindCluster": cluster_name()});
        (
            Instance::new(Name::new(NAMESPACE, name), Token::random(), scope),
            Launch { spec, ..Launch::default() },
        )
    }

    async fn count(&self, name: &Name) -> usize {
        labelled_containers(&format!("{OWNER_LABEL}={name}")).len()
    }

    /// The actuator waits one minute before it reports that a container it has never seen is gone.
    fn patience(&self) -> Duration {
        Duration::from_secs(120)
    }
}

async fn set_up(name: &str) -> (Arc<dyn Actuator>, Instance, Launch) {
    let actuator = Containers.start(Notifier::channel().0).await;
    let (instance, launch) = Containers.prepare(name, actuator.scope().await.unwrap()).await;
    (actuator, instance, launch)
}

async fn until_state<F>(state: State, call: impl Fn() -> F)
where
    F: Future<Output = Result<machinist_actuator::Report, Error>>,
{
    eventually(&format!("{state:?}"), async || match call().await {
        Ok(report) if report.state == state => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn container_actuator_passes_the_conformance_suite() {
    check(&Containers).await.unwrap();
    assert_eq!(containers(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn deletes_a_renamed_container_but_not_others_with_its_name_or_labels() {
    let (actuator, mut instance, launch) = set_up("renamed").await;
    until_state(State::Running, || actuator.create(&instance, &launch)).await;
    instance.has_run = true;
    let (name, image) = (instance.host_name(), node_image());
    let (volume, new_name, clone) = (volume_of(&name), format!("{name}-new"), format!("{name}-clone"));
    docker(&["rename", &name, &new_name]);
    let in_cluster = format!("--label={}", cluster_label());
    docker(&["create", "--name", &name, "--hostname", &name, &in_cluster, &image]);
    let token = format!("--label=machinist.cluster.x-k8s.io/instance-token={}", instance.token);
    docker(&[
        "create",
        "--name",
        &clone,
        &token,
        &format!("--label={OWNER_LABEL}={}", instance.name),
        &in_cluster,
        &image,
    ]);
    assert_eq!(actuator.observe(&instance).await.unwrap().state, State::Running);

    until_state(State::Gone, || actuator.delete(&instance, Removal::Forced)).await;
    assert!(!has_volume(&volume));
    assert_eq!((containers(), inspect(&name, "State.Status")), (vec![clone.clone()], "created".into()));
    docker(&["rm", "--volumes", &name, &clone]);
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn deletion_is_not_complete_while_another_container_uses_the_volume() {
    let (actuator, mut instance, launch) = set_up("held").await;
    until_state(State::Running, || actuator.create(&instance, &launch)).await;
    instance.has_run = true;
    let volume = volume_of(&instance.host_name());
    let in_cluster = format!("--label={}", cluster_label());
    // Docker does not count `--volumes-from` as a use of the volume, so the volume is mounted by name.
    let volume_user = docker(&["create", &format!("--volume={volume}:/mnt"), &in_cluster, &node_image()]);
    eventually("an error that names the container that uses the volume", async || {
        match actuator.delete(&instance, Removal::Forced).await {
            Err(error) if error.to_string().contains(&format!("volume is in use - [{volume_user}]")) => {
                Ok(())
            }
            Ok(report) if report.state == State::Gone => {
                panic!("the instance was reported gone while its volume exists")
            }
            other => Err(format!("{other:?}")),
        }
    })
    .await;
    assert_eq!(actuator.observe(&instance).await.unwrap().state, State::Gone);
    docker(&["rm", "--volumes", &volume_user]);
    until_state(State::Gone, || actuator.delete(&instance, Removal::Forced)).await;
    assert!(!has_volume(&volume));
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn invalid_spec_is_reported_and_leaks_no_container() {
    for (spec, data, message) in [
        (json!({"image": null}), "", "set spec.image, or set spec.version on the Machine"),
        (json!({}), "#cloud-config\n", "must be a script that begins with #!"),
        (json!({"image": "127.0.0.1:1/absent"}), "", "cannot pull 127.0.0.1:1/absent:latest: "),
        (json!({"network": "absent"}), "", "network absent not found"),
    ] {
        let (actuator, instance, launch) = set_up("faulty").await;
        let launch = Launch { spec: merged(launch.spec, spec), bootstrap_data: data.into(), ..launch };
        eventually(message, async || match actuator.create(&instance, &launch).await {
            Err(error) if error.to_string().contains(message) => Ok(()),
            other => Err(format!("{other:?}")),
        })
        .await;
        eventually("the container to be removed", async || {
            let state = actuator.delete(&instance, Removal::Graceful).await.unwrap().state;
            (state != State::Stopping && containers().is_empty()).then_some(()).ok_or(format!("{state:?}"))
        })
        .await;
    }
}
