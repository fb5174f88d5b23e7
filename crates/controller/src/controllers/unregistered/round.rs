//! The back-off: Machines that are made after a removal get longer to join, and longer again if they fail too.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use machinist_api::{Machine, Name, Time, unregistered::REMOVALS};
use machinist_runtime::{
    clock::doubled,
    error::{Error, Result},
    meta::MetaExt,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    context::Context,
    group::{Group, naming, revision},
    infrastructure::provider::Unavailable,
};

const SHORTEST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_hours(2);
/// A Machine that is made this long after a removal has nothing to do with it.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(1);

/// A group's last round of removals.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Round {
    #[serde(rename = "round")]
    pub number: u32,
    pub at: Time,
    /// When the group's newest Machine was made. Unlike `at`, that is by the same clock as those that follow.
    pub newest: Time,
    /// A mended template starts afresh.
    pub template: u32,
    /// The count as we last left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowered_to: Option<usize>,
}

impl Round {
    pub(super) fn stored(group: &impl Group) -> Option<Self> {
        serde_json::from_str(group.annotations().get(REMOVALS)?).ok()
    }

    pub(super) fn store(self, group: &mut impl Group) {
        group.set_annotation(REMOVALS, &json!(self).to_string());
    }

    /// False once the template has been changed, or a Machine that was made since has joined.
    pub(super) fn still_counts(self, template: u32, machines: &[Arc<Machine>], now: Time) -> bool {
        let has_recovered =
            machines.iter().any(|machine| machine.has_joined() && machine.created() > self.newest);
        self.template == template && self.at <= now && !has_recovered
    }

    /// How much longer than `timeout` a Machine that was made at this time has.
    pub(super) fn delay(self, created: Time, timeout: Duration) -> Option<Duration> {
        self.led_to(created).then(|| self.extension(timeout))
    }

    pub(super) fn extension(self, timeout: Duration) -> Duration {
        doubled(timeout.max(SHORTEST_DELAY), self.number.saturating_sub(1), LONGEST_DELAY)
    }

    /// The round in which Machines that were made at these times are removed. Older ones belong to this one.
    /// `first` is what it would be if there had been none before.
    pub(super) fn next(self, mut created: impl Iterator<Item = Time>, first: Self) -> Self {
        if created.any(|created| self.led_to(created)) {
            Self { number: self.number.saturating_add(1), lowered_to: self.lowered_to, ..first }
        } else if first.at.since(self.at) < FORGOTTEN_AFTER {
            self
        } else {
            first
        }
    }

    fn led_to(self, created: Time) -> bool {
        created > self.newest && created.since(self.at) < FORGOTTEN_AFTER
    }
}

/// Changes with the group's template, and with the providers' templates that it names. A companion reads none of those.
pub(super) fn template(context: &Context, group: &impl Group) -> Result<u32> {
    let spec = &group.spec().template.spec;
    let mut versions = revision::fingerprint(spec, None).to_string();
    for reference in spec.references().filter(|_| !context.settings.is_companion()) {
        let template = match context.providers.kind(reference) {
            Ok(kind) => kind.objects.get(&Name::of(group).sibling(&reference.name)),
            Err(Unavailable::Unreadable(outage)) if outage.cause.is_none() => return Err(Error::Stale),
            Err(_) => None,
        };
        versions.extend(
            template.as_ref().and_then(|it| it.valid()).map(|template| template.spec.to_value().to_string()),
        );
    }
    Ok(naming::hash(&versions))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    fn at(minute: u64) -> Time {
        (Timestamp::UNIX_EPOCH + Duration::from_mins(minute)).into()
    }

    fn first(newest: u64, now: u64) -> Round {
        Round { number: 1, at: at(now), newest: at(newest), template: 7, lowered_to: None }
    }

    #[test]
    fn each_generation_that_fails_gives_the_next_longer_and_no_other_waits() {
        let (timeout, mut now, mut round) = (Duration::from_mins(20), 20, first(1, 20));
        assert_eq!(round.next([at(1)].into_iter(), first(20, 21)), round, "a straggler of the first");
        assert_eq!([0, 19, 80].map(|created| round.delay(at(created), timeout)), [None, Some(timeout), None]);
        let delays = [(); 5].map(|()| {
            let (created, delay) = (now, round.delay(at(now), timeout).unwrap().as_secs() / 60);
            now += 20 + delay;
            round = round.next([at(created)].into_iter(), first(created, now));
            delay
        });
        assert_eq!(delays, [20, 40, 80, 120, 120]);
        assert_eq!(round.next([at(now + 60)].into_iter(), first(now + 60, now + 80)).number, 1);
    }

    #[test]
    fn the_stored_form_is_read() {
        let stored = r#"{"round":2,"at":"1970-01-01T00:01:00Z","newest":"1970-01-01T00:00:00Z","template":7,"loweredTo":3}"#;
        let round = Round { number: 2, lowered_to: Some(3), ..first(0, 1) };
        assert_eq!(serde_json::from_str::<Round>(stored).unwrap(), round);
    }
}
