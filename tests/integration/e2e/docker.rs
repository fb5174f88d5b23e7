//! Reads the Docker Engine's state through the `docker` CLI, independently of the actuator.

use std::{env, process::Command};

use k8s_openapi::jiff::Timestamp;

use crate::env::*;

pub const OWNER_LABEL: &str = "machinist.cluster.x-k8s.io/instance-owner";

/// The kind cluster that the workers join.
pub fn cluster_name() -> String {
    env::var(KIND_VARIABLE).expect("there is no kind cluster: run these tests with hack/e2e")
}

/// When kind deletes the cluster, it also removes the containers that have this label.
pub fn cluster_label() -> String {
    format!("io.x-k8s.kind.cluster={}", cluster_name())
}

pub fn control_plane() -> String {
    format!("{}-control-plane", cluster_name())
}

pub fn docker(args: &[&str]) -> String {
    run_command(Command::new("docker").args(args)).unwrap()
}

pub fn inspect(container: &str, field: &str) -> String {
    docker(&["inspect", "--format", &format!("{{{{.{field}}}}}"), container])
}

pub fn node_image() -> String {
    inspect(&control_plane(), "Config.Image")
}

/// The names of this cluster's containers that have the label, in any state.
pub fn labelled_containers(label: &str) -> Vec<String> {
    let filters = [format!("--filter=label={label}"), format!("--filter=label={}", cluster_label())];
    let mut names: Vec<_> = docker(&["ps", "--all", "--format={{.Names}}", &filters[0], &filters[1]])
        .lines()
        .map(String::from)
        .collect();
    names.sort();
    names
}

pub fn containers() -> Vec<String> {
    labelled_containers(OWNER_LABEL)
}

pub fn container_of(machine: &Value) -> String {
    let found = labelled_containers(&format!(
        "{OWNER_LABEL}=default/{}",
        machine["spec"]["infrastructureRef"]["name"].text()
    ));
    <[_; 1]>::try_from(found).map(|[name]| name).unwrap()
}

pub fn volume_of(container: &str) -> String {
    let name = docker(&["inspect", "--format={{range .Mounts}}{{.Name}}{{end}}", container]);
    assert!(has_volume(&name), "expected one volume, not {name:?}");
    name
}

pub fn has_volume(name: &str) -> bool {
    docker(&["volume", "ls", "--quiet"]).lines().any(|volume| volume == name)
}

/// When the engine reported this event of a container, which must have happened once since `since`.
pub fn event_time(container: &str, event: &str, since: Timestamp) -> Timestamp {
    let period = [format!("--since={}", since.as_second()), format!("--until={}", now().as_second() + 2)];
    let filters = [format!("--filter=container={container}"), format!("--filter=event={event}")];
    let nanoseconds =
        docker(&["events", &period[0], &period[1], &filters[0], &filters[1], "--format={{.TimeNano}}"]);
    Timestamp::from_nanosecond(nanoseconds.parse().unwrap()).unwrap()
}

/// Waits until systemd has booted `times` times. A `docker exec` during the boot can break the container's
/// cgroups.
pub async fn until_booted(container: &str, times: usize) {
    eventually("systemd to finish booting", async || {
        let console = docker(&["logs", container]);
        let boots = console
            .lines()
            .filter(|line| line.contains("Reached target") && line.contains("Multi-User System"));
        if boots.count() == times { Ok(()) } else { Err(console) }
    })
    .await;
}
