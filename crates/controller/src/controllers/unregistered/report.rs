//! Reports which Machines are overdue, why they are not removed, and what the user can do.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::SignedDuration};
use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
    keys::group::MIN_SIZE,
    machine::{DELETE_FIRST, SKIP_REMEDIATION},
    unregistered::{POLICY, REMOVALS},
};
use machinist_runtime::{error::Result, text::join_first_few};

use super::{
    Scope,
    act::{MachineActions, machines_with},
    plan::{KeepReason, MachineAction},
    snapshot::GroupSnapshot,
};
use crate::{
    context::Context,
    group::{Group, status},
    reconcile::result::ConditionValue,
    v1beta1,
};

/// How often a Warning Event is repeated. The API server deletes an Event after an hour.
const REPEAT: Duration = Duration::from_mins(30);

/// The content of the `UnregisteredMachines` condition, and of the Warning Event.
pub(super) struct OverdueReport {
    pub reason: &'static str,
    pub summary: String,
    /// What each Machine is waiting for. This changes often, so a change does not cause a new Event.
    pub details: String,
}

/// Records a Warning Event when the summary of a report changes, and repeats the Event while the report
/// lasts.
#[derive(Default)]
pub(super) struct EventDeduplicator(Option<(String, Instant)>);

impl OverdueReport {
    /// Returns `None` if there is nothing to report. `kind` is the kind of the group.
    pub(super) fn of(
        snapshot: &GroupSnapshot,
        actions: &MachineActions,
        kind: &str,
        is_dry_run: bool,
    ) -> Option<Self> {
        let overdue = machines_with(actions, |action| {
            matches!(action, MachineAction::Keep(_) | MachineAction::Trim | MachineAction::Replace)
        });
        let details = status::lines(overdue.iter(), cause);
        let headline = format!("no Node within {}", format_duration(snapshot.settings.timeout));
        if let Some(blocker) = &snapshot.blocker {
            let summary = match names(&overdue) {
                none if none.is_empty() => format!("no Machine is removed: {}", blocker.message),
                names => format!("{headline}: {names}. None is removed: {}", blocker.message),
            };
            return Some(Self { reason: blocker.reason, summary, details });
        }

        let mut kept = BTreeMap::<_, Vec<_>>::new();
        for (machine, action) in actions {
            match action {
                MachineAction::Keep(keep_reason) => {
                    kept.entry(*keep_reason).or_default().push(machine.clone());
                }
                MachineAction::Trim
                | MachineAction::Replace
                | MachineAction::Wait(_)
                | MachineAction::LowerReplicas
                    if !is_dry_run =>
                {
                    kept.entry(KeepReason::Queued).or_default().push(machine.clone());
                }
                _ => {}
            }
        }
        let sentences = kept.iter().map(|(keep_reason, machines)| {
            let (reason, why) = explain(*keep_reason, snapshot, kind);
            (reason, format!("{headline}: {}. {why}", names(machines)))
        });
        let (reasons, sentences): (Vec<_>, Vec<_>) = sentences.unzip();
        Some(Self { reason: reasons.first()?, summary: sentences.join("\n"), details })
    }

    pub(super) fn message(&self) -> String {
        format!("{}\n{}", self.summary, self.details).trim_end().into()
    }
}

fn explain(keep_reason: KeepReason, snapshot: &GroupSnapshot, kind: &str) -> (&'static str, String) {
    let (group_facts, instead) = (snapshot.group_facts, format!("set the annotation {POLICY} to Replace"));
    match keep_reason {
        KeepReason::BackOff => back_off(snapshot),
        KeepReason::Rollout => (
            reasons::ROLLING_OUT,
            format!("Replicas are not lowered during a rollout. Fix the template, or {instead}"),
        ),
        KeepReason::MinimumSize => {
            let why = match group_facts.minimum {
                None => format!(
                    "The {kind} has no minimum size, so replicas are not lowered. Add the annotation \
                     {MIN_SIZE}"
                ),
                Some(minimum) => format!(
                    "Replicas are not lowered below the minimum size of {minimum}, or below the number of \
                     Nodes. Lower the minimum"
                ),
            };
            (reasons::AT_MINIMUM_SIZE, format!("{why}, or {instead} or Force"))
        }
        KeepReason::ScaleDown => {
            (reasons::SCALING_DOWN, format!("The {kind} is scaling down, which may delete these Machines"))
        }
        KeepReason::Policy => (
            reasons::IGNORED,
            format!("The policy is Ignore. Delete these Machines, or set the annotation {POLICY}"),
        ),
        KeepReason::DeleteAnnotation => (
            reasons::EXEMPT,
            format!(
                "They have the annotation {DELETE_FIRST}, so they are only reported. Lower replicas to \
                 delete them, or remove the annotation"
            ),
        ),
        KeepReason::Exempt => (
            reasons::EXEMPT,
            format!(
                "Control-plane Machines, and Machines with the annotation {SKIP_REMEDIATION}, are only \
                 reported"
            ),
        ),
        KeepReason::Queued => (reasons::REMOVAL_UNDER_WAY, "These Machines are being removed".into()),
    }
}

fn back_off(snapshot: &GroupSnapshot) -> (&'static str, String) {
    let Some(backoff) = snapshot.backoff else { return (reasons::BACKING_OFF, String::new()) };
    let delay = format_duration(backoff.extra_time(snapshot.settings.timeout));
    let wait = format!(
        "These Machines were created after round {} of removals, at {}, so they get {delay} more to join",
        backoff.common.count, backoff.common.at
    );
    let (replicas, remedy) =
        (snapshot.group_facts.replicas, format!("Fix the template, or remove the annotation {REMOVALS}"));
    let Some(lowered_to) = backoff.lowered_to.filter(|lowered_to| *lowered_to < replicas) else {
        return (reasons::BACKING_OFF, format!("{wait}. {remedy}"));
    };
    let restored = format!(
        "Replicas were lowered to {lowered_to}, and something has raised them to {replicas}. This is normal \
         for an autoscaler. If a GitOps tool or the Cluster's spec.topology sets replicas, remove that field \
         there"
    );
    (reasons::REPLICAS_RESTORED, format!("{wait}. {restored}. {remedy}"))
}

/// What a Machine without a Node is waiting for, according to its conditions.
pub(super) fn cause(machine: &Machine) -> String {
    let steps = [types::BOOTSTRAP_CONFIG_READY, types::INFRASTRUCTURE_READY, types::NODE_HEALTHY];
    let unmet =
        steps.into_iter().filter_map(|type_| machine.condition(type_)).find(|it| it.status != Truth::True);
    unmet.map_or_else(
        || "no Node has registered".into(),
        |it| format!("{}: {}", it.type_, if it.message.is_empty() { &it.reason } else { &it.message }),
    )
}

impl EventDeduplicator {
    pub(super) fn warn(
        &mut self,
        context: &Context,
        object: &impl Resource<DynamicType = ()>,
        report: Option<&OverdueReport>,
    ) {
        // Removals record their own Events.
        let Some(report) = report.filter(|it| it.reason != reasons::REMOVAL_UNDER_WAY) else {
            self.0 = None;
            return;
        };
        if self
            .0
            .as_ref()
            .is_none_or(|(last_summary, at)| *last_summary != report.summary || at.elapsed() > REPEAT)
        {
            self.0 = Some((report.summary.clone(), Instant::now()));
            context.events.warning(subject(context, object), report.reason, &report.message());
        }
    }
}

/// Records the Event and updates the condition. The condition exists only while there is something to report,
/// so a healthy group causes no writes.
pub(super) async fn publish<G: Group>(
    scope: &mut Scope<'_, G>,
    report: Option<&OverdueReport>,
) -> Result<()> {
    let (context, generation) = (scope.context, scope.group.meta().generation);
    scope.state.events.warn(context, &*scope.group, report);
    let is_shown =
        scope.group.status().is_some_and(|it| it.conditions.get(types::UNREGISTERED_MACHINES).is_some());
    // Conditions have a different schema in v1beta1.
    if context.settings.dry_run || context.is_v1beta1 || report.is_none() && !is_shown {
        return Ok(());
    }
    let edit = |group: &mut G| match report {
        Some(report) => {
            let condition = ConditionValue::new(Truth::True, report.reason, report.message());
            group.status_mut().conditions.set(condition.into_condition(
                types::UNREGISTERED_MACHINES,
                generation,
                Time::now(),
            ));
        }
        None => group.status_mut().conditions.remove(types::UNREGISTERED_MACHINES),
    };
    G::cache(context).update_status(&mut scope.group, edit).await
}

pub(super) fn removed(scope: &Scope<'_, impl Group>, snapshot: &GroupSnapshot, deleted: &MachineActions) {
    let (timeout, policy) = (format_duration(snapshot.settings.timeout), snapshot.settings.policy);
    for (action, purpose) in
        [(MachineAction::Trim, "to lower replicas"), (MachineAction::Replace, "to replace them")]
    {
        let machines = machines_with(deleted, |it| it == action);
        if !machines.is_empty() {
            let note = format!(
                "no Node within {timeout}: {}. Deleted {purpose}, under the policy {policy}\n{}",
                names(&machines),
                status::lines(machines.iter(), cause)
            );
            scope.context.events.warning(subject(scope.context, &*scope.group), "UnregisteredDeleted", &note);
        }
    }
}

pub(super) fn lowered(scope: &Scope<'_, impl Group>, before: usize, after: usize, trimmed: &[Arc<Machine>]) {
    let note = format!(
        "lowered replicas from {before} to {after}, for Machines that never joined: {}",
        names(trimmed)
    );
    scope.context.events.normal(subject(scope.context, &*scope.group), "ReplicasLowered", &note);
}

pub(super) fn names(machines: &[Arc<Machine>]) -> String {
    join_first_few(machines.iter().map(|machine| machine.name_any()), ", ")
}

pub(super) fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

fn subject(context: &Context, object: &impl Resource<DynamicType = ()>) -> ObjectReference {
    let mut subject = object.object_ref(&());
    if context.is_v1beta1 {
        subject.api_version = Some(v1beta1::API_VERSION.into());
    }
    subject
}
