//! Having the actuator remove the instance, and deciding whether it is really gone.

use std::sync::Arc;

use machinist_actuator::{Actuator, Error as ActuatorError, Instance, Removal, Report, State};
use machinist_api::{
    Name, Time,
    condition::{Truth, reasons, types},
};

use super::{Fate, Pass};
use crate::{
    builtin::{self, Identity},
    error::Result,
    findings::Verdict,
    machine::instance::{provider_instance, save_provider_id},
    provider::{Owner, ProviderActuator, Unavailable},
    safeguard,
    step::{Step, proceed},
};

const WAITING: &str = reasons::WAITING_FOR_INFRASTRUCTURE_DELETION;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    UnderWay,
    Gone,
}

/// What earlier passes saw. An edit of the spec voids it, since it may now be about another instance.
pub(super) fn progress(pass: &Pass<'_>) -> Option<Progress> {
    let seen =
        pass.memory.deletion.removal.as_ref().or(pass.status.conditions.get(types::INSTANCE_REMOVED))?;
    let progress = if seen.status == Truth::True { Progress::Gone } else { Progress::UnderWay };
    (seen.observed_generation == pass.machine.metadata.generation).then_some(progress)
}

pub(super) async fn remove(pass: &mut Pass<'_>) -> Result<Step<Fate>> {
    let earlier = progress(pass);
    let reference = pass.machine.spec.infrastructure_ref.clone();
    let report = match ask_actuator(pass, earlier.is_some()).await {
        Ok(step) => proceed!(step),
        Err(ActuatorError::Foreign(why)) => return Ok(Step::Done(Fate::NotOurs(why))),
        Err(ActuatorError::Blocked(why)) => {
            return Ok(Step::wait(reasons::ACTUATOR_FAILED, format!("{reference}: {why}")));
        }
        Err(error) => return Err(error.into()),
    };
    // The actuator's word covers only an ID that it reported, now or since the spec last changed.
    let covers_id =
        report.provider_id.is_some() || earlier.is_some() || pass.machine.spec.provider_id.is_none();
    let is_gone =
        report.state == State::Gone || report.state == State::Absent && earlier == Some(Progress::Gone);
    if is_gone && covers_id {
        note(pass, Verdict::yes(reasons::CONFIRMED));
        pass.findings
            .set(types::INFRASTRUCTURE_READY, Verdict::no(reasons::OBJECT_DELETED, "the instance is gone"));
        return Ok(Step::Done(Fate::Gone));
    }
    if is_gone || report.state == State::Absent {
        return Ok(Step::Done(Fate::Unknown { id_was_reported: report.provider_id.is_some() }));
    }
    if covers_id {
        note(pass, Verdict::no(reasons::REMOVAL_UNDER_WAY, ""));
    }
    pass.findings.set(types::INFRASTRUCTURE_READY, Verdict::no(reasons::DELETING, ""));
    Ok(Step::wait(WAITING, format!("waiting for {reference} to go: {}", report.detail)))
}

/// Lets go of a built-in object. An outside provider's has gone by now.
pub(super) async fn release(pass: &Pass<'_>) -> Result<()> {
    let reference = &pass.machine.spec.infrastructure_ref;
    if pass.context.builtin(reference).is_some()
        && let Ok(kind) = pass.context.providers.kind(reference)
        && let Some(object) = kind.cached(&object_name(pass))?
        && Owner::from(&*pass.machine).rival(&object).is_none()
    {
        builtin::release(&kind, object).await?;
    }
    Ok(())
}

async fn ask_actuator(pass: &mut Pass<'_>, removal_begun: bool) -> Result<Step<Report>, ActuatorError> {
    let Some((actuator, instance)) = proceed!(target(pass, removal_begun).await?) else {
        return Ok(Step::Done(Report::new(State::Absent, "")));
    };
    let instance = Instance { removal_begun, ..instance };

    // The ID must outlive the object that it comes from.
    let seen = actuator.observe(&instance).await?;
    save_provider_id(pass, &seen).await?;
    let mut report = actuator.delete(&instance, Removal::Graceful).await?;
    report.provider_id = report.provider_id.or(seen.provider_id);
    save_provider_id(pass, &report).await?;
    if report.state == State::Absent && pass.context.builtin(&pass.machine.spec.infrastructure_ref).is_some()
    {
        return Ok(Step::wait(
            WAITING,
            format!("waiting for the actuator to confirm the instance gone: {}", report.detail),
        ));
    }
    Ok(Step::Done(report))
}

type Target = (Arc<dyn Actuator>, Instance);

/// Whom to ask about which instance. None if nothing is left that could name one.
async fn target(pass: &Pass<'_>, removal_begun: bool) -> Result<Step<Option<Target>>, ActuatorError> {
    let reference = &pass.machine.spec.infrastructure_ref;
    let kind = match pass.context.providers.kind(reference) {
        Ok(kind) => kind,
        Err(Unavailable::NotInstalled) => return Ok(Step::Done(None)),
        Err(why) => return Ok(Step::wait(WAITING, why.explain(reference))),
    };
    let (name, builtin) = (object_name(pass), pass.context.builtin(reference));
    // No version pins a call to a cloud, so a built-in object is read afresh before the first one.
    let object = if builtin.is_some() && !removal_begun {
        kind.objects.fetch(&name).await?
    } else {
        kind.cached(&name)?
    };
    if let Some(object) = &object {
        proceed!(safeguard::not_moved(&**object));
    }
    let Some(builtin) = builtin else {
        return Ok(Step::Done(Some((Arc::new(ProviderActuator(kind)), provider_instance(pass)?))));
    };
    let Some(object) = object else { return Ok(Step::Done(None)) };
    if let Some(rival) = Owner::from(&*pass.machine).rival(&object) {
        return Err(ActuatorError::Foreign(rival));
    }
    Ok(match (Identity::of(&object)?, &builtin.actuator) {
        (None, _) => Step::Done(None),
        (Some(_), None) => Step::wait(reasons::ACTUATOR_DISABLED, builtin.why_off()),
        (Some(Identity { token, scope }), Some(actuator)) => {
            Step::Done(Some((actuator.clone(), pass.instance(token, scope))))
        }
    })
}

fn object_name(pass: &Pass<'_>) -> Name {
    Name::new(pass.namespace(), &pass.machine.spec.infrastructure_ref.name)
}

/// Status is stored only if the pass ends in a wait, and never before the Node has been dealt with.
fn note(pass: &mut Pass<'_>, removed: Verdict) {
    let generation = pass.machine.metadata.generation;
    pass.memory.deletion.removal =
        Some(removed.clone().into_condition(types::INSTANCE_REMOVED, generation, Time::now()));
    pass.findings.set(types::INSTANCE_REMOVED, removed);
}
