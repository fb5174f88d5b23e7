//! Getting a Machine its instance, and recording what the actuator says of it.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Error as ActuatorError, Instance, Launch, Report, State, Token};
use machinist_api::{
    Machine,
    condition::{reasons, types},
    machine::CLUSTER_UID,
};

use super::{Pass, absence, bootstrap, deletion};
use crate::{
    builtin::{self, Builtin, Identity},
    claim::set_reported_id,
    error::{Error, Result},
    findings::Verdict,
    meta::MetaExt,
    provider::{self, Kind, Owner, ProviderObject},
    step::{Step, proceed},
};

/// An actuator announces no change in an instance that it did not find.
pub(super) const ASK_AGAIN: Duration = Duration::from_secs(5);
/// Whoever mends a permission in a cloud changes nothing that we watch.
pub(super) const RETRY_WHEN_BLOCKED: Duration = Duration::from_mins(1);

/// Returns the actuator's report once the instance has been seen running. Only that may lead to a Node.
pub(super) async fn provision(pass: &mut Pass<'_>) -> Result<Option<Report>> {
    let (context, reference) = (pass.context, pass.machine.spec.infrastructure_ref.clone());
    if pass.cluster.is_none() {
        let message = format!("Cluster {} does not exist", pass.machine.spec.cluster_name);
        pass.findings.set(types::INFRASTRUCTURE_READY, Verdict::no(reasons::WAITING_FOR_CLUSTER, message));
        return Ok(None);
    }
    let (namespace, owner) = (pass.namespace(), Owner::from(&*pass.machine));
    let condition = (&mut pass.findings, types::INFRASTRUCTURE_READY);
    let Some((kind, object)) = context.providers.find(&namespace, &reference, &owner, condition)? else {
        return Ok(None);
    };

    deletion::orphan::require_standing_machine(pass, &object).await?;
    let outcome = match context.builtin(&reference) {
        None => through_provider(pass, kind, &object).await.map(Step::Done),
        Some(builtin) => in_process(pass, builtin, &kind, object).await,
    };
    let verdict = match outcome {
        Ok(Step::Done(report)) => return record(pass, report).await,
        Ok(Step::Waiting(wait)) => Verdict::no(wait.reason, wait.message),
        Err(ActuatorError::Stale) => return Err(Error::Stale),
        Err(ActuatorError::Foreign(why)) => Verdict::no(reasons::OWNED_BY_ANOTHER, why),
        Err(ActuatorError::Blocked(why)) => {
            pass.findings.recheck_in(RETRY_WHEN_BLOCKED);
            Verdict::no(reasons::ACTUATOR_FAILED, format!("{reference}: {why}"))
        }
        Err(ActuatorError::Transient(why)) => {
            pass.findings.fail(Error::Failed(why.clone()));
            Verdict::unknown(reasons::ACTUATOR_FAILED, format!("{reference}: {why}"))
        }
    };
    pass.findings.set(types::INFRASTRUCTURE_READY, verdict);
    Ok(None)
}

/// An outside provider waits for bootstrap data itself, so its object is handed over at once.
async fn through_provider(
    pass: &mut Pass<'_>,
    kind: Arc<Kind>,
    object: &ProviderObject,
) -> Result<Report, ActuatorError> {
    let report =
        pass.context.provider_actuator(kind).create(&provider_instance(pass)?, &Launch::default()).await?;
    let own = judge(pass, &report);
    let verdict = match report.state {
        State::Pending => object.readiness(false, own.message),
        State::Running => object.readiness(true, ""),
        State::Stopped | State::Stopping | State::Gone | State::Absent => own,
    };
    pass.findings.set(types::INFRASTRUCTURE_READY, verdict);
    Ok(report)
}

pub(super) fn provider_instance(pass: &Pass<'_>) -> Result<Instance> {
    let token = pass.machine.uid().and_then(|uid| Token::parse(&uid));
    Ok(pass.instance(
        token.ok_or(Error::Failed("the Machine's UID is not a UUID".into()))?,
        provider::SCOPE.into(),
    ))
}

async fn in_process(
    pass: &mut Pass<'_>,
    builtin: &Builtin,
    kind: &Kind,
    mut object: Arc<ProviderObject>,
) -> Result<Step<Report>, ActuatorError> {
    let reference = pass.machine.spec.infrastructure_ref.clone();
    let deleted = || {
        let message =
            format!("{reference} has been deleted, but only deleting the Machine removes the instance");
        Ok(Step::wait(reasons::DELETING, message))
    };
    let actuator =
        proceed!(builtin.actuator(pass.context, &pass.machine.cluster_name(), &object.spec.unpack()).await?);
    let has_run = object.provider_id().is_some() || pass.status.is_provisioned();
    let identity = match Identity::of(&object)? {
        Some(identity) if has_run || !object.is_deleting() => identity,
        _ if object.is_deleting() => return deleted(),
        _ if pass.status.is_provisioned() => {
            let why = "it has lost the annotations that identify this Machine's instance, and a second will not be made";
            return Err(ActuatorError::Blocked(why.into()));
        }
        _ => Identity { token: Token::random(), scope: actuator.scope().await? },
    };
    // Stored before the first create call, so that no crash can lose track of the instance.
    let owner = Owner::from(&*pass.machine);
    let claim = |object: &mut ProviderObject| {
        owner.mark(object);
        identity.stamp(object);
    };
    builtin::retain(pass.context, kind, &mut object, claim).await?;

    let instance = pass.builtin_instance(identity, &object);
    // Not `has_run`: a copy has just lost its original's provider ID.
    let report = if object.provider_id().is_some() || pass.status.is_provisioned() {
        actuator.observe(&instance).await?
    } else {
        actuator.create(&instance, &proceed!(launch(pass, builtin, &object).await?)).await?
    };
    let report = absence::check(pass, report).await?;
    let mut verdict = judge(pass, &report);
    match report.state {
        State::Gone => {
            if let Some(why) = deletion::follow_vanished_instance(pass, &report).await? {
                verdict = Verdict::no(
                    &verdict.reason,
                    format!("{}; its Node is left because {why}", verdict.message),
                );
            }
        }
        State::Absent => {
            pass.findings.recheck_in(ASK_AGAIN);
            let message = format!("the instance of {reference} cannot be found just now: {}", report.detail);
            verdict = Verdict::unknown(reasons::INSTANCE_NOT_FOUND, message);
        }
        _ if object.is_deleting() => return deleted(),
        State::Pending | State::Running | State::Stopped | State::Stopping => {}
    }
    builtin::publish(kind, &mut object, &report, verdict.clone()).await?;
    pass.findings.set(types::INFRASTRUCTURE_READY, verdict);
    Ok(Step::Done(report))
}

async fn launch(pass: &mut Pass<'_>, builtin: &Builtin, object: &ProviderObject) -> Result<Step<Launch>> {
    let cluster = pass.cluster.as_ref().filter(|cluster| !cluster.is_deleting());
    if cluster.and_then(|cluster| cluster.status.as_ref()?.initialization.infrastructure_provisioned)
        != Some(true)
    {
        let message =
            format!("Cluster {} is not provisioned, or is being deleted", pass.machine.spec.cluster_name);
        return Ok(Step::wait(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE, message));
    }
    let connection = pass.connection();
    // A cloud's instance is tagged with the cluster's UID, which is worth the wait for a first answer.
    if let (true, Err(outage)) = (builtin.is_cloud(), &connection) {
        outage.reportable()?;
    }
    let connection = connection.ok();
    Ok(Step::Done(Launch {
        bootstrap_data: proceed!(bootstrap::read(pass).await?),
        spec: object.spec.unpack(),
        version: pass.machine.spec.version.clone(),
        cluster_uid: connection.as_ref().map(|connection| connection.contact().cluster_uid),
        cluster_access: connection.map(|connection| connection.config.clone()),
    }))
}

fn judge(pass: &Pass<'_>, report: &Report) -> Verdict {
    let about = |state: &str| {
        let separator = if report.detail.is_empty() { "" } else { ": " };
        format!("{} {state}{separator}{}", pass.machine.spec.infrastructure_ref, report.detail)
    };
    match report.state {
        State::Running => Verdict::yes(reasons::READY),
        State::Pending => Verdict::no(reasons::NOT_READY, about("is not running yet")),
        State::Stopped => Verdict::no(reasons::INSTANCE_STOPPED, about("has stopped")),
        State::Stopping => Verdict::no(reasons::DELETING, about("is going while its Machine is not")),
        State::Gone | State::Absent => {
            Verdict::no(reasons::INSTANCE_GONE, about("has no instance; delete the Machine"))
        }
    }
}

async fn record(pass: &mut Pass<'_>, report: Report) -> Result<Option<Report>> {
    if report.state == State::Running {
        pass.memory.deletion.is_watching = true;
        deletion::forget_end(pass);
    }
    // Once provisioned, always provisioned, even if a provider takes its flag back.
    let is_there = !matches!(report.state, State::Gone | State::Absent);
    if report.provider_id.is_none()
        || !(report.state == State::Running || is_there && pass.status.is_provisioned())
    {
        return Ok(None);
    }
    save_provider_id(pass, &report).await?;
    pass.status.initialization.infrastructure_provisioned = Some(true);
    pass.status.addresses.clone_from(&report.addresses);
    pass.status.failure_domain.clone_from(&report.failure_domain);
    Ok(Some(report))
}

/// What the actuator reports replaces whatever the Machine says. The same write notes which cluster it joins.
pub(super) async fn save_provider_id(pass: &mut Pass<'_>, report: &Report) -> Result<()> {
    let Some(id) = &report.provider_id else { return Ok(()) };
    let replaced = pass.machine.spec.provider_id.clone().filter(|earlier| earlier != id);
    let cluster_uid = pass.connection().ok().map(|connection| connection.contact().cluster_uid);
    let edit = |machine: &mut Machine| {
        set_reported_id(machine, id);
        machine.annotations_mut().extend(cluster_uid.map(|uid| (CLUSTER_UID.into(), uid)));
    };
    pass.context.machines.update(&mut pass.machine, edit).await?;
    if let Some(earlier) = replaced.filter(|_| pass.status.is_provisioned()) {
        let note = format!(
            "the actuator reports {id}, not {earlier}; a Node with the latter counts only if it was bound"
        );
        pass.context.events.warning(pass.machine.object_ref(&()), "ProviderIDReplaced", &note);
    }
    Ok(())
}
