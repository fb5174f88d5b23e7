//! Letting a Machine go and leaving its instance and its Node as they are, when a person asks for that.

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
    meta::MetaExt,
};

use super::{FinalEvent, Progress, Scope, orphan, remove_finalizer};
use crate::{
    infrastructure::provider::{Owner, ProviderObject, Unavailable},
    reconcile::step::{Step, proceed},
    safeguard,
};

const PATIENCE: Duration = Duration::from_secs(5);

/// The value must name the one instance, so that no template or loop over Machines can leak a fleet.
pub(super) fn request(machine: &Machine) -> Option<Result<(), String>> {
    let value = machine.annotations().get(ABANDON)?.trim();
    let (is_right, wanted) = match &machine.spec.provider_id {
        Some(id) => (ProviderId::new(value).as_ref() == Some(id), format!("the provider ID, {id}")),
        None => (value == machine.name_any(), format!("the Machine's name, {}", machine.name_any())),
    };
    Some(if is_right {
        Ok(())
    } else {
        Err(format!("{ABANDON} is ignored, because its value is not {wanted}"))
    })
}

/// `reason` is that of the Event.
pub(super) async fn release(scope: &mut Scope<'_>, reason: &'static str) -> Result<Step<Progress>> {
    let reference = scope.machine.spec.infrastructure_ref.clone();
    let id = scope.machine.spec.provider_id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    let record = format!("the instance{id} of {reference} may still run");
    let caveat = match disown(scope, &record).await {
        Ok(()) => String::new(),
        Err(Error::Stale) => return Err(Error::Stale),
        // A provider that is broken is a reason to abandon, so it must not prevent it for long.
        Err(error) => {
            let since = scope.state.deletion.disowning_since.get_or_insert_with(Instant::now);
            if since.elapsed() < PATIENCE {
                return Err(error);
            }
            proceed!(safeguard::check(scope.context, &*scope.machine));
            format!("; {reference} could not be disowned, and will be deleted once it has no Node: {error}")
        }
    };
    release_bootstrap_object(scope).await?;

    let node = scope.status.node_ref.as_ref().map_or("any Node".into(), |node| format!("Node {}", node.name));
    let note = format!("{record}, and {node} was left{caveat}");
    remove_finalizer(scope, FinalEvent { is_warning: true, reason, note }).await?;
    Ok(Step::Done(Progress::Finished))
}

/// Unowned, the object is not deleted with the Machine, and stays as the record. Our finalizer no longer holds it.
async fn disown(scope: &Scope<'_>, record: &str) -> Result<()> {
    let (reference, uid) = (&scope.machine.spec.infrastructure_ref, scope.machine.uid());
    let kind = match scope.context.providers.kind(reference) {
        Ok(kind) => kind,
        Err(Unavailable::NotInstalled) => return Ok(()),
        Err(why) => return Err(why.into_error(reference)),
    };
    let object = kind.confirmed(&scope.object_name()).await?;
    let is_its = |object: &Arc<ProviderObject>| {
        Owner::from(&*scope.machine).is_controller_of(object) || orphan::was_disowned(scope, object)
    };
    let Some(mut object) = object.filter(is_its) else {
        return Ok(());
    };
    let note = format!("Machine {} was abandoned at {}; {record}", scope.machine.name_any(), Time::now());
    let edit = |object: &mut ProviderObject| {
        object.owner_references_mut().retain(|owner| Some(&owner.uid) != uid.as_ref());
        object.remove_finalizer(FINALIZER);
        object.annotations_mut().insert(ABANDONED.into(), note);
    };
    kind.objects.update(&mut object, edit).await
}

/// Lets the garbage collector have it, since there may be no Cluster to delete it later. Only a conflict is tried again.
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
