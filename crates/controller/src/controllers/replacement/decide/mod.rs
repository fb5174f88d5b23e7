//! Makes a plan from a snapshot, without I/O.
//!
//! `health.rs` finds the Machines that have failed. `interruption.rs` deletes the Machines that are being reclaimed, and
//! `repair.rs` decides which other failed Machines are deleted now. `planned/` then decides about those that still work.

mod backoff;
mod brake;
mod check;
mod clocks;
mod health;
mod interruption;
#[cfg(test)]
mod model;
mod planned;
mod policy;
mod provider_failure;
mod repair;
mod requests;
mod timeouts;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use brake::Brake;
pub(super) use clocks::{Clocks, Subject};
use kube::ResourceExt;
use machinist_api::{
    DisruptionPolicy, Machine, MachineHealthCheck, MachineSet, Time,
    condition::Truth,
    disruption_policy::DisruptionPolicyStatus,
    health_check::{MachineHealthCheckStatus, TemplateRef},
    replacement::{Cause, Started},
};
pub(super) use provider_failure::is_reported as provider_reports_failure;

use super::snapshot::{ObservedGroup, ObservedMachine, Snapshot};
use crate::{group::Hold, reconcile::result::ConditionValue};

/// See [`DoNotDisrupt::hold`](crate::group::do_not_disrupt::DoNotDisrupt::hold).
pub(super) type FindHold<'a> = &'a dyn Fn(&Machine) -> Option<(Hold, String)>;

#[derive(Default)]
pub(super) struct Plan {
    /// Each with the name of its group.
    pub actions: Vec<(String, Action)>,
    /// By the Machine's name. A Machine without an entry has none of these conditions.
    pub machines: HashMap<String, MachineReport>,
    pub checks: Vec<(Arc<MachineHealthCheck>, MachineHealthCheckStatus)>,
    pub policies: Vec<(Arc<DisruptionPolicy>, DisruptionPolicyStatus)>,
    /// The Cluster's condition `MassFailure`.
    pub mass_failure: Update,
    /// When the plan would change although nothing else has.
    pub deadline: Option<Duration>,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Set these annotations on the MachineSet. An empty value removes one.
    Record(Arc<MachineSet>, BTreeMap<&'static str, String>),
    Start(Arc<Machine>, Started),
    Delete(Arc<Machine>, Cause),
    /// Delete a replacement that is no longer wanted.
    Discard(Arc<Machine>),
    CallOff(Arc<Machine>),
}

/// What to do with a stored condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Update {
    #[default]
    Remove,
    Keep,
    Set(ConditionValue),
}

#[derive(Clone, Debug)]
pub(super) struct MachineReport {
    pub health_check_succeeded: Update,
    pub owner_remediated: Update,
    pub replacing: Update,
    pub deletion_cause: Update,
    pub request: Request,
}

/// What to do about the Machine's request to an external remediator.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Request {
    /// The template is for a request that another manager has left.
    Delete(Option<TemplateRef>),
    Keep,
    Create(TemplateRef),
}

impl MachineReport {
    pub(super) const NOTHING: Self = Self {
        health_check_succeeded: Update::Remove,
        owner_remediated: Update::Remove,
        replacing: Update::Remove,
        deletion_cause: Update::Remove,
        request: Request::Delete(None),
    };
}

impl Action {
    /// The Machine that the action changes.
    pub(super) fn machine(&self) -> Option<&Arc<Machine>> {
        match self {
            Self::Record(..) => None,
            Self::Start(machine, _)
            | Self::Delete(machine, _)
            | Self::Discard(machine)
            | Self::CallOff(machine) => Some(machine),
        }
    }
}

/// Why a Machine should be replaced.
#[derive(Clone)]
struct Due {
    cause: Cause,
    why: String,
}

/// Why a Machine without a group is not deleted for a notice.
fn why_ungrouped_stays(machine: &Machine) -> &'static str {
    if machine.is_control_plane() {
        "machinist does not delete a control-plane Machine; if etcd keeps its quorum without it, delete it yourself"
    } else {
        "the Machine has no group that could replace it; to drain its Node, delete it yourself"
    }
}

impl Plan {
    pub(super) fn of(snapshot: &Snapshot, clocks: &mut Clocks, find_hold: FindHold<'_>) -> Self {
        let (mut plan, brake) = (Self::default(), Brake::of(snapshot));
        plan.mass_failure = if snapshot.connected_since.is_ok() { brake.condition() } else { Update::Keep };
        let mut failures = health::assess(snapshot, &brake, clocks, &mut plan);
        interruption::decide(snapshot, &mut failures, &mut plan);
        for group in &snapshot.groups {
            repair::decide(group, &failures, snapshot.now.into(), &mut plan);
        }
        planned::decide(snapshot, &brake, find_hold, &mut plan);
        plan
    }

    /// The groups that have an action.
    pub(super) fn groups(&self) -> BTreeSet<String> {
        self.actions.iter().map(|(group, _)| group.clone()).collect()
    }

    /// The Machines whose action `do-not-disrupt` would prevent.
    pub(super) fn disrupted(&self) -> Vec<Arc<Machine>> {
        let disrupted = self.actions.iter().filter_map(|(_, action)| match action {
            Action::Start(
                machine,
                Started { cause: Cause::MaxAge | Cause::Maintenance | Cause::Rollout, .. },
            )
            | Action::Delete(machine, Cause::MaxAge | Cause::Maintenance)
            | Action::Discard(machine) => Some(machine.clone()),
            _ => None,
        });
        disrupted.collect()
    }

    fn add(&mut self, group: &ObservedGroup, action: Action) {
        self.actions.push((group.name.clone(), action));
    }

    /// Sets an annotation on a MachineSet. All of a plan's changes to one set are one write.
    fn record(
        &mut self,
        group: &ObservedGroup,
        set: &Arc<MachineSet>,
        key: &'static str,
        edit: impl FnOnce(&str) -> String,
    ) {
        let stored = set.annotations().get(key).map_or("", String::as_str);
        let earlier = self.actions.iter_mut().find_map(|(_, action)| match action {
            Action::Record(other, annotations) if Arc::ptr_eq(other, set) => Some(annotations),
            _ => None,
        });
        if let Some(annotations) = earlier {
            let value = annotations.entry(key).or_insert_with(|| stored.into());
            *value = edit(value);
        } else {
            let value = edit(stored);
            if value != stored {
                self.add(group, Action::Record(set.clone(), [(key, value)].into()));
            }
        }
    }

    fn wake_after(&mut self, delay: Duration) {
        self.deadline = Some(self.deadline.map_or(delay, |earlier| earlier.min(delay)));
    }

    fn report_for(&mut self, machine: &ObservedMachine) -> &mut MachineReport {
        self.machines.entry(machine.name().into()).or_insert(MachineReport::NOTHING)
    }

    /// Sets the condition `Replacing` to say that the replacement has not started.
    fn hold(&mut self, machine: &ObservedMachine, due: &Due, by: &str) {
        let message = format!("{}; not replaced yet: {by}", due.why);
        self.report_for(machine).replacing = Update::Set(ConditionValue::no(due.cause.name(), message));
    }

    /// Sets the condition `Replacing` to say that the replacement has started.
    fn progress(&mut self, machine: &ObservedMachine, due: &Due, step: &str) {
        let message = format!("{}; {step}", due.why);
        self.report_for(machine).replacing =
            Update::Set(ConditionValue::new(Truth::True, due.cause.name(), message));
    }

    /// Returns the action that deletes the Machine, and sets the condition `DeletionCause`, which is stored before that.
    fn deletion(&mut self, machine: &ObservedMachine, due: &Due) -> Action {
        // If a rollout has already replaced the Machine, `still_due` returns `MaxAge`, so that the same holds
        // apply. The real cause is then the rollout.
        let is_rolled_over = due.cause == Cause::MaxAge
            && Started::of(&machine.machine).is_some_and(|started| started.cause != Cause::MaxAge);
        let cause = if is_rolled_over { Cause::Rollout } else { due.cause };
        self.report_for(machine).deletion_cause =
            Update::Set(ConditionValue::new(Truth::True, cause.name(), &due.why));
        Action::Delete(machine.machine.clone(), due.cause)
    }

    /// Creation times are whole seconds. So a replacement can be told from the other Machines only if it is created in a
    /// later second. Returns whether to wait for that.
    fn waits_for_next_second(&mut self, group: &ObservedGroup, now: Time) -> bool {
        let must_wait = group.newest() == Some(now);
        if must_wait {
            self.wake_after(Duration::from_millis(250));
        }
        must_wait
    }
}
