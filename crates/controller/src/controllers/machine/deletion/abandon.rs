//! Abandoning a Machine: at a user's request, the finalizer is removed, and the instance and the Node are
//! kept.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{
    Machine, Name, ProviderId, Time,
    keys::{
        KEPT_FOR,
        instance::{ABANDONED, FINALIZER},
    },
    machine::ABANDON,
};
use machinist_runtime::{
    error::{Error, Result},
    events::Severity,
    meta::MetaExt,
};

use super::{FinalEvent, Outcome, Scope, exceptions, orphan, removal_state, remove_finalizer};
use crate::{
    index::Key,
    infrastructure::provider::{Owner, ProviderObject},
    node::drain_changes,
    reconcile::step::{Step, proceed},
    safeguard,
};

/// How long to retry the update of the infrastructure object before the Machine is abandoned without it.
const DISOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the abandon annotation. Returns `None` if it is not set, and an error message if its value is wrong.
///
/// The value must name this one instance, so that a template or a loop over Machines cannot leak many
/// instances by mistake.
pub fn request(machine: &Machine) -> Option<Result<(), String>> {
    let value = machine.annotations().get(ABANDON)?.trim();
    let (is_valid, wanted) = match &machine.spec.provider_id {
        Some(id) => (ProviderId::new(value).as_ref() == Some(id), format!("the provider ID, {id}")),
        None => (value == machine.name_any(), format!("the Machine's name, {}", machine.name_any())),
    };
    Some(if is_valid {
        Ok(())
    } else {
        Err(format!("{ABANDON} is ignored, because its value is not {wanted}"))
    })
}

/// Removes the finalizer without removing the instance or the Node. `reason` is the reason of the Event.
pub(super) async fn release(scope: &mut Scope<'_>, reason: &'static str) -> Result<Step<Outcome>> {
    exceptions::record_before_release(scope);
    let reference = scope.machine.spec.infrastructure_ref.clone();
    let id = scope.machine.spec.provider_id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    let warning = format!("the instance{id} of {reference} may still run");
    let disown_failure = match disown(scope, &warning).await {
        Ok(()) => String::new(),
        Err(Error::Stale) => return Err(Error::Stale),
        // A broken provider is a common reason to abandon a Machine, so it must not block this for long.
        Err(error) => {
            let since = scope.state.deletion.disown_failing_since.get_or_insert_with(Instant::now);
            if let Some(left) = DISOWN_TIMEOUT.checked_sub(since.elapsed()) {
                scope.result.requeue_after(left);
                return Err(error);
            }
            proceed!(safeguard::check(scope.context, &*scope.machine));
            format!(
                "; the owner reference could not be removed from {reference}, so it will be deleted once it \
                 has no Node: {error}"
            )
        }
    };
    release_bootstrap_object(scope).await?;
    let undo_failure = undo_drain(scope).await?;

    let node = scope.status.node_ref.as_ref().map_or("any Node".into(), |node| format!("Node {}", node.name));
    let outcome = format!("{warning}, and {node} was kept{undo_failure}{disown_failure}");
    remove_finalizer(scope, FinalEvent { severity: Severity::Warning, reason, outcome }).await?;
    Ok(Step::Done(Outcome::Finished))
}

/// Removes the owner reference and the controller's finalizer from the infrastructure object. The object is
/// then not deleted with the Machine, and remains as a record of the instance.
async fn disown(scope: &Scope<'_>, warning: &str) -> Result<()> {
    let (reference, uid) = (&scope.machine.spec.infrastructure_ref, scope.machine.uid());
    let Some(kind) = scope.context.providers.installed_kind(reference)? else { return Ok(()) };
    let object = kind.confirmed(&scope.object_name()).await?;
    let is_ours = |object: &Arc<ProviderObject>| {
        Owner::from(&*scope.machine).is_controller_of(object) || orphan::was_disowned(scope, object)
    };
    let Some(mut object) = object.filter(is_ours) else {
        return Ok(());
    };
    let note = format!("Machine {} was abandoned at {}; {warning}", scope.machine.name_any(), Time::now());
    let edit = |object: &mut ProviderObject| {
        object.owner_references_mut().retain(|owner| Some(&owner.uid) != uid.as_ref());
        object.remove_finalizer(FINALIZER);
        object.annotations_mut().insert(ABANDONED.into(), note);
    };
    kind.objects.update(&mut object, edit).await
}

/// Undoes the cordon and the load balancer label on the Node, unless its instance is already being removed.
/// Only a conflict is retried. Returns a note about any other failure.
async fn undo_drain(scope: &Scope<'_>) -> Result<String> {
    if removal_state::removal_has_begun(scope) {
        return Ok(String::new());
    }
    let undo = async {
        let connection = match scope.connection() {
            Ok(connection) => connection,
            Err(_) if scope.status.node_ref.is_none() => return Ok(()),
            Err(outage) => {
                return Err(Error::Failed(format!(
                    "the cluster cannot be reached: {}",
                    outage.cause_or_stale()?
                )));
            }
        };
        for mut node in connection.nodes.find(&Key::Machine(Name::of(&*scope.machine))) {
            if node.was_bound_to(&scope.machine) {
                connection.nodes.update(&mut node, drain_changes::undo).await?;
            }
        }
        Ok(())
    };
    match undo.await {
        Err(Error::Failed(why)) => Ok(format!("; the Node may still be cordoned, because {why}")),
        result => result.map(|()| String::new()),
    }
}

/// Allows the garbage collector to delete the bootstrap object, because there may be no Cluster to delete it
/// later. Only a conflict is retried. Other failures are ignored.
async fn release_bootstrap_object(scope: &Scope<'_>) -> Result<()> {
    let Some(reference) = &scope.machine.spec.bootstrap.config_ref else { return Ok(()) };
    let release = async {
        let kind = scope.context.providers.kind(reference).map_err(|why| why.into_error(reference))?;
        let config = kind.cached(&Name::new(scope.namespace(), &reference.name))?;
        let Some(mut config) = config.filter(|it| it.is_owned_by(&*scope.machine)) else { return Ok(()) };
        kind.objects.update(&mut config, |config| drop(config.labels_mut().remove(KEPT_FOR))).await
    };
    match release.await {
        Err(Error::Stale) => Err(Error::Stale),
        Ok(()) | Err(Error::Failed(_)) => Ok(()),
    }
}
