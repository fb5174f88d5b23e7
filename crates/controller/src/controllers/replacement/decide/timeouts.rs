//! Compares one Machine with the `checks` of one MachineHealthCheck.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use machinist_api::{
    MachineHealthCheck, condition::reasons, health_check::DEFAULT_STARTUP_SECONDS, machine::MachineStatus,
};

use super::clocks::{MachineClocks, Subject};
use crate::{
    controllers::replacement::snapshot::{NodeState, ObservedMachine},
    reconcile::result::ConditionValue,
};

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

pub(super) fn run(
    check: &MachineHealthCheck,
    observed: &ObservedMachine,
    clocks: &mut MachineClocks,
    now: Instant,
) -> Verdict {
    let (checks, machine, mut found) = (&check.spec.checks, &observed.machine, Timeouts::default());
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
            if let seconds @ 1.. = checks.node_startup_timeout_seconds.unwrap_or(DEFAULT_STARTUP_SECONDS) {
                // The time starts again once the instance is provisioned.
                let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
                let stage = if is_provisioned { "Provisioned" } else { "Pending" };
                let elapsed = clocks.read(Subject::Startup, &[stage], stage, now).in_this_status;
                let message = || format!("no Node has registered within {seconds} s");
                found.add(duration(seconds).saturating_sub(elapsed), reasons::NODE_STARTUP_TIMEOUT, message);
            }
        }
    }
    match found.ended.first() {
        Some((reason, _)) => {
            let messages: Vec<_> = found.ended.iter().map(|(_, message)| &**message).collect();
            let message = format!("MachineHealthCheck {}: {}", check.name_any(), messages.join("; "));
            Verdict::Unhealthy(ConditionValue::no(reason, message))
        }
        None if found.left.is_none() && matches!(observed.node, NodeState::Present(_)) => Verdict::Healthy,
        None => Verdict::Undecided(found.left),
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

#[cfg(test)]
mod tests {
    use super::*;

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
