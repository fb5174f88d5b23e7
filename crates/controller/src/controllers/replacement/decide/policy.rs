//! One DisruptionPolicy: which Machines are too old for it, and whether it lets a replacement start.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::{Span, SpanRelativeTo, Timestamp};
use kube::ResourceExt;
use machinist_api::{
    DisruptionPolicy, Machine, Time,
    condition::{Truth, reasons, types},
    disruption_policy::{DisruptionPolicyStatus, InFlight},
    replacement::{Cause, Started},
};
use machinist_runtime::{
    clock::{elapsed, remaining, remaining_since},
    meta::MetaExt,
};

use super::{Plan, window::Windows};
use crate::{
    controllers::replacement::snapshot::{ObservedGroup, Snapshot},
    group::spec::{self, Rounding},
    reconcile::result::{ConditionValue, ReconcileResult},
    safeguard,
};

const MACHINES_SHOWN: usize = 5;

pub(super) struct Policy {
    pub object: Arc<DisruptionPolicy>,
    /// The error is the condition `DisruptionAllowed` of a policy that holds all that it selects.
    limits: Result<Limits, ConditionValue>,
    selects_all: bool,
    status: DisruptionPolicyStatus,
    selected: usize,
    /// A line for each Machine that is due, and whether only a policy holds it.
    waiting: Vec<(bool, String)>,
}

/// Which of a policy's rules apply to a replacement.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rules {
    All,
    OnlyLimit,
    OnlyWindows,
}

struct Limits {
    max_age: Option<Duration>,
    max_in_flight: usize,
    /// When the interval ends, if that is in the future.
    not_before: Option<Timestamp>,
    is_open: bool,
    /// When `is_open` changes.
    next_change: Option<Timestamp>,
}

impl Policy {
    pub(super) fn new(object: &Arc<DisruptionPolicy>, snapshot: &Snapshot) -> Self {
        let mut policy = Self {
            object: object.clone(),
            limits: Err(ConditionValue::no(
                reasons::PAUSED,
                safeguard::pause(&**object, None).unwrap_or_default(),
            )),
            selects_all: spec::parse_selector(&object.spec.selector).is_err(),
            status: object.status.clone().unwrap_or_default(),
            selected: 0,
            waiting: Vec::new(),
        };
        // The extra Machines of a rollout or a replacement must not raise a limit that is a percentage.
        let in_group = |it: &ObservedGroup| {
            it.machines().filter(|it| policy.selects(&it.machine)).count().min(it.replicas)
        };
        policy.selected = snapshot.groups.iter().map(in_group).sum();
        policy.update_in_flight(snapshot);
        if safeguard::pause(&**object, None).is_none() {
            policy.limits =
                policy.limits_at(snapshot.now).map_err(|why| ConditionValue::no(reasons::INVALID_SPEC, why));
        }
        policy
    }

    pub(super) fn selects(&self, machine: &Machine) -> bool {
        self.selects_all || self.object.spec.selector.matches(machine.labels())
    }

    /// Whether the policy is paused or malformed.
    pub(super) fn holds_everything(&self) -> bool {
        self.limits.is_err()
    }

    /// The time until the Machine is too old. `None` if the policy has no `maxAge`.
    pub(super) fn age_left(&self, machine: &Machine, now: Timestamp) -> Option<Duration> {
        Some(
            remaining(machine.created().into(), self.limits.as_ref().ok()?.max_age?, now).unwrap_or_default(),
        )
    }

    /// Why no replacement may start, as the condition `DisruptionAllowed`.
    pub(super) fn refusal(&self, rules: Rules) -> Option<ConditionValue> {
        let limits = match &self.limits {
            Ok(limits) => limits,
            Err(condition) => return Some(condition.clone()),
        };
        let (reason, message) = if rules != Rules::OnlyLimit && !limits.is_open {
            let next =
                limits.next_change.map(|time| format!("; the next opens at {time}")).unwrap_or_default();
            (reasons::OUTSIDE_WINDOWS, format!("no window is open{next}"))
        } else if rules != Rules::OnlyWindows && self.status.in_flight.len() >= limits.max_in_flight {
            (
                reasons::MAX_IN_FLIGHT_REACHED,
                format!("maxInFlight allows {} at a time; see status.inFlight", limits.max_in_flight),
            )
        } else {
            (
                reasons::WAITING_FOR_INTERVAL,
                format!("the interval ends at {}", limits.not_before.filter(|_| rules == Rules::All)?),
            )
        };
        Some(ConditionValue::no(reason, message))
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.limits.as_ref().is_ok_and(|limits| self.status.in_flight.len() > limits.max_in_flight)
    }

    pub(super) fn add_in_flight(&mut self, group: &ObservedGroup, machine: &Machine, started: Started) {
        self.remove_in_flight(machine);
        let (machine, group) = (machine.name_any(), group.name.clone());
        self.status.in_flight.push(InFlight {
            machine,
            group,
            cause: started.cause,
            created_after: started.newest,
        });
    }

    pub(super) fn remove_in_flight(&mut self, machine: &Machine) {
        self.status.in_flight.retain(|it| Some(&it.machine) != machine.metadata.name.as_ref());
    }

    pub(super) fn add_waiting(
        &mut self,
        machine: &Machine,
        cause: Cause,
        hold: &str,
        is_held_by_policy: bool,
    ) {
        self.waiting.push((is_held_by_policy, format!("* Machine {} ({cause}): {hold}", machine.name_any())));
    }

    /// A replacement ends when its old Machine is gone. A rollout may delete that Machine first, and then the
    /// replacement lasts until the group has its size again.
    fn update_in_flight(&mut self, snapshot: &Snapshot) {
        let stored = std::mem::take(&mut self.status.in_flight);
        let mut gone: HashMap<_, _> = stored.iter().map(|it| (&*it.machine, it)).collect();
        for (observed, group) in snapshot.machines() {
            let was_in_flight = gone.remove(observed.name()).is_some();
            if let Some((group, started)) = group.zip(Started::of(&observed.machine))
                && (was_in_flight || self.selects(&observed.machine))
            {
                self.add_in_flight(group, &observed.machine, started);
            }
        }
        let mut gone: Vec<_> = gone.into_values().collect();
        gone.sort_by_key(|it| &it.machine);
        for group in &snapshot.groups {
            let is_of_rollout = |it: &InFlight| it.group == group.name && it.cause == Cause::Rollout;
            let Some(since) = gone.iter().filter(|it| is_of_rollout(it)).map(|it| it.created_after).min()
            else {
                continue;
            };
            let new = group.sets.iter().filter(|set| !set.is_outdated).flat_map(|set| set.kept_since(since));
            let shortfall = group.shortfall(new.filter(|it| !it.is_available()).count());
            self.status
                .in_flight
                .extend(gone.extract_if(.., |it| is_of_rollout(it)).take(shortfall).cloned());
        }
        if !gone.is_empty() {
            self.status.last_replacement_ended = Some(snapshot.now.into());
        }
    }

    fn limits_at(&self, now: Timestamp) -> Result<Limits, String> {
        let spec = &self.object.spec;
        spec::parse_selector(&spec.selector)?;
        let max_age = spec.max_age.as_deref().map(|text| parse_duration("spec.maxAge", text)).transpose()?;
        if max_age == Some(Duration::ZERO) {
            return Err("spec.maxAge must be above zero".into());
        }
        let interval = spec
            .interval
            .as_deref()
            .map_or(Ok(Duration::ZERO), |text| parse_duration("spec.interval", text))?;
        let ended = self.status.last_replacement_ended.filter(|_| !interval.is_zero());
        let left = ended.and_then(|ended| remaining_since(ended, interval, now));
        let resolve = |amount| spec::resolve("spec.maxInFlight", amount, self.selected.max(1), Rounding::Up);
        let windows = spec.windows.as_deref().map(Windows::parse).transpose()?;
        Ok(Limits {
            max_age,
            max_in_flight: spec.max_in_flight.as_ref().map_or(Ok(1), resolve)?,
            not_before: left.map(|left| now.checked_add(left).unwrap_or(Timestamp::MAX)),
            is_open: windows.as_ref().is_none_or(|windows| windows.is_open(now)),
            next_change: windows.and_then(|windows| windows.next_change(now)),
        })
    }

    pub(super) fn report(mut self, now: Timestamp, plan: &mut Plan) {
        let (mut result, generation) =
            (ReconcileResult::new(self.status.conditions.clone()), self.object.metadata.generation);
        let allowed = self.refusal(Rules::All).unwrap_or(ConditionValue::yes(reasons::DISRUPTION_ALLOWED));
        result.set_condition(types::DISRUPTION_ALLOWED, allowed);
        result.set_condition(types::MACHINES_DUE, self.due_condition());
        let limits = self.limits.as_ref().ok();
        limits
            .iter()
            .flat_map(|it| [it.not_before, it.next_change])
            .flatten()
            .for_each(|time| plan.wake_after(elapsed(now, time)));

        self.status.in_flight.sort_by(|left, right| left.machine.cmp(&right.machine));
        let status = DisruptionPolicyStatus {
            conditions: result.conditions(generation, now.into()),
            selected_machines: self.selected.try_into().ok(),
            due_machines: self.waiting.len().try_into().ok(),
            next_window: limits.filter(|it| !it.is_open).and_then(|it| it.next_change).map(Time::from),
            observed_generation: generation,
            ..self.status
        };
        plan.policies.push((self.object, status));
    }

    /// Machines that wait only for a policy come last, because the other holds need a person's attention.
    fn due_condition(&mut self) -> ConditionValue {
        self.waiting.sort_by_key(|(is_held_by_policy, _)| *is_held_by_policy);
        let mut lines: Vec<_> = self.waiting.iter().take(MACHINES_SHOWN).map(|(_, line)| &**line).collect();
        lines.extend((self.waiting.len() > MACHINES_SHOWN).then_some("* and more"));
        if lines.is_empty() {
            ConditionValue::no(reasons::NONE_DUE, "")
        } else {
            ConditionValue::new(Truth::True, reasons::MACHINES_DUE, lines.join("\n"))
        }
    }
}

/// A day is 24 hours.
fn parse_duration(field: &str, text: &str) -> Result<Duration, String> {
    let span = if text == "0" { Ok(Span::new()) } else { text.parse::<Span>() };
    let duration = span
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from);
    duration.map_err(|_| format!("{field} is {text:?}, and must be a duration such as 30d, 12h or 1h30m"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_may_have_days() {
        let seconds = |text| parse_duration("", text).ok().map(|it| it.as_secs());
        assert_eq!(
            ["30d", "720h", "1d12h", "1h30m", "20s", "0"].map(seconds),
            [2_592_000, 2_592_000, 129_600, 5400, 20, 0].map(Some)
        );
        assert_eq!(["", "30", "-1h", "1mo", "soon", "99999999999999999999d"].map(seconds), [None; 6]);
    }
}
