//! Provisioning a Machine's instance, and recording what the actuator reports about the instance.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Error as ActuatorError, Instance, Launch, Report, State, Token};
use machinist_api::{
    Machine,
    condition::{reasons, types},
    machine::CLUSTER_UID,
};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};

use super::{Scope, deletion, launch, missing_instance};
use crate::{
    infrastructure::{
        RETRY_WHEN_NOT_FOUND,
        builtin::{self, Builtin, InstanceIdentity},
        provider::{self, Owner, ProviderKind, ProviderObject},
    },
    node::ownership::set_reported_id,
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
};

/// How soon to retry a blocked call. Fixing a permission in a cloud causes no watch event.
pub(super) const RETRY_WHEN_BLOCKED: Duration = Duration::from_mins(1);

/// Creates or observes the instance. Returns the actuator's report only if the instance exists and has been
/// seen running. A Node is bound only with such a report.
pub(super) async fn provision(scope: &mut Scope<'_>) -> Result<Option<Report>> {
    let (context, reference) = (scope.context, scope.machine.spec.infrastructure_ref.clone());
    if scope.cluster.is_none() {
        let message = format!("Cluster {} does not exist", scope.machine.spec.cluster_name);
        scope.result.set_condition(
            types::INFRASTRUCTURE_READY,
            ConditionValue::no(reasons::WAITING_FOR_CLUSTER, message),
        );
        return Ok(None);
    }
    let (namespace, owner) = (scope.namespace(), Owner::from(&*scope.machine));
    let on_failure = (&mut scope.result, types::INFRASTRUCTURE_READY);
    let Some((kind, object)) = context.providers.find(&namespace, &reference, &owner, on_failure)? else {
        return Ok(None);
    };

    deletion::orphan::require_machine_not_deleting(scope, &object).await?;
    let outcome = match context.builtins.get(&reference) {
        None => provision_outside(scope, kind, object).await.map(Step::Done),
        Some(builtin) => provision_builtin(scope, builtin, &kind, object).await,
    };
    let condition = match outcome {
        Ok(Step::Done(report)) => return record_report(scope, report).await,
        Ok(Step::Waiting(wait)) => ConditionValue::no(wait.reason, wait.message),
        Err(ActuatorError::Stale) => return Err(Error::Stale),
        Err(ActuatorError::Foreign(why)) => ConditionValue::no(reasons::OWNED_BY_ANOTHER, why),
        Err(ActuatorError::Blocked(why)) => {
            scope.result.requeue_after(RETRY_WHEN_BLOCKED);
            ConditionValue::no(reasons::ACTUATOR_FAILED, format!("{reference}: {why}"))
        }
        Err(ActuatorError::Transient(why)) => {
            scope.result.add_error(Error::Failed(why.clone()));
            ConditionValue::unknown(reasons::ACTUATOR_FAILED, format!("{reference}: {why}"))
        }
    };
    scope.result.set_condition(types::INFRASTRUCTURE_READY, condition);
    Ok(None)
}

/// An outside provider waits for the bootstrap data itself, so its object is adopted immediately.
async fn provision_outside(
    scope: &mut Scope<'_>,
    kind: Arc<ProviderKind>,
    mut object: Arc<ProviderObject>,
) -> Result<Report, ActuatorError> {
    kind.objects.update(&mut object, |object| scope.adopt(object)).await?;
    let report =
        scope.context.providers.actuator(kind).create(&provider_instance(scope)?, &Launch::default()).await?;
    let from_report = condition_for(scope, &report);
    let condition = match report.state {
        State::Pending => object.readiness(false, from_report.message),
        State::Running => object.readiness(true, ""),
        State::Stopped | State::Stopping | State::Gone | State::Absent => from_report,
    };
    scope.result.set_condition(types::INFRASTRUCTURE_READY, condition);
    Ok(report)
}

/// Identifies an outside provider's instance. The Machine's UID serves as the token.
pub(super) fn provider_instance(scope: &Scope<'_>) -> Result<Instance> {
    let token = scope.machine.uid().and_then(|uid| Token::parse(&uid));
    Ok(scope.instance(
        token.ok_or(Error::Failed("the Machine's UID is not a UUID".into()))?,
        provider::SCOPE.into(),
    ))
}

async fn provision_builtin(
    scope: &mut Scope<'_>,
    builtin: &Builtin,
    kind: &ProviderKind,
    mut object: Arc<ProviderObject>,
) -> Result<Step<Report>, ActuatorError> {
    let reference = scope.machine.spec.infrastructure_ref.clone();
    let deleted = || {
        let message =
            format!("{reference} has been deleted, but only deleting the Machine removes the instance");
        Ok(Step::wait(reasons::DELETING, message))
    };
    let actuator = proceed!(
        scope
            .context
            .builtins
            .actuator(builtin, &scope.machine.cluster_name(), &object.spec.to_value())
            .await?
    );
    let has_run = object.provider_id().is_some() || scope.status.is_provisioned();
    let identity = match InstanceIdentity::of(&object)? {
        Some(identity) if has_run || !object.is_deleting() => identity,
        _ if object.is_deleting() => return deleted(),
        _ if scope.status.is_provisioned() => {
            let why = "the annotations that identify this Machine's instance are missing; a second instance \
                       will not be created";
            return Err(ActuatorError::Blocked(why.into()));
        }
        _ => InstanceIdentity { token: Token::random(), scope: actuator.scope().await? },
    };
    // The identity is stored before the first create call, so that a crash cannot lose track of the instance.
    let edit = |object: &mut ProviderObject| {
        scope.adopt(object);
        identity.set_on(object);
    };
    scope.context.builtins.update_with_credentials(kind, &mut object, edit).await?;

    let instance = scope.builtin_instance(identity, &object);
    // `has_run` may be out of date here. If the object is a copy of another object, the update above has just
    // removed the provider ID that was copied with it.
    let report = if object.provider_id().is_some() || scope.status.is_provisioned() {
        actuator.observe(&instance).await?
    } else {
        proceed!(launch::create(scope, (builtin, &*actuator), (kind, &mut object), instance).await?)
    };
    let report = missing_instance::check_heartbeat(scope, report).await?;
    let mut condition = condition_for(scope, &report);
    match report.state {
        State::Gone => {
            if let Some(why) = deletion::handle_external_removal(scope, &report).await? {
                condition = ConditionValue::no(
                    &condition.reason,
                    format!("{}; its Node was not deleted, because {why}", condition.message),
                );
            }
        }
        State::Absent => {
            scope.result.requeue_after(RETRY_WHEN_NOT_FOUND);
            let message =
                format!("the instance of {reference} cannot be found at the moment: {}", report.detail);
            condition = ConditionValue::unknown(reasons::INSTANCE_NOT_FOUND, message);
        }
        _ if object.is_deleting() => return deleted(),
        State::Pending | State::Running | State::Stopped | State::Stopping => {}
    }
    builtin::publish(kind, &mut object, &report, condition.clone()).await?;
    scope.result.set_condition(types::INFRASTRUCTURE_READY, condition);
    Ok(Step::Done(report))
}

fn condition_for(scope: &Scope<'_>, report: &Report) -> ConditionValue {
    let describe = |state: &str| {
        let separator = if report.detail.is_empty() { "" } else { ": " };
        format!("{} {state}{separator}{}", scope.machine.spec.infrastructure_ref, report.detail)
    };
    match report.state {
        State::Running => ConditionValue::yes(reasons::READY),
        State::Pending => ConditionValue::no(reasons::NOT_READY, describe("is not running yet")),
        State::Stopped => ConditionValue::no(reasons::INSTANCE_STOPPED, describe("has stopped")),
        State::Stopping => {
            ConditionValue::no(reasons::DELETING, describe("is being removed, but its Machine is not"))
        }
        State::Gone | State::Absent => {
            ConditionValue::no(reasons::INSTANCE_GONE, describe("has no instance; delete the Machine"))
        }
    }
}

/// Copies the report into the Machine. Returns the report if the instance is provisioned.
async fn record_report(scope: &mut Scope<'_>, report: Report) -> Result<Option<Report>> {
    if report.state == State::Running {
        scope.state.saw_instance_running = true;
        deletion::clear_removal_state(scope);
    }
    // A Machine stays provisioned, even if the provider later resets its own flag.
    let exists = !matches!(report.state, State::Gone | State::Absent);
    if report.provider_id.is_none()
        || !(report.state == State::Running || exists && scope.status.is_provisioned())
    {
        return Ok(None);
    }
    save_provider_id(scope, &report).await?;
    scope.status.initialization.infrastructure_provisioned = Some(true);
    scope.status.addresses.clone_from(&report.addresses);
    scope.status.failure_domain.clone_from(&report.failure_domain);
    Ok(Some(report))
}

/// Stores the provider ID that the actuator reports, in place of any ID that the Machine had. The same write
/// stores the UID of the workload cluster.
pub(super) async fn save_provider_id(scope: &mut Scope<'_>, report: &Report) -> Result<()> {
    let Some(id) = &report.provider_id else { return Ok(()) };
    let replaced = scope.machine.spec.provider_id.clone().filter(|earlier| earlier != id);
    let cluster_uid = scope.connection().ok().map(|connection| connection.cluster_uid());
    let edit = |machine: &mut Machine| {
        set_reported_id(machine, id);
        machine.annotations_mut().extend(cluster_uid.map(|uid| (CLUSTER_UID.into(), uid)));
    };
    scope.context.machines.update(&mut scope.machine, edit).await?;
    if let Some(earlier) = replaced.filter(|_| scope.status.is_provisioned()) {
        let note = format!(
            "the actuator reports provider ID {id}, not {earlier}; a Node with the old ID is ignored, unless \
             it was already linked to this Machine"
        );
        scope.context.events.warning(scope.machine.object_ref(&()), "ProviderIDReplaced", &note);
    }
    Ok(())
}
