//! One MachineHealthCheck: which Machines it selects, what it finds, and whether it allows repairs.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, MachineHealthCheck,
    condition::{Truth, reasons, types},
    health_check::{
        DEFAULT_STARTUP_SECONDS, MIN_STARTUP_SECONDS, MachineHealthCheckStatus, REMEDIATE, TriggerIf,
    },
    keys,
    machine::{MachineStatus, SKIP_REMEDIATION},
};
use machinist_runtime::meta::MetaExt;

use super::clocks::{MachineClocks, Subject};
use crate::{
    controllers::replacement::snapshot::{NodeState, ObservedMachine, Snapshot, is_initialized},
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

/// With these reasons, a Machine's condition says only that machinist could not look. Expired cloud credentials must not
/// make a whole fleet unhealthy.
const UNOBSERVED: [&str; 7] = [
    reasons::ACTUATOR_DISABLED,
    reasons::ACTUATOR_FAILED,
    reasons::CONNECTION_DOWN,
    reasons::INSTANCE_NOT_FOUND,
    reasons::INTERNAL_ERROR,
    reasons::SECRET_REFUSED,
    reasons::UNSUPPORTED,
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

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Healthy,
    /// The Machine is starting or deleting, or a timeout has not ended. Holds the time until the first one ends.
    Undecided(Option<Duration>),
    /// Holds the condition `HealthCheckSucceeded`.
    Unhealthy(ConditionValue),
}

/// What the timeouts of one check have found so far.
#[derive(Default)]
struct Timeouts {
    ended: Vec<(&'static str, String)>,
    left: Option<Duration>,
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
            self.run_timeouts(observed, clocks, snapshot.instant)
        };
        self.targets.push(observed.name().into());
        self.healthy += usize::from(verdict == Verdict::Healthy);
        verdict
    }

    fn run_timeouts(&self, observed: &ObservedMachine, clocks: &mut MachineClocks, now: Instant) -> Verdict {
        let (checks, machine, mut found) = (&self.object.spec.checks, &observed.machine, Timeouts::default());
        let listed = checks
            .unhealthy_machine_conditions
            .iter()
            .map(|it| (&*it.type_, it.status.as_str(), it.timeout_seconds));
        let status_of = |type_: &str| {
            Some(machine.condition(type_).filter(|it| !UNOBSERVED.contains(&&*it.reason))?.status.as_str())
        };
        found.add_conditions(
            ("Machine", reasons::UNHEALTHY_MACHINE, Subject::MachineCondition),
            &listed,
            status_of,
            clocks,
            now,
        );
        match &observed.node {
            NodeState::Present(node) => {
                let listed = checks
                    .unhealthy_node_conditions
                    .iter()
                    .map(|it| (&*it.type_, &*it.status, it.timeout_seconds));
                let status_of = |type_: &str| node.condition_status(type_);
                found.add_conditions(
                    ("Node", reasons::UNHEALTHY_NODE, Subject::NodeCondition),
                    &listed,
                    status_of,
                    clocks,
                    now,
                );
            }
            NodeState::Deleted => {
                found.ended.push((reasons::NODE_DELETED, "the Node has been deleted".into()));
            }
            NodeState::Unknown if machine.has_joined() => {}
            NodeState::Awaited | NodeState::Unknown => {
                if let seconds @ 1.. = checks.node_startup_timeout_seconds.unwrap_or(DEFAULT_STARTUP_SECONDS)
                {
                    // The time starts again once the instance is provisioned.
                    let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
                    let stage = if is_provisioned { "Provisioned" } else { "Pending" };
                    let elapsed = clocks.read(Subject::Startup, &[stage], stage, now).in_this_status;
                    let message = || format!("no Node has registered within {seconds} s");
                    found.add(
                        duration(seconds).saturating_sub(elapsed),
                        reasons::NODE_STARTUP_TIMEOUT,
                        message,
                    );
                }
            }
        }
        match found.ended.first() {
            Some((reason, _)) => {
                let messages: Vec<_> = found.ended.iter().map(|(_, message)| &**message).collect();
                let message =
                    format!("MachineHealthCheck {}: {}", self.object.name_any(), messages.join("; "));
                Verdict::Unhealthy(ConditionValue::no(reason, message))
            }
            None if found.left.is_none() && matches!(observed.node, NodeState::Present(_)) => {
                Verdict::Healthy
            }
            None => Verdict::Undecided(found.left),
        }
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

impl Timeouts {
    fn add(&mut self, left: Duration, reason: &'static str, message: impl FnOnce() -> String) {
        if left.is_zero() {
            self.ended.push((reason, message()));
        } else {
            self.left = Some(self.left.map_or(left, |earlier| earlier.min(left)));
        }
    }

    /// `listed` has the type, the status and the timeout of each unhealthy condition.
    ///
    /// In Cluster API, a condition that changes between two listed statuses starts its timeout again each time. Here it
    /// also fails after the longest of those timeouts.
    fn add_conditions<'a>(
        &mut self,
        (kind, reason, subject): (&str, &'static str, fn(String) -> Subject),
        listed: &(impl Iterator<Item = (&'a str, &'a str, i32)> + Clone),
        status_of: impl Fn(&str) -> Option<&'a str>,
        clocks: &mut MachineClocks,
        now: Instant,
    ) {
        for (type_, status, seconds) in
            listed.clone().filter(|(type_, status, _)| status_of(type_) == Some(status))
        {
            let of_type = || listed.clone().filter(|other| other.0 == type_);
            let statuses: Vec<_> = of_type().map(|(_, status, _)| status).collect();
            let longest = of_type().map(|(.., seconds)| seconds).max().unwrap_or(seconds);
            let elapsed = clocks.read(subject(type_.into()), &statuses, status, now);
            let left = duration(seconds).saturating_sub(elapsed.in_this_status);
            let left = left.min(duration(longest).saturating_sub(elapsed.in_any_status));
            self.add(left, reason, || {
                format!(
                    "the {kind}'s condition {type_} is {status}, and its timeout of {seconds} s has ended"
                )
            });
        }
    }
}

fn duration(seconds: i32) -> Duration {
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// A Machine cannot be blamed for a Cluster that is not ready for it.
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

    #[test]
    fn a_condition_that_changes_between_listed_statuses_fails_after_the_longest_timeout() {
        let (start, mut clocks) = (Instant::now(), MachineClocks::default());
        let listed = [("Ready", "False", 300), ("Ready", "Unknown", 60)].into_iter();
        let mut left_at = |seconds, status| {
            let (mut found, now) = (Timeouts::default(), start + Duration::from_secs(seconds));
            found.add_conditions(
                ("Node", "", Subject::NodeCondition),
                &listed,
                |_| Some(status),
                &mut clocks,
                now,
            );
            found.left.map(|left| left.as_secs())
        };
        assert_eq!(left_at(0, "False"), Some(300));
        assert_eq!(
            left_at(200, "Unknown"),
            Some(60),
            "the time in another status does not shorten a timeout"
        );
        assert_eq!(left_at(250, "False"), Some(50));
        assert_eq!(left_at(300, "Unknown"), None);
    }
}
