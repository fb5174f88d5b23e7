//! Slows a MachineSet down if the Machines that it creates as replacements have to be replaced too.

use std::time::Duration;

use kube::ResourceExt;
use machinist_api::{Machine, Time};
use machinist_runtime::meta::MetaExt;

use super::Plan;
use crate::{
    controllers::replacement::snapshot::{ObservedGroup, ObservedSet},
    group::{backoff::Backoff, revision},
};

const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_mins(10);
/// A Machine that fails this long after the last deletion starts a new back-off.
const RESET_AFTER: Duration = Duration::from_mins(30);

/// The back-off in one annotation of the set that creates the replacements.
pub(super) struct SetBackoff<'a> {
    pub set: &'a ObservedSet,
    key: &'static str,
    stored: Option<Backoff>,
    new: Option<Backoff>,
    now: Time,
}

/// Whether the Machine has joined, and was at least `LONGEST_DELAY` old at `time`. Replacing such Machines
/// needs no back-off, because it cannot become a fast loop.
pub(super) fn has_lasted(machine: &Machine, time: Time) -> bool {
    machine.has_joined() && time.since(machine.created()) >= LONGEST_DELAY
}

impl<'a> SetBackoff<'a> {
    pub(super) fn stored(set: &'a ObservedSet, key: &'static str, now: Time) -> Self {
        let stored = set.set.annotations().get(key).and_then(|text| parse(text));
        Self { set, key, stored: stored.filter(|it| it.applies_to(template_hash(set), now)), new: None, now }
    }

    /// The back-off, if the Machine was created after the last deletion and has failed soon after it. A Machine that never
    /// joined has failed from the start, however long it took to find that out.
    fn applying_to(&self, machine: &Machine, failed: Time) -> Option<Backoff> {
        let created = machine.created();
        let failed = if machine.has_joined() { failed } else { created };
        self.stored.filter(|last| created >= last.at && last.is_within(RESET_AFTER, failed))
    }

    /// Why the Machine is not deleted yet. `problem` says what keeps happening to the replacements.
    pub(super) fn hold(
        &self,
        machine: &Machine,
        failed: Time,
        problem: &str,
        plan: &mut Plan,
    ) -> Option<String> {
        let last = self.applying_to(machine, failed)?;
        let delay = last.delay(FIRST_DELAY, LONGEST_DELAY);
        let from = Some(failed).filter(|it| *it <= self.now).max(Some(last.at))?;
        plan.wake_after(delay.checked_sub(self.now.since(from)).filter(|left| !left.is_zero())?);
        let (seconds, attempt) = (delay.as_secs(), last.count);
        Some(format!(
            "backing off for {seconds} s from {from}, because the replacement Machines {problem} (attempt {attempt})"
        ))
    }

    /// Counts the Machine's deletion.
    pub(super) fn add(&mut self, machine: &Machine, failed: Time) {
        if let Some(last) = self.applying_to(machine, failed) {
            self.new = Some(last.next(self.now));
        } else if self.stored.is_none_or(|last| !last.is_within(RESET_AFTER, self.now)) {
            self.new.get_or_insert(Backoff::first(template_hash(self.set), self.now));
        }
    }

    pub(super) fn record(&self, group: &ObservedGroup, plan: &mut Plan) {
        if let Some(Backoff { count, at, template_hash }) = self.new {
            plan.record(group, &self.set.set, self.key, |_| format!("{count} {at} {template_hash}"));
        }
    }
}

fn template_hash(set: &ObservedSet) -> u32 {
    revision::template_hash(&set.set.spec.template.spec, None)
}

/// Parses the annotation: the count, the time and the template hash, separated by spaces.
fn parse(text: &str) -> Option<Backoff> {
    let mut words = text.split(' ');
    let (count, at) = (words.next()?.parse().ok()?, words.next()?.to_owned().try_into().ok()?);
    Some(Backoff { count, at, template_hash: words.next()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_of_the_last_release_is_read() {
        let at = jiff::Timestamp::from_second(60).unwrap().into();
        assert_eq!(parse("2 1970-01-01T00:01:00Z 7"), Some(Backoff { count: 2, at, template_hash: 7 }));
        assert_eq!(["", "2 1970-01-01T00:01:00Z", "2 soon 7"].map(parse), [None; 3]);
    }
}
