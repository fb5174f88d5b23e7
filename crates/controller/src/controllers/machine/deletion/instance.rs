//! Having the actuator remove the instance, and deciding whether it is really gone.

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
    Scope, node,
    record::{self, Seen},
    stopwatch, vanished,
};
use crate::{
    controllers::machine::{
        absence,
        instance::{ASK_AGAIN, RETRY_WHEN_BLOCKED, provider_instance, save_provider_id},
    },
    deletion_step::{DeletionStep, is_forced},
    infrastructure::{
        builtin::{self, InstanceIdentity},
        provider::{Owner, ProviderKind, ProviderObject, Unavailable},
    },
    node::deletion::{Freshness, PendingDeletion},
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
    safeguard,
};

const WAITING: &str = reasons::WAITING_FOR_INFRASTRUCTURE_DELETION;

/// What this pass found of the instance, before doing anything to it.
pub(super) struct Observation {
    /// None if nothing is left that could name an instance of ours.
    target: Option<Target>,
    /// Why what the Machine refers to is someone else's, if it is.
    rival: Option<String>,
    pub report: Report,
    /// Whether the instance was seen running in this reconcile or the one before.
    pub freshness: Freshness,
    /// What identifies the instance's Node.
    pub node: PendingDeletion,
}

struct Target {
    actuator: Arc<dyn Actuator>,
    instance: Instance,
    /// For a built-in kind, the object that named the instance.
    source: Option<(Arc<ProviderKind>, Arc<ProviderObject>)>,
}

/// How the instance's part ended.
pub(super) enum Fate {
    /// The actuator confirms it.
    Gone,
    /// There is nothing left to ask. An instance may run all the same.
    Unknown,
    /// What the Machine refers to is someone else's, for this reason.
    NotOurs(String),
}

impl Observation {
    /// Whether going on with the deletion could end something that runs.
    pub(super) fn can_destroy(&self) -> bool {
        self.target.is_some() && may_run(self.target.as_ref(), &self.report)
    }

    fn is_builtin(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.source.is_some())
    }
}

/// A cloud that does not find an instance may just be behind. A provider's object that is absent is really absent.
fn may_run(target: Option<&Target>, report: &Report) -> bool {
    match report.state {
        State::Pending | State::Running | State::Stopped | State::Stopping => true,
        State::Absent => target.is_some_and(|target| target.source.is_some()),
        State::Gone => false,
    }
}

pub(super) async fn observe(scope: &mut Scope<'_>) -> Result<Step<Observation>> {
    let nothing = || Report::new(State::Absent, "");
    let asked = async {
        let Some(target) = proceed!(target(scope).await?) else { return Ok(Step::Done((None, nothing()))) };
        let report = absence::check(scope, target.actuator.observe(&target.instance).await?).await?;
        Ok(Step::Done((Some(target), report)))
    };
    let ((target, report), rival) = match asked.await {
        Ok(step) => (proceed!(step), None),
        Err(ActuatorError::Foreign(why)) => ((None, nothing()), Some(why)),
        Err(error) => return failed(scope, error),
    };
    tracing::debug!(state = ?report.state, other_owner = rival, "observed the instance");

    // The provider ID must outlive the object that it comes from.
    save_provider_id(scope, &report).await?;
    if !record::removal_was_asked(scope) && covers_id(scope, &report) {
        match report.state {
            State::Stopping if !record::is_gone(scope) => record::note(scope, Seen::Going),
            State::Gone => record::note(scope, Seen::Gone),
            _ => {}
        }
    }
    let (mut node, mut freshness) = (node::pending_deletion(scope, &report), scope.freshness());
    if may_run(target.as_ref(), &report) && !record::is_gone(scope) {
        // The instance may end before this very reconcile does.
        (scope.state.saw_instance_running, freshness) = (true, Freshness::JustNow);
        node.node_uid = node::remember_uid(scope, &node);
    }
    Ok(Step::Done(Observation { target, rival, report, freshness, node }))
}

pub(super) async fn remove(
    scope: &mut Scope<'_>,
    observation: &Observation,
    freshness: Freshness,
) -> Result<Step<Fate>> {
    stopwatch::begin(scope, DeletionStep::Instance);
    let answer = match (&observation.target, &observation.rival) {
        (_, Some(why)) => return Ok(Step::Done(Fate::NotOurs(why.clone()))),
        (Some(target), _) => ask_for_removal(scope, target, &observation.report).await,
        (None, None) => Ok(observation.report.clone()),
    };
    let is_held_up = matches!(
        answer,
        Ok(Report { state: State::Stopping, .. })
            | Err(ActuatorError::Blocked(_) | ActuatorError::Transient(_))
    );
    // What an instance leaves behind holds its Machine, but not its Node.
    let is_tidying = is_held_up
        && observation.is_builtin()
        && observation.report.state == State::Gone
        && covers_id(scope, &observation.report);
    if is_tidying {
        record::note(scope, Seen::Tidying);
        let _ = vanished::delete_node(scope, &observation.report, freshness).await?;
    }
    let report = match answer {
        Ok(report) => {
            Report { provider_id: report.provider_id.or(observation.report.provider_id.clone()), ..report }
        }
        Err(ActuatorError::Foreign(why)) => return Ok(Step::Done(Fate::NotOurs(why))),
        Err(error) => return failed(scope, error),
    };
    save_provider_id(scope, &report).await?;
    Ok(conclude(scope, &report, observation.is_builtin(), is_tidying))
}

/// What the actuator's answer to a removal comes to.
fn conclude(scope: &mut Scope<'_>, report: &Report, is_builtin: bool, is_tidying: bool) -> Step<Fate> {
    // Only a delete that finds the instance gone has also removed its disks and interfaces.
    let was_gone =
        if is_builtin { record::is_any_of(scope, &[Seen::Removed]) } else { record::is_gone(scope) };
    let is_gone = report.state == State::Gone || report.state == State::Absent && was_gone;
    match report.state {
        _ if is_gone && covers_id(scope, report) => {
            record::note(scope, Seen::Removed);
            scope.result.set_condition(
                types::INFRASTRUCTURE_READY,
                ConditionValue::no(reasons::OBJECT_DELETED, "the instance is gone"),
            );
            Step::Done(Fate::Gone)
        }
        State::Absent if is_builtin => {
            let message = format!("waiting for the actuator to confirm the instance gone: {}", report.detail);
            Step::wait_with_deadline(ASK_AGAIN, WAITING, message)
        }
        State::Gone | State::Absent => Step::Done(Fate::Unknown),
        State::Pending | State::Running | State::Stopped | State::Stopping => {
            if !is_tidying && covers_id(scope, report) {
                record::note(scope, Seen::Removing);
            }
            scope
                .result
                .set_condition(types::INFRASTRUCTURE_READY, ConditionValue::no(reasons::DELETING, ""));
            let futile = if is_forced(&scope.machine) && !is_builtin {
                "force cannot help, because only its provider can remove the instance; "
            } else {
                ""
            };
            let reference = &scope.machine.spec.infrastructure_ref;
            Step::wait(WAITING, format!("waiting for {reference} to go: {futile}{}", report.detail))
        }
    }
}

/// Lets go of a built-in object. An outside provider's has gone by now.
pub(super) async fn release(scope: &Scope<'_>) -> Result<()> {
    let reference = &scope.machine.spec.infrastructure_ref;
    if scope.context.builtins.get(reference).is_some()
        && let Ok(kind) = scope.context.providers.kind(reference)
        && let Some(object) = kind.cached(&scope.object_name())?
        && Owner::from(&*scope.machine).other_owner(&object).is_none()
    {
        builtin::release(&kind, object).await?;
    }
    Ok(())
}

async fn ask_for_removal(
    scope: &Scope<'_>,
    target: &Target,
    observed: &Report,
) -> Result<Report, ActuatorError> {
    // No version pins a call to a cloud, so a built-in object is read afresh before the first one.
    if let Some((kind, seen)) = target.source.as_ref().filter(|_| !record::removal_was_asked(scope))
        && kind
            .objects
            .api
            .get(&Name::of(&**seen))
            .await?
            .is_none_or(|it| it.resource_version() != seen.resource_version())
    {
        return Err(ActuatorError::Stale);
    }
    let removal = if is_forced(&scope.machine) || scope.machine.is_annotated(unregistered::FORCED) {
        Removal::Forced
    } else {
        Removal::Graceful
    };
    let may_heartbeat = observed.state != State::Gone && !record::is_gone(scope);
    let answer =
        target.actuator.delete(&Instance { may_heartbeat, ..target.instance.clone() }, removal).await?;
    match absence::check(scope, answer).await? {
        // It has only now turned out to be gone, so what it left behind is for the next pass.
        answer if answer.is_inferred && may_heartbeat => Err(ActuatorError::Stale),
        answer => Ok(answer),
    }
}

/// The actuator's word covers only an ID that it reported, now or since the Machine was last pointed elsewhere.
pub(super) fn covers_id(scope: &Scope<'_>, report: &Report) -> bool {
    report.provider_id.is_some() || record::end_has_begun(scope) || scope.machine.spec.provider_id.is_none()
}

fn failed<T>(scope: &Scope<'_>, error: ActuatorError) -> Result<Step<T>> {
    match error {
        ActuatorError::Blocked(why) => {
            let message = format!("{}: {why}", scope.machine.spec.infrastructure_ref);
            Ok(Step::wait_with_deadline(RETRY_WHEN_BLOCKED, reasons::ACTUATOR_FAILED, message))
        }
        error => Err(Error::from(error)),
    }
}

/// Whom to ask about which instance.
async fn target(scope: &Scope<'_>) -> Result<Step<Option<Target>>, ActuatorError> {
    let reference = &scope.machine.spec.infrastructure_ref;
    let kind = match scope.context.providers.kind(reference) {
        Ok(kind) => kind,
        Err(Unavailable::NotInstalled) => return Ok(Step::Done(None)),
        Err(why) => return Ok(why.into_wait(WAITING, reference)?),
    };
    let (mut object, removal_begun) = (kind.cached(&scope.object_name())?, record::end_has_begun(scope));
    // That a built-in object names no instance is not taken from a cache.
    let names_one =
        |object: &Arc<ProviderObject>| InstanceIdentity::of(object).is_ok_and(|identity| identity.is_some());
    if scope.context.builtins.get(reference).is_some()
        && !removal_begun
        && !object.as_ref().is_some_and(names_one)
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
            source: None,
        })));
    };
    let Some(mut object) = object else { return Ok(Step::Done(None)) };
    if let Some(rival) = Owner::from(&*scope.machine).other_owner(&object) {
        return Err(ActuatorError::Foreign(rival));
    }
    let Some(identity) = InstanceIdentity::of(&object)? else { return Ok(Step::Done(None)) };
    if builtin.is_cloud()
        && !object.has_finalizer(instance::FINALIZER)
        && record::is_any_of(scope, &[Seen::Removed])
    {
        // Its credentials may have been let go already.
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
    Ok(Step::Done(Some(Target { actuator, instance, source: Some((kind, object)) })))
}
