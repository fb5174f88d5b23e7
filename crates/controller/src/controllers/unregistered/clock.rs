//! Since when a Machine has had the chance to join.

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

/// Remembers the clocks that it saw standing, for the pauses that leave no condition behind.
#[derive(Default)]
pub(super) struct Clocks {
    /// By the Machine's UID: when its clock was next seen running, once it has been.
    resumed: HashMap<String, Option<Time>>,
}

impl Clocks {
    /// None while the clock stands. `groups` is when the Machine's groups were [`unpaused`].
    pub(super) fn start(
        &mut self,
        machine: &Machine,
        cluster: Option<&Cluster>,
        groups: Option<Time>,
    ) -> Option<Time> {
        let uid = machine.uid().unwrap_or_default();
        let Some(start) =
            cluster.zip(groups).and_then(|(cluster, groups)| stored_start(machine, cluster, groups))
        else {
            self.resumed.insert(uid, None);
            return None;
        };
        let resumed = self.resumed.get_mut(&uid).map(|resumed| *resumed.get_or_insert_with(Time::now));
        Some(start).max(resumed)
    }

    pub(super) fn keep_only<'a>(&mut self, machines: impl Iterator<Item = &'a Machine>) {
        self.resumed = machines
            .filter_map(|machine| self.resumed.remove_entry(machine.metadata.uid.as_ref()?))
            .collect();
    }
}

/// When the object was last unpaused, or long ago. None if it is paused, or has not caught up with being unpaused.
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

/// When the Cluster became one that workers can join, or why it is not.
pub(super) fn opened(cluster: Option<&Cluster>) -> Result<Time, &'static str> {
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

/// When the Cluster was last unpaused. None while it is paused, or on its way out.
pub(super) fn cluster_unpaused(cluster: &Cluster) -> Option<Time> {
    let is_halted = cluster.spec.paused == Some(true) || cluster.is_deleting();
    unpaused(cluster, cluster.status.as_ref().map(|status| &status.conditions)).filter(|_| !is_halted)
}

fn stored_start(machine: &Machine, cluster: &Cluster, groups: Time) -> Option<Time> {
    let times = [
        machine.created(),
        // The first of a control plane has to come up without one.
        opened(Some(cluster)).ok().or_else(|| machine.is_control_plane().then(long_ago))?,
        provisioned(machine).unwrap_or_else(long_ago),
        unpaused(machine, machine.status.as_ref().map(|status| &status.conditions))?,
        cluster_unpaused(cluster)?,
        groups,
    ];
    times.into_iter().max()
}

/// The phase is the better witness: a condition that flaps would set the clock back for ever.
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
            json!({"type": parts[0], "status": parts[1], "reason": "Because", "message": "", "lastTransitionTime": since})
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
    fn the_clock_starts_at_the_latest_of_its_beginnings() {
        let up = "ControlPlaneInitialized=True@50";
        for (case, of_machine, of_cluster, groups, expected) in [
            ("creation", "InfrastructureReady=False@150", up, 0, Some(100)),
            ("provisioning", "InfrastructureReady=True@150", up, 0, Some(150)),
            ("the control plane", "", "ControlPlaneInitialized=True@160", 0, Some(160)),
            ("which must be up", "", "ControlPlaneInitialized=False@50", 0, None),
            ("the Machine's unpause", "Paused=False@170", up, 0, Some(170)),
            ("which must have been seen", "Paused=True@170", up, 0, None),
            ("the Cluster's unpause", "", &format!("{up} Paused=False@180"), 0, Some(180)),
            ("the group's unpause", "", up, 190, Some(190)),
            (
                "the Cluster's network may flap",
                "",
                &format!("{up} InfrastructureReady=True@200"),
                0,
                Some(100),
            ),
            ("but must have been there", "", &format!("{up} InfrastructureReady=False@50"), 0, None),
        ] {
            let start = stored_start(&machine(status(of_machine)), &cluster(of_cluster), at(groups));
            assert_eq!(start, expected.map(at), "{case}");
        }
    }

    #[test]
    fn a_condition_that_flaps_does_not_set_the_clock_back() {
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
        let mut clocks = Clocks::default();
        assert_eq!(clocks.start(&machine, Some(&cluster), Some(at(0))), Some(at(100)));
        assert_eq!(clocks.start(&machine, Some(&cluster), None), None);
        assert!(clocks.start(&machine, Some(&cluster), Some(at(0))) >= Some(began));
    }
}
