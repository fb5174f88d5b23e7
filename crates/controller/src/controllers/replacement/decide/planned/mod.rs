//! Starts, finishes and calls off the replacement of Machines that still work.
//!
//! To start is to store [`Started`] on the Machine (`start.rs`). For a rollout, the MachineDeployment does the rest. For the
//! other causes, the Machine's group then creates a replacement, and the Machine is deleted once that is available
//! (`under_way.rs`).

mod maintenance;
mod start;
mod successor;
mod under_way;

use std::{collections::HashSet, time::Duration};

use kube::ResourceExt;
use machinist_api::{
    Machine, Time, keys,
    replacement::{Cause, REPLACE, Started},
};
use machinist_runtime::meta::MetaExt;
use start::Candidate;

use super::{Action, Due, FindHold, Plan, Update, brake::Brake, policy::Policy, why_ungrouped_stays};
use crate::controllers::replacement::snapshot::{ObservedGroup, ObservedMachine, ObservedSet, Snapshot};

struct Planner<'a> {
    snapshot: &'a Snapshot,
    brake: &'a Brake,
    find_hold: FindHold<'a>,
    policies: Vec<Policy>,
    plan: &'a mut Plan,
}

pub(super) fn decide(snapshot: &Snapshot, brake: &Brake, find_hold: FindHold<'_>, plan: &mut Plan) {
    let repaired: HashSet<_> =
        plan.actions.iter().filter_map(|(_, it)| Some(it.machine()?.name_any())).collect();
    let is_open = |it: &ObservedMachine| {
        !it.machine.is_deleting() && !it.machine.is_annotated(keys::PAUSED) && !repaired.contains(it.name())
    };
    let policies = snapshot.policies.decoded.iter().map(|policy| Policy::new(policy, snapshot)).collect();
    let mut planner = Planner { snapshot, brake, find_hold, policies, plan };

    let mut candidates = Vec::new();
    for group in &snapshot.groups {
        let mut under_way = Vec::new();
        for (observed, set) in group.machines_with_sets().filter(|(it, _)| is_open(it)) {
            if let Some(started) = Started::of(&observed.machine) {
                under_way.push((observed, set, started));
            } else if let Some(due) = planner.due(group, set, observed).filter(|_| !observed.is_surplus()) {
                candidates.push(Candidate { observed, group, due });
            }
        }
        planner.carry_on(group, under_way);
    }
    planner.start_all(candidates);

    for observed in snapshot.ungrouped.iter().filter(|it| is_open(it)) {
        if observed.machine.is_annotation_enabled(REPLACE) {
            let why = "only a replica of a MachineSet or a MachineDeployment can be replaced first";
            planner.hold(observed, &requested(), why);
        } else if let Some(due) = planner.maintenance(&observed.machine) {
            planner.hold(observed, &due, why_ungrouped_stays(&observed.machine));
        }
    }
    for policy in planner.policies {
        policy.report(snapshot.now, planner.plan);
    }
}

impl Planner<'_> {
    fn due(&mut self, group: &ObservedGroup, set: &ObservedSet, observed: &ObservedMachine) -> Option<Due> {
        let machine = &*observed.machine;
        if machine.is_annotation_enabled(REPLACE) {
            return Some(requested());
        }
        // A rollout would replace the Machine too, but it may be held or stuck.
        if let Some(due) = self.urgent_maintenance(machine).filter(|_| !observed.is_surplus()) {
            return Some(due);
        }
        if set.is_outdated && group.is_rolling {
            let needs_turn = machine.has_joined() && self.snapshot.policies.selecting(machine).is_some();
            return needs_turn
                .then(|| Due { cause: Cause::Rollout, why: "the Machine is not up to date".into() });
        }
        self.maintenance(machine).or_else(|| self.too_old(machine))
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

    fn selecting<'p>(&'p self, machine: &'p Machine) -> impl Iterator<Item = &'p Policy> {
        self.policies.iter().filter(|policy| policy.selects(machine))
    }

    /// Stores that the replacement has started, on the Machine and in its policies.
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

    /// What holds a replacement, other than a policy.
    fn other_hold(&self, group: &ObservedGroup, machine: &Machine, cause: Cause) -> Option<String> {
        let always = group.blocker.clone().or_else(|| self.snapshot.outage().map(String::from));
        let paused = || group.is_rollout_paused.then(|| format!("{} has spec.paused set", group.name));
        let do_not_disrupt = || (self.find_hold)(machine).map(|(_, message)| message);
        match cause {
            _ if self.is_urgent(machine, cause) => always.or_else(|| self.brake.around(machine)),
            Cause::MaxAge | Cause::Maintenance => {
                always.or_else(|| self.brake.around(machine)).or_else(paused).or_else(do_not_disrupt)
            }
            Cause::Rollout => always.or_else(do_not_disrupt),
            _ => always,
        }
    }

    fn broken_policy(&self, machine: &Machine) -> Option<String> {
        let broken = self.selecting(machine).find(|policy| policy.holds_everything());
        let name = broken
            .map(|policy| policy.object.name_any())
            .or_else(|| self.snapshot.policies.undecodable.clone());
        name.map(|name| format!("DisruptionPolicy {name} is paused or malformed"))
    }

    /// Keeps a `Replacing` condition that reports a failure, unless a person has asked for the replacement.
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
        format!(
            "it is deleted once a new Machine is available, and no other is starting or deleting; see the condition \
             MachinesReady of {name}"
        )
    }
}
