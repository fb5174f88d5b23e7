//! One MachineHealthCheck: which Machines it selects, how many of them are healthy, and whether it allows repairs.

use std::{ops::RangeInclusive, sync::Arc};

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, MachineHealthCheck,
    condition::{Truth, reasons, types},
    health_check::{MIN_STARTUP_SECONDS, MachineHealthCheckStatus, REMEDIATE, TriggerIf},
    keys,
    machine::SKIP_REMEDIATION,
};
use machinist_runtime::meta::MetaExt;

use super::{
    clocks::MachineClocks,
    timeouts::{self, Verdict},
};
use crate::{
    controllers::replacement::snapshot::{ObservedMachine, Snapshot, is_initialized},
    group::spec::{self, Rounding},
    reconcile::result::{ConditionValue, ReconcileResult},
    safeguard,
};

/// These follow from the result of a check, so a check on one of them could never pass again.
const DEPENDENT_CONDITIONS: [&str; 6] = [
    types::READY,
    types::AVAILABLE,
    types::HEALTH_CHECK_SUCCEEDED,
    types::OWNER_REMEDIATED,
    types::EXTERNALLY_REMEDIATED,
    types::REPLACING,
];

pub(super) struct Check {
    pub object: Arc<MachineHealthCheck>,
    /// Why it checks nothing.
    pub invalid: Option<String>,
    pub pause: Option<String>,
    targets: Vec<String>,
    healthy: usize,
    /// The message of the brake, if that holds one of its Machines.
    pub braked: Option<String>,
}

impl Check {
    pub(super) fn new(object: &Arc<MachineHealthCheck>) -> Self {
        Self {
            invalid: validate(object).err(),
            pause: safeguard::pause(&**object, None),
            object: object.clone(),
            targets: Vec::new(),
            healthy: 0,
            braked: None,
        }
    }

    pub(super) fn selects(&self, machine: &Machine) -> bool {
        self.invalid.is_none()
            && self.object.spec.selector.matches(machine.labels())
            && !machine.is_annotated(SKIP_REMEDIATION)
            && !machine.is_annotated(keys::PAUSED)
    }

    /// Judges a Machine that the check selects, and counts it.
    pub(super) fn judge(
        &mut self,
        observed: &ObservedMachine,
        snapshot: &Snapshot,
        clocks: &mut MachineClocks,
    ) -> Verdict {
        let verdict = if self.pause.is_some() || observed.machine.is_deleting() {
            Verdict::Undecided(None)
        } else if observed.machine.is_annotated(REMEDIATE) {
            let message = format!("the Machine has the annotation {REMEDIATE}");
            Verdict::Unhealthy(ConditionValue::no(reasons::HAS_REMEDIATE_ANNOTATION, message))
        } else if snapshot.outage().is_some() || !can_have_node(&observed.machine, &snapshot.cluster) {
            Verdict::Undecided(None)
        } else {
            timeouts::run(&self.object, observed, clocks, snapshot.instant)
        };
        self.targets.push(observed.name().into());
        self.healthy += usize::from(verdict == Verdict::Healthy);
        verdict
    }

    /// The numbers of Machines that may be not healthy. Call this after every Machine has been judged.
    fn allowed_range(&self) -> RangeInclusive<usize> {
        trigger_range(&self.object.spec.remediation.trigger_if, self.targets.len()).unwrap_or(0..=0)
    }

    fn not_healthy(&self) -> usize {
        self.targets.len() - self.healthy
    }

    pub(super) fn allows_repairs(&self) -> bool {
        self.allowed_range().contains(&self.not_healthy())
    }

    pub(super) fn into_status(
        mut self,
        snapshot: &Snapshot,
    ) -> (Arc<MachineHealthCheck>, MachineHealthCheckStatus) {
        let mut status = self.object.status.clone().unwrap_or_default();
        let (mut result, generation) =
            (ReconcileResult::new(status.conditions.clone()), self.object.metadata.generation);
        let allowed = self.allowed_condition(snapshot);
        if self.pause.is_none() {
            if snapshot.outage().is_none() {
                let left = self.allowed_range().end().saturating_sub(self.not_healthy());
                status.remediations_allowed =
                    if allowed.status == Truth::True { left } else { 0 }.try_into().ok();
                status.current_healthy = self.healthy.try_into().ok();
                status.expected_machines = self.targets.len().try_into().ok();
                self.targets.sort();
                self.targets.truncate(MachineHealthCheckStatus::MAX_TARGETS);
                status.targets = self.targets;
            }
            result.set_condition(types::REMEDIATION_ALLOWED, allowed);
            status.observed_generation = generation;
        }
        status.conditions = result.conditions(generation, snapshot.now.into());
        (self.object, status)
    }

    fn allowed_condition(&self, snapshot: &Snapshot) -> ConditionValue {
        if let Some(why) = &self.invalid {
            ConditionValue::no(reasons::INVALID_SPEC, why)
        } else if let Some(why) = snapshot.outage() {
            ConditionValue::no(reasons::CONNECTION_DOWN, why)
        } else if !self.allows_repairs() {
            let (count, all, range) = (self.not_healthy(), self.targets.len(), self.allowed_range());
            let (low, high) = range.into_inner();
            let message = format!(
                "{count} of {all} Machines are not healthy, and triggerIf allows repairs from {low} to {high}"
            );
            ConditionValue::no(reasons::TOO_MANY_UNHEALTHY, message)
        } else if let Some(why) = &self.braked {
            ConditionValue::no(reasons::MASS_FAILURE, why)
        } else {
            ConditionValue::yes(reasons::REMEDIATION_ALLOWED)
        }
    }
}

/// A Machine is not checked until its Cluster is ready for its Node to join.
fn can_have_node(machine: &Machine, cluster: &Cluster) -> bool {
    cluster.status.iter().any(|status| status.conditions.is_true(types::INFRASTRUCTURE_READY))
        && (machine.is_control_plane() || is_initialized(cluster))
}

/// The checks of Cluster API's webhook. Our own CRD refuses most of these, but upstream's does not.
fn validate(check: &MachineHealthCheck) -> Result<(), String> {
    let spec = &check.spec;
    if spec::parse_selector(&spec.selector)?.selects_all() {
        return Err(format!(
            "spec.selector must not be empty; to select all Machines, match the label {}",
            keys::CLUSTER_NAME
        ));
    }
    if spec.selector.match_labels.get(keys::CLUSTER_NAME).is_some_and(|name| *name != spec.cluster_name) {
        return Err("spec.selector names another Cluster than spec.clusterName".into());
    }
    if spec
        .checks
        .node_startup_timeout_seconds
        .is_some_and(|seconds| seconds != 0 && seconds < MIN_STARTUP_SECONDS)
    {
        return Err(format!(
            "spec.checks.nodeStartupTimeoutSeconds must be 0, or at least {MIN_STARTUP_SECONDS}"
        ));
    }
    if let Some(it) =
        spec.checks.unhealthy_machine_conditions.iter().find(|it| DEPENDENT_CONDITIONS.contains(&&*it.type_))
    {
        return Err(format!(
            "the condition {} depends on the result of the check, so it cannot be checked",
            it.type_
        ));
    }
    trigger_range(&spec.remediation.trigger_if, 0).map(drop)
}

fn trigger_range(trigger: &TriggerIf, machines: usize) -> Result<RangeInclusive<usize>, String> {
    if let Some(text) = &trigger.unhealthy_in_range {
        let ends = text.trim_matches(['[', ']']).split_once('-');
        let range = ends.and_then(|(low, high)| Some(low.parse().ok()?..=high.parse().ok()?));
        let invalid = || format!("triggerIf.unhealthyInRange is {text}, and must be a range such as [1-3]");
        return range.filter(|range| !range.is_empty()).ok_or_else(invalid);
    }
    let Some(limit) = &trigger.unhealthy_less_than_or_equal_to else { return Ok(0..=machines) };
    Ok(0..=spec::resolve("triggerIf.unhealthyLessThanOrEqualTo", limit, machines, Rounding::Down)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn trigger_if_is_an_inclusive_range_and_a_percentage_is_rounded_down() {
        for (trigger, machines, expected) in [
            (json!({}), 5, Some(0..=5)),
            (json!({"unhealthyLessThanOrEqualTo": 2}), 5, Some(0..=2)),
            (json!({"unhealthyLessThanOrEqualTo": "40%"}), 2, Some(0..=0)),
            (json!({"unhealthyLessThanOrEqualTo": "40%"}), 6, Some(0..=2)),
            (json!({"unhealthyLessThanOrEqualTo": 9, "unhealthyInRange": "[2-3]"}), 5, Some(2..=3)),
            (json!({"unhealthyInRange": "[3-2]"}), 5, None),
            (json!({"unhealthyInRange": "[0-99999999999999999999999]"}), 5, None),
            (json!({"unhealthyLessThanOrEqualTo": "some"}), 5, None),
            (json!({"unhealthyLessThanOrEqualTo": -1}), 5, None),
        ] {
            let parsed = serde_json::from_value(trigger.clone()).unwrap();
            assert_eq!(trigger_range(&parsed, machines).ok(), expected, "{trigger}");
        }
    }
}
