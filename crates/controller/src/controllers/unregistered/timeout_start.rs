//! When a Machine's timeout starts, which is the time since which the Machine has been able to join.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, Machine, Time,
    condition::{Conditions, Truth, types},
    keys,
    machine::Phase,
};
use machinist_runtime::meta::MetaExt;

/// Remembers which timeouts were suspended, because some pauses leave no condition that says when they ended.
#[derive(Default)]
pub(super) struct TimeoutStarts {
    /// By Machine UID: when the timeout was first seen running again, or `None` while it is still suspended.
    resumed: HashMap<String, Option<Time>>,
}

impl TimeoutStarts {
    /// When the Machine's timeout started, or `None` while it is suspended. `groups_unpaused` is when the
    /// Machine's MachineSet and MachineDeployment were last [`unpaused`].
    pub(super) fn start(
        &mut self,
        machine: &Machine,
        cluster: Option<&Cluster>,
        groups_unpaused: Option<Time>,
    ) -> Option<Time> {
        let uid = machine.uid().unwrap_or_default();
        let Some(start) = cluster
            .zip(groups_unpaused)
            .and_then(|(cluster, groups_unpaused)| stored_start(machine, cluster, groups_unpaused))
        else {
            self.resumed.insert(uid, None);
            return None;
        };
        let resumed = self.resumed.get_mut(&uid).map(|resumed| *resumed.get_or_insert_with(Time::now));
        Some(start).max(resumed)
    }

    pub(super) fn retain<'a>(&mut self, machines: impl Iterator<Item = &'a Machine>) {
        self.resumed = machines
            .filter_map(|machine| self.resumed.remove_entry(machine.metadata.uid.as_ref()?))
            .collect();
    }
}

/// When the object was last unpaused, or [`long_ago`] if it has no `Paused` condition. Returns `None` if the
/// object is paused, or if its `Paused` condition is not `False` yet.
pub(super) fn unpaused(object: &impl Resource, conditions: Option<&Conditions>) -> Option<Time> {
    match conditions.and_then(|conditions| conditions.get(types::PAUSED)) {
        _ if object.is_annotated(keys::PAUSED) => None,
        Some(pause) => (pause.status == Truth::False).then_some(pause.last_transition_time),
        None => Some(long_ago()),
    }
}

pub(super) fn long_ago() -> Time {
    Timestamp::UNIX_EPOCH.into()
}

/// Since when workers can join the Cluster. If they cannot, the error says why.
pub(super) fn joinable_since(cluster: Option<&Cluster>) -> Result<Time, &'static str> {
    let status =
        cluster.ok_or("does not exist, or cannot be decoded")?.status.as_ref().ok_or("has no status")?;
    let (conditions, flags) = (&status.conditions, &status.initialization);
    let infrastructure = conditions.get(types::INFRASTRUCTURE_READY);
    if flags.infrastructure_provisioned != Some(true)
        && infrastructure.is_some_and(|it| it.status != Truth::True)
    {
        return Err("has no infrastructure yet");
    }
    match conditions.get(types::CONTROL_PLANE_INITIALIZED).filter(|it| it.status == Truth::True) {
        Some(initialized) => Ok(initialized.last_transition_time),
        None if flags.control_plane_initialized == Some(true) => Ok(long_ago()),
        None => Err("does not say that its control plane is initialized"),
    }
}

/// When the Cluster was last unpaused. Returns `None` while it is paused or being deleted.
pub(super) fn cluster_unpaused(cluster: &Cluster) -> Option<Time> {
    let is_stopped = cluster.spec.paused == Some(true) || cluster.is_deleting();
    unpaused(cluster, cluster.status.as_ref().map(|status| &status.conditions)).filter(|_| !is_stopped)
}

/// The start of the timeout according to the times that are stored in the objects.
fn stored_start(machine: &Machine, cluster: &Cluster, groups_unpaused: Time) -> Option<Time> {
    let times = [
        machine.created(),
        // The first control-plane Machine has to start before the control plane is initialized.
        joinable_since(Some(cluster)).ok().or_else(|| machine.is_control_plane().then(long_ago))?,
        provisioned(machine).unwrap_or_else(long_ago),
        unpaused(machine, machine.status.as_ref().map(|status| &status.conditions))?,
        cluster_unpaused(cluster)?,
        groups_unpaused,
    ];
    times.into_iter().max()
}

/// When the Machine's instance was provisioned. The time of the phase is preferred, because a flapping
/// condition would restart the timeout forever.
fn provisioned(machine: &Machine) -> Option<Time> {
    let status = machine.status.as_ref()?;
    let condition = status.conditions.get(types::INFRASTRUCTURE_READY);
    let condition = condition.filter(|it| it.status == Truth::True || status.is_provisioned());
    let by_phase =
        status.last_updated.filter(|_| status.phase == Some(Phase::Provisioned) && status.is_provisioned());
    by_phase.or(condition.map(|condition| condition.last_transition_time))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Time {
        Timestamp::from_second(second).unwrap().into()
    }

    /// A status with conditions such as `Paused=False@50`.
    fn status(conditions: &str) -> Value {
        let condition = |text: &str| {
            let parts: Vec<_> = text.split(['=', '@']).collect();
            let since = at(parts[2].parse().unwrap());
            json!({
                "type": parts[0],
                "status": parts[1],
                "reason": "Because",
                "message": "",
                "lastTransitionTime": since,
            })
        };
        json!({"conditions": conditions.split_whitespace().map(condition).collect::<Vec<_>>()})
    }

    fn machine(status: Value) -> Machine {
        let mut machine = Machine::new("m", machinist_api::machine::MachineSpec::default());
        machine.metadata.creation_timestamp = Some(at(100).into());
        machine.status = serde_json::from_value(status).unwrap();
        machine
    }

    fn cluster(conditions: &str) -> Cluster {
        let mut cluster = Cluster::new("c", machinist_api::cluster::ClusterSpec::default());
        cluster.status = serde_json::from_value(status(conditions)).unwrap();
        cluster
    }

    #[test]
    fn the_timeout_starts_at_the_latest_of_the_start_times() {
        let up = "ControlPlaneInitialized=True@50";
        for (case, of_machine, of_cluster, groups_unpaused, expected) in [
            ("creation", "InfrastructureReady=False@150", up, 0, Some(100)),
            ("provisioning", "InfrastructureReady=True@150", up, 0, Some(150)),
            ("control plane initialized", "", "ControlPlaneInitialized=True@160", 0, Some(160)),
            ("control plane not initialized", "", "ControlPlaneInitialized=False@50", 0, None),
            ("Machine unpaused", "Paused=False@170", up, 0, Some(170)),
            ("Machine still reports Paused", "Paused=True@170", up, 0, None),
            ("Cluster unpaused", "", &format!("{up} Paused=False@180"), 0, Some(180)),
            ("group unpaused", "", up, 190, Some(190)),
            ("Cluster infrastructure flaps", "", &format!("{up} InfrastructureReady=True@200"), 0, Some(100)),
            (
                "Cluster infrastructure never ready",
                "",
                &format!("{up} InfrastructureReady=False@50"),
                0,
                None,
            ),
        ] {
            let start = stored_start(&machine(status(of_machine)), &cluster(of_cluster), at(groups_unpaused));
            assert_eq!(start, expected.map(at), "{case}");
        }
    }

    #[test]
    fn a_flapping_condition_does_not_restart_the_timeout() {
        let mut status = status("InfrastructureReady=True@900");
        status["initialization"] = json!({"infrastructureProvisioned": true});
        (status["phase"], status["lastUpdated"]) = (json!("Provisioned"), json!(at(150)));
        let cluster = cluster("ControlPlaneInitialized=True@50 InfrastructureReady=True@950");
        assert_eq!(stored_start(&machine(status), &cluster, at(0)), Some(at(150)));
    }

    #[test]
    fn a_pause_that_leaves_no_condition_is_remembered() {
        let (machine, cluster, began) =
            (machine(status("")), cluster("ControlPlaneInitialized=True@50"), Time::now());
        let mut timeout_starts = TimeoutStarts::default();
        assert_eq!(timeout_starts.start(&machine, Some(&cluster), Some(at(0))), Some(at(100)));
        assert_eq!(timeout_starts.start(&machine, Some(&cluster), None), None);
        assert!(timeout_starts.start(&machine, Some(&cluster), Some(at(0))) >= Some(began));
    }
}
