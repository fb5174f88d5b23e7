//! Removing the instance through its actuator, and deciding whether the instance is really gone.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_actuator::{Actuator, Error as ActuatorError, Instance, Removal, Report, State};
use machinist_api::{
    Name,
    condition::{reasons, types},
    keys::instance,
    unregistered,
};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};

use super::{
    Scope, external_removal, history, node,
    removal_state::{self, RemovalState},
};
use crate::{
    controllers::machine::{
        instance::{RETRY_WHEN_BLOCKED, provider_instance, save_provider_id},
        missing_instance,
    },
    deletion_step::{DeletionStep, is_forced},
    infrastructure::{
        RETRY_WHEN_NOT_FOUND,
        builtin::{self, InstanceIdentity},
        provider::{Owner, ProviderKind, ProviderObject, Unavailable},
    },
    node::deletion::{InstanceEnd, PendingDeletion},
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
    safeguard,
};

const WAITING: &str = reasons::WAITING_FOR_INFRASTRUCTURE_DELETION;

/// What this reconcile found out about the instance, before changing anything.
pub(super) struct Observation {
    /// `None` if nothing identifies an instance of this Machine, for example because the infrastructure
    /// object is missing.
    target: Option<Target>,
    /// Set if the infrastructure object or its instance belongs to someone else. Holds the explanation.
    other_owner: Option<String>,
    pub report: Report,
    /// Whether the instance was seen running in this reconcile or the one before.
    pub instance_end: InstanceEnd,
    /// What identifies the instance's Node.
    pub node: PendingDeletion,
}

/// An instance, and the actuator to call for it.
struct Target {
    actuator: Arc<dyn Actuator>,
    instance: Instance,
    /// The infrastructure object that identifies a built-in instance. `None` for an outside provider.
    builtin_object: Option<(Arc<ProviderKind>, Arc<ProviderObject>)>,
}

/// How the removal of the instance ended.
pub(super) enum InstanceResult {
    /// The actuator confirms that the instance is gone.
    Gone,
    /// No instance can be found, but its removal is not confirmed. The instance may still run.
    Unconfirmed,
    /// The infrastructure object or its instance belongs to someone else. Holds the explanation.
    NotOurs(String),
}

impl Observation {
    /// Whether continuing the deletion could destroy a running instance.
    pub(super) fn may_destroy_instance(&self) -> bool {
        self.target.is_some() && may_run(self.target.as_ref(), &self.report)
    }

    fn is_builtin(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.builtin_object.is_some())
    }
}

/// Whether the instance may be running. A cloud's API is eventually consistent, so a built-in instance that
/// is not found may still exist. An outside provider's object that is not found really does not exist.
fn may_run(target: Option<&Target>, report: &Report) -> bool {
    match report.state {
        State::Pending | State::Running | State::Stopped | State::Stopping => true,
        State::Absent => target.is_some_and(|target| target.builtin_object.is_some()),
        State::Gone => false,
    }
}

/// Asks the actuator about the instance, and records what is needed later to delete the Node.
pub(super) async fn observe(scope: &mut Scope<'_>) -> Result<Step<Observation>> {
    let not_found = || Report::new(State::Absent, "");
    let query = async {
        let Some(target) = proceed!(find_target(scope).await?) else {
            return Ok(Step::Done((None, not_found())));
        };
        let report =
            missing_instance::check_heartbeat(scope, target.actuator.observe(&target.instance).await?)
                .await?;
        Ok(Step::Done((Some(target), report)))
    };
    let ((target, report), other_owner) = match query.await {
        Ok(step) => (proceed!(step), None),
        Err(ActuatorError::Foreign(why)) => ((None, not_found()), Some(why)),
        Err(error) => return wait_or_fail(scope, error),
    };
    tracing::debug!(state = ?report.state, other_owner, "observed the instance");

    // The Node is found by its provider ID, so store the ID before the infrastructure object is gone.
    save_provider_id(scope, &report).await?;
    if !removal_state::removal_was_requested(scope) && report_covers_provider_id(scope, &report) {
        match report.state {
            State::Stopping if !removal_state::instance_is_gone(scope) => {
                removal_state::set(scope, RemovalState::RemovingExternally);
            }
            State::Gone => removal_state::set(scope, RemovalState::RemovedExternally),
            _ => {}
        }
    }
    let (mut node, mut instance_end) = (node::pending_deletion(scope, &report), scope.instance_end());
    if may_run(target.as_ref(), &report) && !removal_state::instance_is_gone(scope) {
        // The instance may be gone before this reconcile ends.
        (scope.state.saw_instance_running, instance_end) = (true, InstanceEnd::JustNow);
        node.node_uid = node::remember_uid(scope, &node);
    }
    Ok(Step::Done(Observation { target, other_owner, report, instance_end, node }))
}

/// Asks the actuator to remove the instance. Every reconcile repeats the request until the instance is gone.
pub(super) async fn remove(
    scope: &mut Scope<'_>,
    observation: &Observation,
    instance_end: InstanceEnd,
) -> Result<Step<InstanceResult>> {
    history::start_step(scope, DeletionStep::Instance);
    let answer = match (&observation.target, &observation.other_owner) {
        (_, Some(why)) => return Ok(Step::Done(InstanceResult::NotOurs(why.clone()))),
        (Some(target), _) => request_removal(scope, target, &observation.report).await,
        (None, None) => Ok(observation.report.clone()),
    };
    let is_unfinished = matches!(
        answer,
        Ok(Report { state: State::Stopping, .. })
            | Err(ActuatorError::Blocked(_) | ActuatorError::Transient(_))
    );
    // A leftover disk or network interface delays the Machine's deletion, but not the Node's.
    let has_leftovers = is_unfinished
        && observation.is_builtin()
        && observation.report.state == State::Gone
        && report_covers_provider_id(scope, &observation.report);
    if has_leftovers {
        removal_state::set(scope, RemovalState::RemovingLeftovers);
        let _ = external_removal::delete_node(scope, &observation.report, instance_end).await?;
    }
    let report = match answer {
        Ok(report) => {
            Report { provider_id: report.provider_id.or(observation.report.provider_id.clone()), ..report }
        }
        Err(ActuatorError::Foreign(why)) => return Ok(Step::Done(InstanceResult::NotOurs(why))),
        Err(error) => return wait_or_fail(scope, error),
    };
    save_provider_id(scope, &report).await?;
    Ok(handle_answer(scope, &report, observation.is_builtin(), has_leftovers))
}

/// Records the actuator's answer to a removal request, and decides whether to wait.
fn handle_answer(
    scope: &mut Scope<'_>,
    report: &Report,
    is_builtin: bool,
    has_leftovers: bool,
) -> Step<InstanceResult> {
    // For a built-in instance, only a delete call that reports `Gone` has also removed the disks and network
    // interfaces.
    let was_gone = if is_builtin {
        removal_state::is_any_of(scope, &[RemovalState::Removed])
    } else {
        removal_state::instance_is_gone(scope)
    };
    let is_gone = report.state == State::Gone || report.state == State::Absent && was_gone;
    match report.state {
        _ if is_gone && report_covers_provider_id(scope, report) => {
            removal_state::set(scope, RemovalState::Removed);
            scope.result.set_condition(
                types::INFRASTRUCTURE_READY,
                ConditionValue::no(reasons::OBJECT_DELETED, "the instance is gone"),
            );
            Step::Done(InstanceResult::Gone)
        }
        State::Absent if is_builtin => {
            let message =
                format!("waiting for the actuator to confirm that the instance is gone: {}", report.detail);
            Step::wait_with_deadline(RETRY_WHEN_NOT_FOUND, WAITING, message)
        }
        State::Gone | State::Absent => Step::Done(InstanceResult::Unconfirmed),
        State::Pending | State::Running | State::Stopped | State::Stopping => {
            if !has_leftovers && report_covers_provider_id(scope, report) {
                removal_state::set(scope, RemovalState::Removing);
            }
            scope
                .result
                .set_condition(types::INFRASTRUCTURE_READY, ConditionValue::no(reasons::DELETING, ""));
            let force_note = if is_forced(&scope.machine) && !is_builtin {
                "force-delete has no effect here, because only the provider can remove the instance; "
            } else {
                ""
            };
            let reference = &scope.machine.spec.infrastructure_ref;
            Step::wait(
                WAITING,
                format!("waiting for {reference} to be removed: {force_note}{}", report.detail),
            )
        }
    }
}

/// Deletes a built-in infrastructure object, and removes the controller's finalizer from it. An outside
/// provider's object is already gone at this point.
pub(super) async fn delete_builtin_object(scope: &Scope<'_>) -> Result<()> {
    let reference = &scope.machine.spec.infrastructure_ref;
    if scope.context.builtins.get(reference).is_some()
        && let Some(kind) = scope.context.providers.installed_kind(reference)?
        && let Some(object) = kind.confirmed(&scope.object_name()).await?
        && Owner::from(&*scope.machine).other_owner(&object).is_none()
    {
        builtin::release(&kind, object).await?;
    }
    Ok(())
}

async fn request_removal(
    scope: &Scope<'_>,
    target: &Target,
    observed: &Report,
) -> Result<Report, ActuatorError> {
    // A cloud call has no resourceVersion precondition. So before the first call, check with the API server
    // that the cached infrastructure object is current.
    if let Some((kind, cached)) =
        target.builtin_object.as_ref().filter(|_| !removal_state::removal_was_requested(scope))
        && kind
            .objects
            .api
            .get(&Name::of(&**cached))
            .await?
            .is_none_or(|it| it.resource_version() != cached.resource_version())
    {
        return Err(ActuatorError::Stale);
    }
    let removal = if is_forced(&scope.machine) || scope.machine.is_annotated(unregistered::FORCED) {
        Removal::Forced
    } else {
        Removal::Graceful
    };
    let may_heartbeat = observed.state != State::Gone && !removal_state::instance_is_gone(scope);
    let answer =
        target.actuator.delete(&Instance { may_heartbeat, ..target.instance.clone() }, removal).await?;
    match missing_instance::check_heartbeat(scope, answer).await? {
        // The instance turned out to be gone only during this call, so the actuator has not removed its disks
        // and network interfaces. Reconcile again, which calls with `may_heartbeat` false.
        answer if answer.is_inferred && may_heartbeat => Err(ActuatorError::Stale),
        answer => Ok(answer),
    }
}

/// Whether the report is about the instance that has the Machine's provider ID. It is if the actuator reports
/// an ID now, or did so when the removal began, or if the Machine has no ID. Otherwise "gone" says nothing
/// about the Node with that ID.
pub(super) fn report_covers_provider_id(scope: &Scope<'_>, report: &Report) -> bool {
    report.provider_id.is_some()
        || removal_state::removal_has_begun(scope)
        || scope.machine.spec.provider_id.is_none()
}

fn wait_or_fail<T>(scope: &Scope<'_>, error: ActuatorError) -> Result<Step<T>> {
    match error {
        ActuatorError::Blocked(why) => {
            let message = format!("{}: {why}", scope.machine.spec.infrastructure_ref);
            Ok(Step::wait_with_deadline(RETRY_WHEN_BLOCKED, reasons::ACTUATOR_FAILED, message))
        }
        error => Err(Error::from(error)),
    }
}

/// Finds the Machine's instance and its actuator. Returns `None` if nothing identifies an instance.
async fn find_target(scope: &Scope<'_>) -> Result<Step<Option<Target>>, ActuatorError> {
    let reference = &scope.machine.spec.infrastructure_ref;
    let kind = match scope.context.providers.kind(reference) {
        Ok(kind) => kind,
        Err(Unavailable::NotInstalled) => return Ok(Step::Done(None)),
        Err(why) => return Ok(why.into_wait(WAITING, reference)?),
    };
    let (mut object, removal_begun) =
        (kind.cached(&scope.object_name())?, removal_state::removal_has_begun(scope));
    // A stale cache could hide an instance, so ask the API server before concluding that a built-in object
    // identifies no instance.
    let identifies_instance =
        |object: &Arc<ProviderObject>| InstanceIdentity::of(object).is_ok_and(|identity| identity.is_some());
    if scope.context.builtins.get(reference).is_some()
        && !removal_begun
        && !object.as_ref().is_some_and(identifies_instance)
    {
        object = kind.objects.api.get(&scope.object_name()).await?;
    }
    if let Some(object) = &object {
        proceed!(safeguard::not_moved(&**object));
    }
    let Some(builtin) = scope.context.builtins.get(reference) else {
        let instance = Instance { removal_begun, ..provider_instance(scope)? };
        return Ok(Step::Done(Some(Target {
            actuator: scope.context.providers.actuator(kind),
            instance,
            builtin_object: None,
        })));
    };
    let Some(mut object) = object else { return Ok(Step::Done(None)) };
    if let Some(other_owner) = Owner::from(&*scope.machine).other_owner(&object) {
        return Err(ActuatorError::Foreign(other_owner));
    }
    let Some(identity) = InstanceIdentity::of(&object)? else { return Ok(Step::Done(None)) };
    if builtin.is_cloud()
        && !object.has_finalizer(instance::FINALIZER)
        && removal_state::is_any_of(scope, &[RemovalState::Removed])
    {
        // The instance was removed, and the Secret with the cloud credentials may already be deleted.
        return Ok(Step::Done(None));
    }
    let actuator = proceed!(
        scope
            .context
            .builtins
            .actuator(builtin, &scope.machine.cluster_name(), &object.spec.to_value())
            .await?
    );
    let instance = Instance { removal_begun, ..scope.builtin_instance(identity, &object) };
    if object.has_finalizer(instance::FINALIZER) {
        scope.context.builtins.update_with_credentials(&kind, &mut object, |_| {}).await?;
    }
    Ok(Step::Done(Some(Target { actuator, instance, builtin_object: Some((kind, object)) })))
}
