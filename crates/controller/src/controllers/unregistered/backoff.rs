//! The back-off between removals. A Machine that is created after a removal gets a longer timeout, and the
//! extra time doubles each time that such Machines are removed too.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use machinist_api::{Machine, Name, Time, unregistered::REMOVALS};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    context::Context,
    group::{Group, backoff::Backoff, naming, revision},
    infrastructure::provider::Unavailable,
};

const SHORTEST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_hours(2);
/// The back-off does not apply to a Machine that is created this long after the last removal.
const RESET_AFTER: Duration = Duration::from_hours(1);

/// A group's last round of removals. It is stored as JSON in the `unregistered-removals` annotation.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RemovalBackoff {
    #[serde(flatten)]
    pub common: Backoff,
    /// The creation time of the group's newest Machine at the removal. Unlike the time of the removal, it
    /// comes from the API server's clock, so it can be compared with the creation times of later Machines.
    pub newest: Time,
    /// The value to which this controller last lowered `replicas`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowered_to: Option<usize>,
}

impl RemovalBackoff {
    pub(super) fn stored(group: &impl Group) -> Option<Self> {
        serde_json::from_str(group.annotations().get(REMOVALS)?).ok()
    }

    pub(super) fn store(self, group: &mut impl Group) {
        group.set_annotation(REMOVALS, &json!(self).to_string());
    }

    /// Returns `false` if the template has changed, or if a Machine that was created after the removal has
    /// joined.
    pub(super) fn still_applies(self, template_hash: u32, machines: &[Arc<Machine>], now: Time) -> bool {
        let has_recovered =
            machines.iter().any(|machine| machine.has_joined() && machine.created() > self.newest);
        self.common.applies_to(template_hash, now) && !has_recovered
    }

    /// The extra time, beyond `timeout`, for a Machine that was created at `created`.
    pub(super) fn delay(self, created: Time, timeout: Duration) -> Option<Duration> {
        self.applies_to_machine(created).then(|| self.extra_time(timeout))
    }

    pub(super) fn extra_time(self, timeout: Duration) -> Duration {
        self.common.delay(timeout.max(SHORTEST_DELAY), LONGEST_DELAY)
    }

    /// The back-off after removing Machines with the creation times `created`. If all of them existed at the
    /// last removal, they count as part of that round. `first` is the result if there had been no earlier
    /// removal.
    pub(super) fn next(self, mut created: impl Iterator<Item = Time>, first: Self) -> Self {
        if created.any(|created| self.applies_to_machine(created)) {
            Self { common: self.common.next(first.common.at), lowered_to: self.lowered_to, ..first }
        } else if self.common.is_within(RESET_AFTER, first.common.at) {
            self
        } else {
            first
        }
    }

    fn applies_to_machine(self, created: Time) -> bool {
        created > self.newest && self.common.is_within(RESET_AFTER, created)
    }
}

/// A hash of the group's template, and of the infrastructure and bootstrap templates that it refers to. A
/// companion does not read those, so it hashes only the group's template.
pub(super) fn template_hash(context: &Context, group: &impl Group) -> Result<u32> {
    let spec = &group.spec().template.spec;
    let mut templates = revision::template_hash(spec, None).to_string();
    for reference in spec.references().filter(|_| !context.settings.is_companion()) {
        let object = match context.providers.kind(reference) {
            Ok(kind) => kind.objects.get(&Name::of(group).sibling(&reference.name)),
            Err(Unavailable::Unreadable(outage)) if outage.cause.is_none() => return Err(Error::Stale),
            Err(_) => None,
        };
        templates.extend(
            object.as_ref().and_then(|it| it.valid()).map(|template| template.spec.to_value().to_string()),
        );
    }
    Ok(naming::hash(&templates))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use machinist_api::{MachineSet, machine_set::MachineSetSpec};

    use super::*;

    fn at(minute: u64) -> Time {
        (Timestamp::UNIX_EPOCH + Duration::from_mins(minute)).into()
    }

    fn first(newest: u64, now: u64) -> RemovalBackoff {
        RemovalBackoff { common: Backoff::first(7, at(now)), newest: at(newest), lowered_to: None }
    }

    #[test]
    fn the_extra_time_doubles_and_applies_only_to_machines_created_after_a_removal() {
        let (timeout, mut now, mut backoff) = (Duration::from_mins(20), 20, first(1, 20));
        assert_eq!(
            backoff.next([at(1)].into_iter(), first(20, 21)),
            backoff,
            "an older Machine belongs to the first round"
        );
        assert_eq!(
            [0, 19, 80].map(|created| backoff.delay(at(created), timeout)),
            [None, Some(timeout), None]
        );
        let delays = [(); 5].map(|()| {
            let (created, delay) = (now, backoff.delay(at(now), timeout).unwrap().as_secs() / 60);
            now += 20 + delay;
            backoff = backoff.next([at(created)].into_iter(), first(created, now));
            delay
        });
        assert_eq!(delays, [20, 40, 80, 120, 120]);
        assert_eq!(backoff.next([at(now + 60)].into_iter(), first(now + 60, now + 80)).common.count, 1);
    }

    #[test]
    fn the_backoff_is_stored_as_json() {
        let second = RemovalBackoff {
            common: Backoff { count: 2, at: at(1), template_hash: 7 },
            lowered_to: Some(3),
            ..first(0, 1)
        };
        for (backoff, text) in [
            (
                first(0, 1),
                r#"{"at":"1970-01-01T00:01:00Z","newest":"1970-01-01T00:00:00Z","round":1,"template":7}"#,
            ),
            (
                second,
                concat!(
                    r#"{"at":"1970-01-01T00:01:00Z","loweredTo":3,"#,
                    r#""newest":"1970-01-01T00:00:00Z","round":2,"template":7}"#
                ),
            ),
        ] {
            let mut set = MachineSet::new("s", MachineSetSpec::default());
            backoff.store(&mut set);
            assert_eq!(set.annotations()[REMOVALS], text);
            assert_eq!(RemovalBackoff::stored(&set), Some(backoff));
        }

        let reordered = concat!(
            r#"{"round":2,"at":"1970-01-01T00:01:00Z","#,
            r#""newest":"1970-01-01T00:00:00Z","template":7,"loweredTo":3}"#
        );
        assert_eq!(serde_json::from_str::<RemovalBackoff>(reordered).unwrap(), second);
    }
}
