//! Starts, finishes and calls off the replacement of Machines that still work.
//!
//! To start is to store [`Started`] on the Machine. For a rollout, the MachineDeployment does the rest. For the other
//! causes, the Machine's group then creates a replacement, and the Machine is deleted here once that is available.

use std::{collections::HashSet, time::Duration};

use kube::ResourceExt;
use machinist_api::{
    Machine, Time, keys,
    machine::DELETE_FIRST,
    replacement::{Cause, REPLACE, Started},
};
use machinist_runtime::meta::MetaExt;

use super::{
    Action, Due, FindHold, Plan, Update,
    brake::Brake,
    policy::Policy,
    successor::{self, Waiting},
};
use crate::{
    controllers::replacement::snapshot::{ObservedGroup, ObservedMachine, ObservedSet, Snapshot},
    group::Hold,
};

struct Planner<'a> {
    snapshot: &'a Snapshot,
    brake: &'a Brake,
    find_hold: FindHold<'a>,
    policies: Vec<Policy>,
    plan: &'a mut Plan,
}

/// A Machine that is due, and whose replacement has not started.
struct Candidate<'a> {
    observed: &'a ObservedMachine,
    group: &'a ObservedGroup,
    due: Due,
}

pub(super) fn decide(snapshot: &Snapshot, brake: &Brake, find_hold: FindHold<'_>, plan: &mut Plan) {
    let repaired: HashSet<_> = (plan.actions.iter())
        .filter_map(
            |(_, action)| {
                if let Action::Delete(machine, _) = action { Some(machine.name_any()) } else { None }
            },
        )
        .collect();
    let is_open = |it: &ObservedMachine| {
        !it.machine.is_deleting() && !it.machine.is_annotated(keys::PAUSED) && !repaired.contains(it.name())
    };
    let policies = snapshot.policies.decoded.iter().map(|policy| Policy::new(policy, snapshot)).collect();
    let mut planner = Planner { snapshot, brake, find_hold, policies, plan };

    let mut candidates = Vec::new();
    for group in &snapshot.groups {
        let mut waiting = Vec::new();
        for (observed, set) in group.sets.iter().flat_map(|set| set.machines.iter().map(move |it| (it, set)))
        {
            match Started::of(&observed.machine) {
                _ if !is_open(observed) => {}
                Some(started) => waiting.extend(planner.review(group, set, observed, started)),
                None if observed.is_surplus() => {}
                None => candidates.extend(planner.due(group, set, observed).map(|due| Candidate {
                    observed,
                    group,
                    due,
                })),
            }
        }
        planner.finish(group, waiting);
    }
    candidates.sort_by_key(|Candidate { observed, due, .. }| {
        (due.cause != Cause::Requested, observed.is_available(), observed.machine.created(), observed.name())
    });
    for candidate in &candidates {
        planner.start(candidate);
    }

    for observed in
        snapshot.ungrouped.iter().filter(|it| is_open(it) && it.machine.is_annotation_enabled(REPLACE))
    {
        let why = "only a replica of a MachineSet or a MachineDeployment can be replaced first";
        planner.hold(observed, &requested(), why);
    }
    let Planner { policies, plan, .. } = planner;
    for policy in policies {
        policy.report(snapshot.now, plan);
    }
}

impl<'a> Planner<'a> {
    fn due(&mut self, group: &ObservedGroup, set: &ObservedSet, observed: &ObservedMachine) -> Option<Due> {
        let machine = &*observed.machine;
        if machine.is_annotation_enabled(REPLACE) {
            return Some(requested());
        }
        if set.is_outdated && group.is_rolling {
            let needs_turn = machine.has_joined() && self.snapshot.policies.selecting(machine).is_some();
            return needs_turn
                .then(|| Due { cause: Cause::Rollout, why: "the Machine is not up to date".into() });
        }
        self.too_old(machine)
    }

    fn too_old(&mut self, machine: &Machine) -> Option<Due> {
        let selecting = self.policies.iter().filter(|policy| machine.has_joined() && policy.selects(machine));
        let ages =
            selecting.filter_map(|policy| Some((policy.age_left(machine, self.snapshot.now)?, policy)));
        let (left, policy) = ages.min_by_key(|(left, _)| *left)?;
        if left > Duration::ZERO {
            self.plan.wake_after(left);
            return None;
        }
        let why =
            format!("the Machine is older than the maxAge of DisruptionPolicy {}", policy.object.name_any());
        Some(Due { cause: Cause::MaxAge, why })
    }

    /// Calls off a replacement that is no longer wanted. Returns one that waits for a new Machine.
    fn review(
        &mut self,
        group: &'a ObservedGroup,
        set: &'a ObservedSet,
        observed: &'a ObservedMachine,
        started: Started,
    ) -> Option<(Waiting<'a>, Due)> {
        let machine = &*observed.machine;
        let due = match started.cause {
            _ if machine.is_annotation_enabled(REPLACE) => Some(requested()),
            Cause::MaxAge => self.too_old(machine).or_else(|| {
                let why = "the Machine was older than a maxAge".into();
                self.broken_policy(machine).map(|_| Due { cause: Cause::MaxAge, why })
            }),
            Cause::Rollout => self
                .due(group, set, observed)
                .filter(|due| due.cause == Cause::Rollout && self.keeps_turn(observed)),
            _ => None,
        };
        let waiting = Waiting { observed, creator: group.creator_for(set), newest: started.newest };
        // It is too late to call off a replacement that a rollout has finished, and `do-not-disrupt` must still hold.
        let is_rolled_over = started.cause.replaces_first() && waiting.is_rolled_over(group);
        let due = due.or_else(|| {
            is_rolled_over
                .then(|| Due { cause: Cause::MaxAge, why: "a rollout has replaced the Machine".into() })
        });
        match (due, &group.blocker) {
            (Some(due), Some(blocker)) => self.plan.progress(observed, &due, &format!("held: {blocker}")),
            (None, Some(_)) => self.plan.report_for(observed).replacing = Update::Keep,
            (None, None) => self.call_off(group, &waiting, started.cause),
            (Some(due), None) if due.cause != started.cause => {
                self.store(group, observed, &due, started.newest);
            }
            (Some(due), None) if due.cause == Cause::Rollout => {
                self.plan.progress(observed, &due, &first_step(group, due.cause));
            }
            (Some(due), None) => return Some((waiting, due)),
        }
        None
    }

    /// Whether a rollout may still delete this Machine. If not, another Machine gets the turn.
    fn keeps_turn(&mut self, observed: &ObservedMachine) -> bool {
        let machine = &*observed.machine;
        let is_held = (self.find_hold)(machine).is_some_and(|(hold, _)| hold == Hold::DoNotDisrupt);
        // A Machine that was not available got its turn without a place, and may have recovered.
        let is_over_limit = observed.is_available()
            && self.policies.iter().any(|it| it.selects(machine) && it.is_over_limit());
        let keeps_turn =
            observed.is_surplus() || !(is_held || is_over_limit || self.broken_policy(machine).is_some());
        if is_over_limit && !keeps_turn {
            self.policies.iter_mut().for_each(|policy| policy.remove_in_flight(machine));
        }
        keeps_turn
    }

    /// Deletes the Machines whose replacements are available. Those that do not work go first.
    fn finish(&mut self, group: &ObservedGroup, mut all: Vec<(Waiting<'_>, Due)>) {
        all.sort_by_key(|(Waiting { observed, .. }, _)| {
            (observed.is_available(), observed.machine.created(), observed.name())
        });
        let mut remaining: Vec<_> = all.iter().map(|(waiting, _)| waiting).collect();
        for (waiting, due) in &all {
            let observed = waiting.observed;
            // cluster-autoscaler sets that annotation on a Machine that it has drained already.
            let cause =
                if observed.machine.is_annotated(DELETE_FIRST) { Cause::Requested } else { due.cause };
            let broken_policy =
                || self.broken_policy(&observed.machine).filter(|_| cause != Cause::Requested);
            match self.other_hold(group, &observed.machine, cause).or_else(broken_policy) {
                // The Machine counts as a replica again, so that the scale-down is carried out.
                Some(_) if waiting.is_scaled_down(group) && self.snapshot.outage().is_none() => {
                    self.plan.add(group, Action::CallOff(observed.machine.clone()));
                }
                Some(hold) => self.plan.progress(observed, due, &format!("held: {hold}")),
                None if successor::has_arrived(group, &remaining, waiting) => {
                    remaining.retain(|other| other.observed.name() != observed.name());
                    self.plan.progress(observed, due, "its replacement is available");
                    self.plan.add(group, Action::Delete(observed.machine.clone(), due.cause));
                }
                None => self.plan.progress(observed, due, &first_step(group, due.cause)),
            }
        }
    }

    fn start(&mut self, Candidate { observed, group, due }: &Candidate<'_>) {
        let machine = &*observed.machine;
        // The group would take the Machine that stops counting for the one that it is about to delete.
        let is_shrinking = due.cause.replaces_first()
            && (group.is_resizing || group.machines().any(ObservedMachine::is_surplus));
        let other = self.other_hold(group, machine, due.cause);
        let other = other.or_else(|| is_shrinking.then(|| format!("{} is being scaled", group.name)));
        // To take a Machine that is not available out of a rollout costs no capacity. It may be a failed replacement,
        // whose place is not free until it is gone.
        let is_free = due.cause == Cause::Rollout && !observed.is_available();
        let is_planned = due.cause != Cause::Requested;
        let refusing = self.policies.iter().filter(|policy| policy.selects(machine)).find_map(|policy| {
            Some((policy.object.name_any(), policy.refusal(is_planned, is_planned && !is_free, !is_free)?))
        });
        let refusing = refusing.map(|(name, condition)| (name, condition.reason));
        let refusing =
            refusing.or_else(|| Some((self.snapshot.policies.undecodable.clone()?, "Undecodable".into())));

        // The Machine's own message leaves out the policy's reason, which changes with each replacement.
        let (hold, detail) = match (&other, refusing) {
            (Some(hold), _) => (hold.clone(), hold.clone()),
            (None, Some((name, reason))) => (
                format!("waiting for DisruptionPolicy {name}; see its status"),
                format!("DisruptionPolicy {name}: {reason}"),
            ),
            (None, None) if self.plan.waits_for_next_second(group, self.snapshot.now.into()) => {
                let report = self.plan.report_for(observed);
                if report.replacing == Update::Remove {
                    report.replacing = Update::Keep;
                }
                // It keeps its turn, which would otherwise go to a younger Machine of another group.
                return self.reserve(
                    group,
                    machine,
                    Started { cause: due.cause, newest: self.snapshot.now.into() },
                );
            }
            (None, None) => {
                // One time for all of a group's replacements, because they cannot be told apart.
                let earlier = group
                    .machines()
                    .filter(|it| !it.machine.is_deleting())
                    .filter_map(|it| Started::of(&it.machine));
                let newest =
                    earlier.map(|it| it.newest).chain(group.newest()).min().unwrap_or(machine.created());
                return self.store(group, observed, due, newest);
            }
        };
        self.hold(observed, due, &hold);
        for policy in self.policies.iter_mut().filter(|policy| policy.selects(machine)) {
            policy.add_waiting(machine, due.cause, &detail, other.is_none());
        }
    }

    fn store(&mut self, group: &ObservedGroup, observed: &ObservedMachine, due: &Due, newest: Time) {
        let started = Started { cause: due.cause, newest };
        self.reserve(group, &observed.machine, started);
        self.plan.progress(observed, due, &first_step(group, due.cause));
        self.plan.add(group, Action::Start(observed.machine.clone(), started));
    }

    fn reserve(&mut self, group: &ObservedGroup, machine: &Machine, started: Started) {
        for policy in self.policies.iter_mut().filter(|policy| policy.selects(machine)) {
            policy.add_in_flight(group, machine, started);
        }
    }

    /// Once the Machine counts as a replica again, the group has one too many. It takes a Machine that is deleting or has
    /// not joined. If there is none, it could choose any, so the replacement is deleted here.
    fn call_off(&mut self, group: &ObservedGroup, waiting: &Waiting<'_>, cause: Cause) {
        let is_discarded = |name: &str| {
            self.plan
                .actions
                .iter()
                .any(|(_, it)| matches!(it, Action::Discard(machine) if machine.name_any() == name))
        };
        let is_surplus_chosen = waiting
            .creator
            .machines
            .iter()
            .any(|it| it.is_kept && (it.machine.is_deleting() || !it.machine.has_joined()));
        let replacement = (waiting.candidates())
            .filter(|it| !is_discarded(it.name()) && (self.find_hold)(&it.machine).is_none())
            .max_by_key(|it| (!it.is_available(), it.machine.created()))
            .filter(|_| {
                cause.replaces_first() && !is_surplus_chosen && group.missing_in(waiting.creator) == 0
            });
        if let Some(replacement) = replacement {
            self.plan.add(group, Action::Discard(replacement.machine.clone()));
        }
        self.plan.add(group, Action::CallOff(waiting.observed.machine.clone()));
    }

    /// What holds a replacement, other than a policy.
    fn other_hold(&self, group: &ObservedGroup, machine: &Machine, cause: Cause) -> Option<String> {
        let always = group.blocker.clone().or_else(|| self.snapshot.outage().map(String::from));
        let paused = || group.is_rollout_paused.then(|| format!("{} has spec.paused set", group.name));
        let do_not_disrupt = || (self.find_hold)(machine).map(|(_, message)| message);
        match cause {
            Cause::MaxAge => {
                always.or_else(|| self.brake.around(machine)).or_else(paused).or_else(do_not_disrupt)
            }
            Cause::Rollout => always.or_else(do_not_disrupt),
            _ => always,
        }
    }

    fn broken_policy(&self, machine: &Machine) -> Option<String> {
        let broken = self.policies.iter().find(|policy| policy.holds_everything() && policy.selects(machine));
        let name = broken
            .map(|policy| policy.object.name_any())
            .or_else(|| self.snapshot.policies.undecodable.clone());
        name.map(|name| format!("DisruptionPolicy {name} is paused or malformed"))
    }

    /// A failure is the more urgent news, unless a person has asked for the replacement.
    fn hold(&mut self, observed: &ObservedMachine, due: &Due, by: &str) {
        if due.cause == Cause::Requested || self.plan.report_for(observed).replacing == Update::Remove {
            self.plan.hold(observed, due, by);
        }
    }
}

fn requested() -> Due {
    Due { cause: Cause::Requested, why: format!("the Machine has the annotation {REPLACE}") }
}

fn first_step(group: &ObservedGroup, cause: Cause) -> String {
    let name = &group.name;
    if cause == Cause::Rollout {
        format!("the rollout of {name} may delete it")
    } else {
        format!("it is deleted once a new Machine is available; see the condition MachinesReady of {name}")
    }
}
