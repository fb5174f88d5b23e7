//! Replacing Machines that cannot recover, more slowly each time that a replacement fails too.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, MachineSet, Time,
    condition::{Condition, Truth, reasons, types},
    keys::{self, group::REPLACEMENTS},
    machine::{MachineStatus, SKIP_REMEDIATION},
};
use machinist_runtime::{clock::doubled, meta::MetaExt};

use crate::{
    group::{
        Group, revision,
        spec::{self, Rounding},
        status,
    },
    reconcile::result::{ConditionValue, ReconcileResult},
};

const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_mins(10);
const FORGOTTEN_AFTER: Duration = Duration::from_mins(30);

pub(super) struct Replacements {
    /// The Machines to delete now.
    pub due: Vec<Arc<Machine>>,
    /// To store before they are deleted.
    pub round: Option<Round>,
    /// How long until the others are due.
    delay: Option<Duration>,
    verdict: ConditionValue,
}

/// The last time that Machines were replaced. Those made since are the replacements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Round {
    number: u32,
    at: Time,
    /// A mended template starts afresh.
    template: u32,
}

impl Replacements {
    /// `machines` are those that no scale-down is taking. `started` is when this process took charge.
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

        let template = revision::fingerprint(&set.spec.template.spec, None);
        let last = set.annotations().get(REPLACEMENTS).and_then(|text| Round::parse(text));
        let last = last.filter(|last| {
            last.template == template && last.at <= now && now.since(last.at) < FORGOTTEN_AFTER
        });
        let is_replacement = |machine: &Arc<Machine>| last.is_none_or(|last| machine.created() >= last.at);
        let backing_off =
            last.filter(|last| now.since(last.at) < last.delay() && due.iter().any(is_replacement));
        due.retain(|machine| backing_off.is_none() || !is_replacement(machine));
        // Deletion overwrites the sign of a failure, so every Machine that is going to be replaced counts.
        let in_flight = machines.iter().filter(|machine| machine.is_deleting()).count();
        let room = max_in_flight(set, deployment).saturating_sub(in_flight);
        let is_limited = due.len() > room;
        due.truncate(room);

        let number = last.map_or(1, |last| last.number.saturating_add(1));
        let headline = match backing_off {
            Some(last) => format!(
                "backing off for {} s from {}, because replacements fail too (round {})",
                last.delay().as_secs(),
                last.at,
                last.number
            ),
            None if is_limited => "replacing as many Machines as spec.remediation.maxInFlight allows".into(),
            None => "replacing Machines that cannot recover".into(),
        };
        let why =
            |machine: &Machine| failure(machine, started).map(|it| it.message.clone()).unwrap_or_default();
        Self {
            round: due.iter().any(is_replacement).then_some(Round { number, at: now, template }),
            due,
            delay: backing_off.map(|last| last.delay().saturating_sub(now.since(last.at))),
            verdict: match status::lines(failed.into_iter(), why) {
                none if none.is_empty() => ConditionValue::no(reasons::NOT_REMEDIATING, ""),
                lines => {
                    ConditionValue::new(Truth::True, reasons::REMEDIATING, format!("{headline}\n{lines}"))
                }
            },
        }
    }

    pub(super) fn report(&self, result: &mut ReconcileResult) {
        result.set_condition(types::REMEDIATING, self.verdict.clone());
        self.delay.inspect(|delay| result.requeue_after(*delay));
    }
}

/// The MachineDeployment reports an amount that makes no sense. Until it is mended, they go one at a time.
fn max_in_flight(set: &MachineSet, deployment: Option<&MachineDeployment>) -> usize {
    deployment.and_then(|it| it.spec.remediation.max_in_flight.as_ref()).map_or(usize::MAX, |amount| {
        spec::resolve("", amount, set.replicas().unwrap_or(0), Rounding::Up).unwrap_or(1)
    })
}

/// The condition which shows that the Machine will never work again, unless it is to be left alone.
fn failure(machine: &Machine, started: Time) -> Option<&Condition> {
    if machine.is_annotated(SKIP_REMEDIATION) || machine.is_annotated(keys::PAUSED) {
        return None;
    }
    // Providers have been wrong about whole fleets. Their word counts only if the Node is seen to bear it out.
    // What an earlier process saw of a Node may have ended since.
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

impl Round {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (number, at) = (words.next()?.parse().ok()?, words.next()?.parse::<Timestamp>().ok()?.into());
        Some(Self { number, at, template: words.next()?.parse().ok()? })
    }

    /// How long after it the next round may come.
    fn delay(self) -> Duration {
        doubled(FIRST_DELAY, self.number.saturating_sub(1), LONGEST_DELAY)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.number, self.at, self.template)
    }
}

#[cfg(test)]
mod tests {
    use machinist_api::{machine::MachineSpec, machine_set::MachineSetSpec};

    use super::*;

    fn at(second: i64) -> Time {
        Timestamp::from_second(second).unwrap().into()
    }

    fn vanished(created: i64) -> Arc<Machine> {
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
    fn a_failure_counts_only_as_far_as_the_node_bears_it_out() {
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
            let status = serde_json::json!({"conditions": conditions, "nodeRef": {"name": "n"}, "initialization": {"infrastructureProvisioned": true}});
            let mut machine = Machine::new("m", MachineSpec::default());
            machine.status = serde_json::from_value(status).unwrap();
            assert_eq!(
                failure(&machine, at(10)).is_some(),
                has_failed,
                "{infrastructure}, {node}, {down_at:?}"
            );
        }
    }

    /// The second at which a Machine made and failed at `created` is replaced.
    fn replace(set: &mut MachineSet, created: i64, from: i64) -> i64 {
        let mut now = from;
        loop {
            let Replacements { due, round, delay, .. } =
                Replacements::of(set, None, &[vanished(created)], at(0), at(now));
            if !due.is_empty() {
                round.inspect(|round| set.set_annotation(REPLACEMENTS, &round.to_string()));
                return now;
            }
            now += i64::try_from(delay.unwrap().as_secs()).unwrap().max(1);
        }
    }

    #[test]
    fn replacements_that_fail_wait_longer_each_time_and_others_do_not_wait() {
        let (mut set, mut now) = (MachineSet::new("s", MachineSetSpec::default()), 100);
        let waits = [(); 10].map(|()| {
            let began = now;
            now = replace(&mut set, now, now);
            now - began
        });
        assert_eq!(waits, [0, 5, 10, 20, 40, 80, 160, 320, 600, 600]);
        assert_eq!(replace(&mut set, 0, now), now, "an old Machine");

        let mut mended = set.clone();
        mended.spec.template.spec.infrastructure_ref.name = "mended".into();
        assert_eq!(replace(&mut mended, now, now), now);

        now = replace(&mut set, now + 1800, now + 1800);
        assert_eq!(replace(&mut set, now, now), now + 5, "a quiet half hour starts it afresh");
    }
}
