//! Decides which of the drains that a PodDisruptionBudget has refused may ask again, once it allows evictions.
//!
//! If all of them asked, each allowed eviction would cost several requests for every drain that waits.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::Name;
use parking_lot::Mutex;

use super::{Pod, PodDisruptionBudget};

/// The turns of each budget in one cluster.
#[derive(Default)]
pub(crate) struct EvictionTurns(Mutex<HashMap<Name, Round>>);

/// The turns that were given for one version of a budget.
struct Round {
    version: Option<String>,
    began: Instant,
    pods: Vec<Name>,
}

impl EvictionTurns {
    /// An eviction changes its budget. If the budget has not changed after this time, other Pods get the turns.
    pub(crate) const LIFETIME: Duration = Duration::from_secs(2);

    /// Whether `pod` is one of the first to ask. As many get a turn as the budget allows evictions.
    pub(crate) fn take(&self, budget: &PodDisruptionBudget, pod: &Pod, now: Instant) -> bool {
        let (mut rounds, version, pod) = (self.0.lock(), budget.resource_version(), Name::of(pod));
        rounds.retain(|_, round| now - round.began < Self::LIFETIME);
        let new = || Round { version: version.clone(), began: now, pods: Vec::new() };
        let round = rounds.entry(Name::of(budget)).or_insert_with(new);
        if round.version != version {
            *round = new();
        }
        if round.pods.len() < budget.disruptions_allowed() && !round.pods.contains(&pod) {
            round.pods.push(pod.clone());
        }
        round.pods.contains(&pod)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn as_many_pods_get_a_turn_as_the_budget_allows_until_it_changes_or_the_turns_expire() {
        let (turns, start) = (EvictionTurns::default(), Instant::now());
        for (version, seconds, pod, expected) in [
            ("1", 0, "a", true),
            ("1", 0, "a", true),
            ("1", 0, "b", true),
            ("1", 1, "c", false),
            ("1", 1, "a", true),
            ("2", 1, "c", true),
            ("2", 1, "d", true),
            ("2", 2, "e", false),
            ("2", 3, "e", true),
        ] {
            let budget =
                json!({"metadata": {"resourceVersion": version}, "status": {"disruptionsAllowed": 2}});
            let (budget, pod) =
                (from_value(budget).unwrap(), from_value(json!({"metadata": {"name": pod}})).unwrap());
            let now = start + Duration::from_secs(seconds);
            assert_eq!(turns.take(&budget, &pod, now), expected, "{pod:?} after {seconds} s");
        }
    }
}
