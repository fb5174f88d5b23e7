//! Starts the replacements that nothing holds: first those that a person asked for, then those with the earliest
//! maintenance, then the oldest.

use jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::replacement::{Cause, Started};
use machinist_runtime::meta::MetaExt;

use super::Planner;
use crate::controllers::replacement::{
    decide::{Due, Update, policy::Rules},
    snapshot::{ObservedGroup, ObservedMachine},
};

/// A Machine that is due, and whose replacement has not started.
pub(super) struct Candidate<'a> {
    pub observed: &'a ObservedMachine,
    pub group: &'a ObservedGroup,
    pub due: Due,
}

impl Planner<'_> {
    pub(super) fn start_all(&mut self, mut candidates: Vec<Candidate<'_>>) {
        candidates.sort_by_key(|Candidate { observed, due, .. }| {
            (
                due.cause != Cause::Requested,
                due.cause != Cause::Maintenance,
                observed.machine.maintenance().and_then(|it| it.deadline).map_or(Timestamp::MAX, Into::into),
                observed.is_available(),
                observed.machine.created(),
                observed.name(),
            )
        });
        for candidate in &candidates {
            if let Some(hold) = self.group_or_machine_hold(candidate) {
                self.report_waiting(candidate, &hold, None);
            } else if let Some((policy, reason)) = self.policy_hold(candidate) {
                // The Machine's own message leaves out the reason, which changes with each replacement.
                let hold = format!("waiting for DisruptionPolicy {policy}; see its status");
                self.report_waiting(candidate, &hold, Some(&format!("DisruptionPolicy {policy}: {reason}")));
            } else {
                self.start(candidate);
            }
        }
    }

    fn group_or_machine_hold(&self, Candidate { observed, group, due }: &Candidate<'_>) -> Option<String> {
        // Once its replacement starts, the Machine stops counting as a replica. A group that is scaling down
        // would then keep the Machine that it was about to delete.
        let is_scaling = || group.is_resizing || group.machines().any(ObservedMachine::is_surplus);
        let scaling = || {
            (due.cause.replaces_first() && is_scaling()).then(|| format!("{} is being scaled", group.name))
        };
        self.other_hold(group, &observed.machine, due.cause).or_else(scaling)
    }

    /// The name of a policy that does not allow the start, and its reason.
    fn policy_hold(&self, Candidate { observed, due, .. }: &Candidate<'_>) -> Option<(String, String)> {
        let rules = match due.cause {
            cause if self.is_urgent(&observed.machine, cause) => return None,
            Cause::Requested => Rules::OnlyLimit,
            // This costs no capacity. And it may be a failed replacement, whose place is not free until it is gone.
            Cause::Rollout if !observed.is_available() => Rules::OnlyWindows,
            _ => Rules::All,
        };
        let refusal = self
            .selecting(&observed.machine)
            .find_map(|it| Some((it.object.name_any(), it.refusal(rules)?.reason)));
        refusal.or_else(|| Some((self.snapshot.policies.undecodable.clone()?, "Undecodable".into())))
    }

    fn report_waiting(
        &mut self,
        Candidate { observed, due, .. }: &Candidate<'_>,
        hold: &str,
        by_policy: Option<&str>,
    ) {
        self.hold(observed, due, hold);
        for policy in self.policies.iter_mut().filter(|policy| policy.selects(&observed.machine)) {
            policy.add_waiting(&observed.machine, due.cause, by_policy.unwrap_or(hold), by_policy.is_some());
        }
    }

    fn start(&mut self, Candidate { observed, group, due }: &Candidate<'_>) {
        let now = self.snapshot.now.into();
        if self.plan.waits_for_next_second(group, now) {
            let report = self.plan.report_for(observed);
            if report.replacing == Update::Remove {
                report.replacing = Update::Keep;
            }
            // It keeps its place, which would otherwise go to a younger Machine of another group.
            return self.reserve(group, &observed.machine, Started { cause: due.cause, newest: now });
        }
        // All of a group's replacements get the same time, because their new Machines cannot be told apart.
        let earlier =
            group.machines().filter(|it| !it.machine.is_deleting()).filter_map(|it| Started::of(&it.machine));
        let newest = earlier.map(|it| it.newest).chain(group.newest()).min();
        self.store(group, observed, due, newest.unwrap_or(now));
    }
}
