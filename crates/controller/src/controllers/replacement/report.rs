//! Writes a plan's conditions and statuses, and publishes an Event for each change that a person should know of.

use std::{collections::HashSet, sync::Arc};

use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, DisruptionPolicy, Machine, MachineHealthCheck, Name, Time,
    condition::{Conditions, Truth, reasons, types},
    health_check::{MachineHealthCheckStatus, REQUEST},
    keys,
    replacement::{Cause, Started},
};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::{
    decide::{Action, MachineReport, Plan, Request, Update},
    external, observe,
    snapshot::{ObservedMachine, Snapshot},
};
use crate::{
    context::Context,
    reconcile::{batch, result::ConditionValue, status::write_status},
};

const FAILED: &str = "the last attempt failed: ";

/// Writes everything but the policies' statuses, and the conditions of the Machines that have an action.
pub(super) async fn all(context: &Context, snapshot: &Snapshot, plan: &Plan) -> Result<()> {
    let acted_on: HashSet<_> =
        plan.actions.iter().filter_map(|(_, action)| action.machine()).map(|it| it.name_any()).collect();
    let needs_write = |observed: &&ObservedMachine| {
        let machine = &observed.machine;
        !machine.is_deleting()
            && !machine.is_annotated(keys::PAUSED)
            && !acted_on.contains(observed.name())
            && (involves_request(plan, machine)
                || changed_conditions(report_for(plan, machine), machine, None, snapshot.now.into())
                    .is_some())
    };
    let machines = snapshot.machines().map(|(observed, _)| observed).filter(needs_write);
    batch::first_error([
        cluster(context, snapshot.cluster.clone(), &plan.mass_failure).await,
        batch::try_each(machines.collect(), |it| machine(context, plan, it)).await,
        batch::try_each(plan.checks.iter().collect(), |(it, status)| check(context, it.clone(), status))
            .await,
    ])
}

pub(super) async fn policies(context: &Context, plan: &Plan) -> Result<()> {
    let write = async |(policy, status): &(Arc<DisruptionPolicy>, _)| {
        let edit = |policy: &mut DisruptionPolicy| policy.status = Some(Clone::clone(status));
        write_status(
            &context.policies,
            &context.events,
            &mut policy.clone(),
            |it| Some(&it.status.as_ref()?.conditions),
            edit,
        )
        .await
    };
    let mut outcomes = Vec::new();
    for policy in &plan.policies {
        outcomes.push(write(policy).await);
    }
    batch::first_error(outcomes)
}

/// Reports an action that the API server has refused, on the object that it was for.
pub(super) async fn failure(context: &Context, plan: &Plan, action: &Action, why: &str) -> Result<()> {
    let (machine, cause) = match action {
        Action::Start(machine, Started { cause, .. }) | Action::Delete(machine, cause) => (machine, cause),
        Action::Discard(machine) | Action::CallOff(machine) => {
            context.events.warning(machine.object_ref(&()), "ReplacementFailed", why);
            return Ok(());
        }
        Action::Record(set, _) => {
            context.events.warning(set.object_ref(&()), "ReplacementFailed", why);
            return Ok(());
        }
    };
    let Some(mut machine) = context.machines.get_valid(&Name::of(&**machine)) else { return Ok(()) };
    let replacing = Update::Set(ConditionValue::no(cause.name(), format!("{FAILED}{why}")));
    let report = MachineReport { replacing, ..report_for(plan, &machine).clone() };
    write_conditions(context, &report, &mut machine, None).await
}

pub(super) fn shows_failure(machine: &Machine) -> bool {
    machine.condition(types::REPLACING).is_some_and(|it| it.message.starts_with(FAILED))
}

async fn cluster(context: &Context, mut cluster: Arc<Cluster>, update: &Update) -> Result<()> {
    let mut status = cluster.status.clone().unwrap_or_default();
    if !update.is_needed(&status.conditions, types::MASS_FAILURE) {
        return Ok(());
    }
    update.apply(&mut status.conditions, types::MASS_FAILURE, cluster.metadata.generation, Time::now());
    let edit = |cluster: &mut Cluster| cluster.status = Some(status);
    write_status(
        &context.clusters,
        &context.events,
        &mut cluster,
        |it| Some(&it.status.as_ref()?.conditions),
        edit,
    )
    .await
}

async fn check(
    context: &Context,
    mut check: Arc<MachineHealthCheck>,
    status: &MachineHealthCheckStatus,
) -> Result<()> {
    fn restriction(status: &MachineHealthCheckStatus) -> Option<&str> {
        let condition = status.conditions.get(types::REMEDIATION_ALLOWED)?;
        (condition.reason == reasons::TOO_MANY_UNHEALTHY).then_some(&*condition.message)
    }
    // Upstream's CRD refuses an empty status.
    if check.status.clone().unwrap_or_default() == *status {
        return Ok(());
    }
    let was_restricted = check.status.as_ref().and_then(restriction).is_some();
    let edit = |check: &mut MachineHealthCheck| check.status = Some(status.clone());
    write_status(
        &context.health_checks,
        &context.events,
        &mut check,
        |it| Some(&it.status.as_ref()?.conditions),
        edit,
    )
    .await?;
    if let Some(message) = restriction(status).filter(|_| !was_restricted) {
        context.events.warning(check.object_ref(&()), "RemediationRestricted", message);
    }
    Ok(())
}

async fn machine(context: &Context, plan: &Plan, observed: &ObservedMachine) -> Result<()> {
    let (mut machine, report) = (observed.machine.clone(), report_for(plan, &observed.machine));
    // A control plane provider deletes a Machine as soon as it has this condition.
    if matches!(report.owner_remediated, Update::Set(_))
        && machine.condition(types::OWNER_REMEDIATED).is_none()
    {
        observe::confirm_node(context, observed).await?;
    }
    let (external, outcome) = external::sync(context, observed, &mut machine, &report.request).await;
    batch::first_error([conditions(context, plan, &mut machine, Some(&external)).await, outcome])
}

/// Writes the Machine's conditions. `external` is for `ExternallyRemediated`.
pub(super) async fn conditions(
    context: &Context,
    plan: &Plan,
    machine: &mut Arc<Machine>,
    external: Option<&Update>,
) -> Result<()> {
    write_conditions(context, report_for(plan, machine), machine, external).await
}

async fn write_conditions(
    context: &Context,
    report: &MachineReport,
    machine: &mut Arc<Machine>,
    external: Option<&Update>,
) -> Result<()> {
    let Some(conditions) = changed_conditions(report, machine, external, Time::now()) else { return Ok(()) };
    let before = machine.clone();
    let edit = |machine: &mut Machine| {
        let status = machine.status.get_or_insert_default();
        status.conditions = conditions;
        status.update_deprecated();
    };
    write_status(
        &context.machines,
        &context.events,
        machine,
        |it| Some(&it.status.as_ref()?.conditions),
        edit,
    )
    .await?;

    let (events, object) = (&context.events, || machine.object_ref(&()));
    if let Some(failed) = machine.failed_health_check().filter(|_| before.failed_health_check().is_none()) {
        events.warning(object(), "MachineMarkedUnhealthy", &failed.message);
    }
    let earlier = before.condition(types::REPLACING);
    if let Some(now) =
        machine.condition(types::REPLACING).filter(|now| earlier.is_none_or(|it| it.message != now.message))
    {
        let needs_person = Cause::named(&now.reason)
            .is_some_and(|it| it.is_repair() || matches!(it, Cause::Requested | Cause::Interruption));
        match now.status {
            Truth::True => events.normal(object(), "Replacing", &now.message),
            _ if needs_person => events.warning(object(), "ReplacementHeld", &now.message),
            _ => events.normal(object(), "ReplacementHeld", &now.message),
        }
    }
    Ok(())
}

pub(super) fn report_for<'a>(plan: &'a Plan, machine: &Machine) -> &'a MachineReport {
    machine.metadata.name.as_ref().and_then(|name| plan.machines.get(name)).unwrap_or(&MachineReport::NOTHING)
}

fn involves_request(plan: &Plan, machine: &Machine) -> bool {
    match report_for(plan, machine).request {
        Request::Delete(_) => {
            machine.is_annotated(REQUEST) || machine.condition(types::EXTERNALLY_REMEDIATED).is_some()
        }
        Request::Keep => false,
        Request::Create(_) => true,
    }
}

/// Returns `None` if the stored conditions are right, or if the Machine controller has not written a status yet.
pub(super) fn changed_conditions(
    report: &MachineReport,
    machine: &Machine,
    external: Option<&Update>,
    now: Time,
) -> Option<Conditions> {
    let stored = &machine.status.as_ref()?.conditions;
    let updates = [
        (types::HEALTH_CHECK_SUCCEEDED, &report.health_check_succeeded),
        (types::OWNER_REMEDIATED, &report.owner_remediated),
        (types::EXTERNALLY_REMEDIATED, external.unwrap_or(&Update::Keep)),
        (types::REPLACING, &report.replacing),
        (types::DELETION_CAUSE, &report.deletion_cause),
    ];
    let mut needed = updates.into_iter().filter(|(type_, update)| update.is_needed(stored, type_)).peekable();
    let mut conditions = needed.peek().map(|_| stored.clone())?;
    needed.for_each(|(type_, update)| update.apply(&mut conditions, type_, machine.metadata.generation, now));
    Some(conditions)
}

impl Update {
    fn is_needed(&self, stored: &Conditions, type_: &str) -> bool {
        match (self, stored.get(type_)) {
            (Self::Keep, _) | (Self::Remove, None) => false,
            (Self::Set(new), Some(it)) => {
                (new.status, &new.reason, &new.message) != (it.status, &it.reason, &it.message)
            }
            (Self::Set(_), None) | (Self::Remove, Some(_)) => true,
        }
    }

    fn apply(&self, conditions: &mut Conditions, type_: &str, generation: Option<i64>, now: Time) {
        match self {
            Self::Remove => conditions.remove(type_),
            Self::Keep => {}
            Self::Set(value) => conditions.set(value.clone().into_condition(type_, generation, now)),
        }
    }
}
