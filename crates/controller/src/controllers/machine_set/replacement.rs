//! Replaces Machines that cannot recover, and backs off when the replacements fail too.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, MachineSet, Time,
    condition::{Condition, Truth, reasons, types},
    keys::{self, group::REPLACEMENTS},
    machine::{MachineStatus, SKIP_REMEDIATION},
};
use machinist_runtime::meta::MetaExt;

use crate::{
    group::{
        Group,
        backoff::Backoff,
        revision,
        spec::{self, Rounding},
        status,
    },
    reconcile::result::{ConditionValue, ReconcileResult},
};

const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_mins(10);
/// The back-off is reset after this long without a replacement.
const RESET_AFTER: Duration = Duration::from_mins(30);

pub(super) struct Replacements {
    /// The Machines to delete now.
    pub due: Vec<Arc<Machine>>,
    /// The new back-off, which must be stored before the Machines are deleted.
    pub backoff: Option<Backoff>,
    /// The time left until the back-off ends.
    delay: Option<Duration>,
    condition: ConditionValue,
}

impl Replacements {
    /// `machines` are the set's Machines that are not selected for a scale-down. `started` is when this
    /// process became the leader.
    pub(super) fn of(
        set: &MachineSet,
        deployment: Option<&MachineDeployment>,
        machines: &[Arc<Machine>],
        started: Time,
        now: Time,
    ) -> Self {
        let failed: Vec<_> = machines.iter().filter(|machine| failure(machine, started).is_some()).collect();
        let mut due: Vec<_> =
            failed.iter().copied().filter(|machine| !machine.is_deleting()).cloned().collect();
        due.sort_by_key(|machine| (machine.created(), machine.name_any()));

        let template_hash = revision::template_hash(&set.spec.template.spec, None);
        let last = set.annotations().get(REPLACEMENTS).and_then(|text| parse_annotation(text));
        let last =
            last.filter(|last| last.applies_to(template_hash, now) && last.is_within(RESET_AFTER, now));
        // A Machine that was created since the last replacement is itself a replacement.
        let is_replacement = |machine: &Arc<Machine>| last.is_none_or(|last| machine.created() >= last.at);
        let backing_off =
            last.filter(|last| last.is_within(delay_after(*last), now) && due.iter().any(is_replacement));
        due.retain(|machine| backing_off.is_none() || !is_replacement(machine));
        // Deletion overwrites the condition that showed the failure, so every deleting Machine counts as in
        // flight.
        let in_flight = machines.iter().filter(|machine| machine.is_deleting()).count();
        let room = max_in_flight(set, deployment).saturating_sub(in_flight);
        let is_limited = due.len() > room;
        due.truncate(room);

        let next = last.map_or(Backoff::first(template_hash, now), |last| last.next(now));
        let headline = match backing_off {
            Some(last) => format!(
                "backing off for {} s from {}, because the replacement Machines also fail (attempt {})",
                delay_after(last).as_secs(),
                last.at,
                last.count
            ),
            None if is_limited => "replacing as many Machines as spec.remediation.maxInFlight allows".into(),
            None => "replacing Machines that cannot recover".into(),
        };
        let why =
            |machine: &Machine| failure(machine, started).map(|it| it.message.clone()).unwrap_or_default();
        Self {
            backoff: due.iter().any(is_replacement).then_some(next),
            due,
            delay: backing_off.map(|last| delay_after(last).saturating_sub(now.since(last.at))),
            condition: match status::lines(failed.into_iter(), why) {
                none if none.is_empty() => ConditionValue::no(reasons::NOT_REMEDIATING, ""),
                lines => {
                    ConditionValue::new(Truth::True, reasons::REMEDIATING, format!("{headline}\n{lines}"))
                }
            },
        }
    }

    pub(super) fn report(&self, result: &mut ReconcileResult) {
        result.set_condition(types::REMEDIATING, self.condition.clone());
        self.delay.inspect(|delay| result.requeue_after(*delay));
    }
}

/// If `maxInFlight` is invalid, Machines are replaced one at a time. The MachineDeployment reports the error.
fn max_in_flight(set: &MachineSet, deployment: Option<&MachineDeployment>) -> usize {
    deployment.and_then(|it| it.spec.remediation.max_in_flight.as_ref()).map_or(usize::MAX, |amount| {
        spec::resolve("", amount, set.replicas().unwrap_or(0), Rounding::Up).unwrap_or(1)
    })
}

/// The condition that shows that the Machine has failed permanently. Returns `None` if the Machine has not
/// failed, is paused, or is excluded from remediation.
fn failure(machine: &Machine, started: Time) -> Option<&Condition> {
    if machine.is_annotated(SKIP_REMEDIATION) || machine.is_annotated(keys::PAUSED) {
        return None;
    }
    // Providers have wrongly reported failures for whole fleets, so a failure counts only if the Node is also
    // down. A `NodeDown` condition from before this process started is ignored, because the Node may have
    // recovered.
    let never_had_instance = !machine.has_joined() && machine.spec.provider_id.is_none();
    let node_is_down = never_had_instance
        || machine.condition(types::NODE_READY).is_some_and(|it| it.reason == reasons::NODE_DELETED)
        || machine.condition(types::NODE_DOWN).is_some_and(|it| it.last_transition_time > started);
    let infrastructure = machine.condition(types::INFRASTRUCTURE_READY).filter(|it| match &*it.reason {
        reasons::INSTANCE_GONE => node_is_down || machine.condition(types::INSTANCE_REMOVED).is_some(),
        reasons::TERMINAL_FAILURE | reasons::OBJECT_DELETED => node_is_down,
        reasons::OBJECT_DOES_NOT_EXIST => {
            node_is_down && machine.status.as_ref().is_some_and(MachineStatus::is_provisioned)
        }
        _ => false,
    });
    let bootstrap = machine.condition(types::BOOTSTRAP_CONFIG_READY);
    infrastructure.or(bootstrap
        .filter(|it| it.reason == reasons::TERMINAL_FAILURE && !machine.has_joined() && node_is_down))
}

/// How long after the last replacement the next one may start.
fn delay_after(last: Backoff) -> Duration {
    last.delay(FIRST_DELAY, LONGEST_DELAY)
}

/// Parses the `replacements` annotation: the count, the time and the template hash, separated by spaces.
fn parse_annotation(text: &str) -> Option<Backoff> {
    let mut words = text.split(' ');
    let (count, at) = (words.next()?.parse().ok()?, words.next()?.parse::<Timestamp>().ok()?.into());
    Some(Backoff { count, at, template_hash: words.next()?.parse().ok()? })
}

/// Writes the back-off to the set's `replacements` annotation.
pub(super) fn store_backoff(set: &mut MachineSet, Backoff { count, at, template_hash }: Backoff) {
    set.set_annotation(REPLACEMENTS, &format!("{count} {at} {template_hash}"));
}

#[cfg(test)]
mod tests {
    use machinist_api::{machine::MachineSpec, machine_set::MachineSetSpec};

    use super::*;

    fn at(second: i64) -> Time {
        Timestamp::from_second(second).unwrap().into()
    }

    fn with_instance_gone(created: i64) -> Arc<Machine> {
        let (mut machine, mut status) = (Machine::new("m", MachineSpec::default()), MachineStatus::default());
        status.conditions.set(ConditionValue::no(reasons::INSTANCE_GONE, "").into_condition(
            types::INFRASTRUCTURE_READY,
            None,
            at(0),
        ));
        (machine.metadata.creation_timestamp, machine.status) = (Some(at(created).into()), Some(status));
        Arc::new(machine)
    }

    #[test]
    fn the_backoff_is_stored_as_three_words() {
        let (text, backoff) =
            ("2 1970-01-01T00:01:00Z 7", Backoff { count: 2, at: at(60), template_hash: 7 });
        let mut set = MachineSet::new("s", MachineSetSpec::default());
        store_backoff(&mut set, backoff);
        assert_eq!(set.annotations()[REPLACEMENTS], text);
        assert_eq!(parse_annotation(text), Some(backoff));
        assert_eq!(["", "2 1970-01-01T00:01:00Z", "2 soon 7"].map(parse_annotation), [None; 3]);
    }

    #[test]
    fn a_failure_counts_only_if_the_node_is_down() {
        let (before_start, since_start) = (Some(5), Some(400));
        for (infrastructure, node, down_at, has_failed) in [
            ("InstanceGone", "NodeDeleted", None, true),
            ("InstanceNotFound", "NodeReadyUnknown", since_start, false),
            ("ActuatorFailed", "NodeNotReady", since_start, false),
            ("TerminalFailure", "NodeNotReady", None, false),
            ("TerminalFailure", "NodeNotReady", before_start, false),
            ("TerminalFailure", "NodeNotReady", since_start, true),
            ("TerminalFailure", "NodeDeleted", None, true),
            ("TerminalFailure", "NodeReady", None, false),
            ("TerminalFailure", "ConnectionDown", None, false),
            ("ObjectDeleted", "NodeReadyUnknown", None, false),
            ("ObjectDeleted", "NodeReadyUnknown", since_start, true),
            ("ObjectDoesNotExist", "NodeReadyUnknown", since_start, true),
            ("ObjectDoesNotExist", "NodeReady", None, false),
        ] {
            let condition =
                |type_, reason, since| ConditionValue::no(reason, "").into_condition(type_, None, at(since));
            let mut conditions = vec![
                condition(types::INFRASTRUCTURE_READY, infrastructure, 0),
                condition(types::NODE_READY, node, 0),
            ];
            conditions
                .extend(down_at.map(|since| condition(types::NODE_DOWN, reasons::NODE_STAYS_DOWN, since)));
            let status = serde_json::json!({
                "conditions": conditions,
                "nodeRef": {"name": "n"},
                "initialization": {"infrastructureProvisioned": true},
            });
            let mut machine = Machine::new("m", MachineSpec::default());
            machine.status = serde_json::from_value(status).unwrap();
            assert_eq!(
                failure(&machine, at(10)).is_some(),
                has_failed,
                "{infrastructure}, {node}, {down_at:?}"
            );
        }
    }

    /// Returns the second, at or after `from`, at which a failed Machine that was created at `created` is
    /// replaced.
    fn replace(set: &mut MachineSet, created: i64, from: i64) -> i64 {
        let mut now = from;
        loop {
            let Replacements { due, backoff, delay, .. } =
                Replacements::of(set, None, &[with_instance_gone(created)], at(0), at(now));
            if !due.is_empty() {
                backoff.inspect(|backoff| store_backoff(set, *backoff));
                return now;
            }
            now += i64::try_from(delay.unwrap().as_secs()).unwrap().max(1);
        }
    }

    #[test]
    fn the_backoff_doubles_and_applies_only_to_replacement_machines() {
        let (mut set, mut now) = (MachineSet::new("s", MachineSetSpec::default()), 100);
        let waits = [(); 10].map(|()| {
            let began = now;
            now = replace(&mut set, now, now);
            now - began
        });
        assert_eq!(waits, [0, 5, 10, 20, 40, 80, 160, 320, 600, 600]);
        assert_eq!(replace(&mut set, 0, now), now, "an old Machine");

        let mut fixed = set.clone();
        fixed.spec.template.spec.infrastructure_ref.name = "fixed".into();
        assert_eq!(replace(&mut fixed, now, now), now);

        now = replace(&mut set, now + 1800, now + 1800);
        assert_eq!(
            replace(&mut set, now, now),
            now + 5,
            "30 minutes without a replacement reset the back-off"
        );
    }
}
