//! Tells a rollout that should make progress from one that waits on purpose. Only the first kind can be stalled.

use machinist_api::{
    Cluster, Machine, MachineDeployment,
    condition::{Truth, types},
    machine_deployment::StrategyType,
    replacement::DO_NOT_DISRUPT,
};
use machinist_runtime::{api::Decoded, meta::MetaExt};

use super::groups::has;
use crate::{
    group::{Group, do_not_disrupt, policies::Policies},
    safeguard,
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Rollout {
    /// There is nothing to roll out.
    Complete,
    Active,
    /// It waits because of a setting, such as a maintenance window or a pause.
    Held,
}

impl Rollout {
    pub(super) fn new(is_rolling_out: bool, is_held: impl FnOnce() -> bool) -> Self {
        match is_rolling_out.then(is_held) {
            None => Self::Complete,
            Some(false) => Self::Active,
            Some(true) => Self::Held,
        }
    }
}

/// Each Machine of a MachineDeployment, and whether it is out of date.
type Machines<'a> = [(&'a Decoded<Machine>, bool)];

pub(super) fn of_deployment(
    deployment: &MachineDeployment,
    cluster: Option<&Cluster>,
    machines: &Machines<'_>,
    policies: impl FnOnce() -> Policies,
) -> Rollout {
    let is_rolling_out = deployment.status().is_some_and(|it| it.conditions.is_true(types::ROLLING_OUT));
    Rollout::new(is_rolling_out, || {
        is_stopped(deployment, cluster)
            || waits_for_min_ready_seconds(machines)
            || old_machines_are_held(deployment, machines, &policies())
    })
}

fn is_stopped(deployment: &MachineDeployment, cluster: Option<&Cluster>) -> bool {
    deployment.spec.paused == Some(true)
        || deployment.spec.rollout.strategy.as_ref().is_some_and(|it| it.type_ == StrategyType::OnDelete)
        || safeguard::pause(deployment, cluster).is_some()
}

fn waits_for_min_ready_seconds(machines: &Machines<'_>) -> bool {
    machines.iter().any(|(machine, is_outdated)| {
        !is_outdated
            && has(machine, types::READY, Truth::True)
            && has(machine, types::AVAILABLE, Truth::False)
    })
}

fn old_machines_are_held(
    deployment: &MachineDeployment,
    machines: &Machines<'_>,
    policies: &Policies,
) -> bool {
    let old = || machines.iter().filter(|(_, is_outdated)| *is_outdated).filter_map(|(it, _)| it.valid());
    let is_held = |machine: &Machine| {
        machine.is_annotation_enabled(DO_NOT_DISRUPT)
            || machine.has_joined() && !machine.has_rollout_turn() && policies.selecting(machine).is_some()
    };
    old().all(|it| !it.is_deleting())
        && (old().all(|it| is_held(it)) || waits_for_a_node_or_pod(deployment, machines))
}

/// Only the MachineDeployment's reconciler knows which Nodes and Pods have `do-not-disrupt`, and it names a few of them
/// in the condition. They are what the rollout waits for, unless there is a problem with its new Machines.
fn waits_for_a_node_or_pod(deployment: &MachineDeployment, machines: &Machines<'_>) -> bool {
    let Some(status) = deployment.status() else { return false };
    status.conditions.get(types::ROLLING_OUT).is_some_and(|it| do_not_disrupt::is_named_in(&it.message))
        && !status.conditions.is_true(types::BLOCKED)
        && deployment.replicas().is_some_and(|desired| machines.len() >= desired)
        && machines
            .iter()
            .all(|(machine, is_outdated)| *is_outdated || has(machine, types::READY, Truth::True))
}
