//! Getting a Machine its instance, and recording what the actuator says of it.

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

use super::{Scope, absence, bootstrap, deletion};
use crate::{
    infrastructure::{
        builtin::{self, Builtin, InstanceIdentity},
        provider::{self, Owner, ProviderKind, ProviderObject},
    },
    node::ownership::set_reported_id,
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
};

/// An actuator announces no change in an instance that it did not find.
pub(super) const ASK_AGAIN: Duration = Duration::from_secs(5);
/// Whoever mends a permission in a cloud changes nothing that we watch.
pub(super) const RETRY_WHEN_BLOCKED: Duration = Duration::from_mins(1);

/// Returns the actuator's report once the instance has been seen running. Only that may lead to a Node.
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
    let condition = (&mut scope.result, types::INFRASTRUCTURE_READY);
    let Some((kind, object)) = context.providers.find(&namespace, &reference, &owner, condition)? else {
        return Ok(None);
    };

    deletion::orphan::require_machine_not_deleting(scope, &object).await?;
    let outcome = match context.builtins.get(&reference) {
        None => through_provider(scope, kind, &object).await.map(Step::Done),
        Some(builtin) => in_process(scope, builtin, &kind, object).await,
    };
    let verdict = match outcome {
        Ok(Step::Done(report)) => return record(scope, report).await,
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
    scope.result.set_condition(types::INFRASTRUCTURE_READY, verdict);
    Ok(None)
}

/// An outside provider waits for bootstrap data itself, so its object is handed over at once.
async fn through_provider(
    scope: &mut Scope<'_>,
    kind: Arc<ProviderKind>,
    object: &ProviderObject,
) -> Result<Report, ActuatorError> {
    let report =
        scope.context.providers.actuator(kind).create(&provider_instance(scope)?, &Launch::default()).await?;
    let own = judge(scope, &report);
    let verdict = match report.state {
        State::Pending => object.readiness(false, own.message),
        State::Running => object.readiness(true, ""),
        State::Stopped | State::Stopping | State::Gone | State::Absent => own,
    };
    scope.result.set_condition(types::INFRASTRUCTURE_READY, verdict);
    Ok(report)
}

pub(super) fn provider_instance(scope: &Scope<'_>) -> Result<Instance> {
    let token = scope.machine.uid().and_then(|uid| Token::parse(&uid));
    Ok(scope.instance(
        token.ok_or(Error::Failed("the Machine's UID is not a UUID".into()))?,
        provider::SCOPE.into(),
    ))
}

async fn in_process(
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
            let why = "it has lost the annotations that identify this Machine's instance, and a second will not be made";
            return Err(ActuatorError::Blocked(why.into()));
        }
        _ => InstanceIdentity { token: Token::random(), scope: actuator.scope().await? },
    };
    // Stored before the first create call, so that no crash can lose track of the instance.
    let owner = Owner::from(&*scope.machine);
    let claim = |object: &mut ProviderObject| {
        owner.set_on(object);
        identity.stamp(object);
    };
    scope.context.builtins.update_with_credentials(kind, &mut object, claim).await?;

    let instance = scope.builtin_instance(identity, &object);
    // Not `has_run`: a copy has just lost its original's provider ID.
    let report = if object.provider_id().is_some() || scope.status.is_provisioned() {
        actuator.observe(&instance).await?
    } else {
        actuator.create(&instance, &proceed!(launch(scope, builtin, &object).await?)).await?
    };
    let report = absence::check(scope, report).await?;
    let mut verdict = judge(scope, &report);
    match report.state {
        State::Gone => {
            if let Some(why) = deletion::follow_vanished_instance(scope, &report).await? {
                verdict = ConditionValue::no(
                    &verdict.reason,
                    format!("{}; its Node is left because {why}", verdict.message),
                );
            }
        }
        State::Absent => {
            scope.result.requeue_after(ASK_AGAIN);
            let message = format!("the instance of {reference} cannot be found just now: {}", report.detail);
            verdict = ConditionValue::unknown(reasons::INSTANCE_NOT_FOUND, message);
        }
        _ if object.is_deleting() => return deleted(),
        State::Pending | State::Running | State::Stopped | State::Stopping => {}
    }
    builtin::publish(kind, &mut object, &report, verdict.clone()).await?;
    scope.result.set_condition(types::INFRASTRUCTURE_READY, verdict);
    Ok(Step::Done(report))
}

async fn launch(scope: &mut Scope<'_>, builtin: &Builtin, object: &ProviderObject) -> Result<Step<Launch>> {
    let cluster = scope.cluster.as_ref().filter(|cluster| !cluster.is_deleting());
    if cluster.and_then(|cluster| cluster.status.as_ref()?.initialization.infrastructure_provisioned)
        != Some(true)
    {
        let message =
            format!("Cluster {} is not provisioned, or is being deleted", scope.machine.spec.cluster_name);
        return Ok(Step::wait(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE, message));
    }
    let connection = scope.connection();
    // A cloud's instance is tagged with the cluster's UID, which is worth the wait for a first answer.
    if let (true, Err(outage)) = (builtin.is_cloud(), &connection) {
        outage.cause_or_stale()?;
    }
    let connection = connection.ok();
    Ok(Step::Done(Launch {
        bootstrap_data: proceed!(bootstrap::read(scope).await?),
        spec: object.spec.to_value(),
        version: scope.machine.spec.version.clone(),
        cluster_uid: connection.as_ref().map(|connection| connection.identity().cluster_uid),
        cluster_access: connection.map(|connection| connection.config.clone()),
    }))
}

fn judge(scope: &Scope<'_>, report: &Report) -> ConditionValue {
    let about = |state: &str| {
        let separator = if report.detail.is_empty() { "" } else { ": " };
        format!("{} {state}{separator}{}", scope.machine.spec.infrastructure_ref, report.detail)
    };
    match report.state {
        State::Running => ConditionValue::yes(reasons::READY),
        State::Pending => ConditionValue::no(reasons::NOT_READY, about("is not running yet")),
        State::Stopped => ConditionValue::no(reasons::INSTANCE_STOPPED, about("has stopped")),
        State::Stopping => ConditionValue::no(reasons::DELETING, about("is going while its Machine is not")),
        State::Gone | State::Absent => {
            ConditionValue::no(reasons::INSTANCE_GONE, about("has no instance; delete the Machine"))
        }
    }
}

async fn record(scope: &mut Scope<'_>, report: Report) -> Result<Option<Report>> {
    if report.state == State::Running {
        scope.state.saw_instance_running = true;
        deletion::forget_end(scope);
    }
    // Once provisioned, always provisioned, even if a provider takes its flag back.
    let is_there = !matches!(report.state, State::Gone | State::Absent);
    if report.provider_id.is_none()
        || !(report.state == State::Running || is_there && scope.status.is_provisioned())
    {
        return Ok(None);
    }
    save_provider_id(scope, &report).await?;
    scope.status.initialization.infrastructure_provisioned = Some(true);
    scope.status.addresses.clone_from(&report.addresses);
    scope.status.failure_domain.clone_from(&report.failure_domain);
    Ok(Some(report))
}

/// What the actuator reports replaces whatever the Machine says. The same write notes which cluster it joins.
pub(super) async fn save_provider_id(scope: &mut Scope<'_>, report: &Report) -> Result<()> {
    let Some(id) = &report.provider_id else { return Ok(()) };
    let replaced = scope.machine.spec.provider_id.clone().filter(|earlier| earlier != id);
    let cluster_uid = scope.connection().ok().map(|connection| connection.identity().cluster_uid);
    let edit = |machine: &mut Machine| {
        set_reported_id(machine, id);
        machine.annotations_mut().extend(cluster_uid.map(|uid| (CLUSTER_UID.into(), uid)));
    };
    scope.context.machines.update(&mut scope.machine, edit).await?;
    if let Some(earlier) = replaced.filter(|_| scope.status.is_provisioned()) {
        let note = format!(
            "the actuator reports {id}, not {earlier}; a Node with the latter counts only if it was bound"
        );
        scope.context.events.warning(scope.machine.object_ref(&()), "ProviderIDReplaced", &note);
    }
    Ok(())
}
