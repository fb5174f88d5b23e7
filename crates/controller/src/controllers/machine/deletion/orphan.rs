//! Detecting that a Machine was deleted with `--cascade=orphan`.
//!
//! The `orphan` finalizer exists only for milliseconds, and a controller that is down never sees it. The
//! lasting sign is that the infrastructure object is disowned: it has lost its owner reference to the
//! Machine. But a foreground deletion also disowns an object if the object has a second owner, so the two
//! cases must be told apart.

use kube::ResourceExt;
use machinist_api::{Machine, MachineSet, Name, keys};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};

use super::{Scope, removal_state};
use crate::{
    infrastructure::provider::{Owner, ProviderObject},
    node::ownership::reported_id,
    reconcile::step::{Step, proceed},
    safeguard,
};

const FOREGROUND: &str = "foregroundDeletion";

/// Whether the user asked to keep the Machine's objects. Always false once the instance's removal has begun.
pub(super) async fn is_requested(scope: &mut Scope<'_>) -> Result<Step<bool>> {
    if removal_state::removal_has_begun(scope) {
        return Ok(Step::Done(false));
    }
    proceed!(safeguard::not_orphaning(&*scope.machine));
    // If the kind is not available, the next step of the deletion reports that.
    let Ok(kind) = scope.context.providers.kind(&scope.machine.spec.infrastructure_ref) else {
        return Ok(Step::Done(false));
    };
    let Some(mut object) = kind.cached(&scope.object_name())?.filter(|it| !it.is_deleting()) else {
        return Ok(Step::Done(false));
    };
    let (uid, is_disowned) = (scope.machine.uid().unwrap_or_default(), was_disowned(scope, &object));
    let has_second_owner = object.owner_references().iter().any(|owner| owner.uid != uid);
    if !has_second_owner || !is_foreground(scope, is_disowned).await? {
        return Ok(Step::Done(is_disowned));
    }
    // This is a foreground deletion. Remove Kubernetes' finalizer, because the garbage collector would
    // otherwise disown the object again. The controller's own finalizer still keeps the Machine until its
    // objects are gone.
    let edit = |machine: &mut Machine| {
        machine.set_annotation(keys::CASCADE, &uid);
        machine.remove_finalizer(FOREGROUND);
    };
    scope.context.machines.update(&mut scope.machine, edit).await?;
    if is_disowned {
        kind.adopt(&mut object, &Owner::from(&*scope.machine)).await?;
    }
    Ok(Step::Done(false))
}

/// Whether anything shows that the deletion is a foreground one.
async fn is_foreground(scope: &Scope<'_>, is_disowned: bool) -> Result<bool> {
    let (context, machine) = (scope.context, &*scope.machine);
    if machine.has_finalizer(FOREGROUND) || machine.annotations().get(keys::CASCADE) == machine.uid().as_ref()
    {
        return Ok(true);
    }
    if !is_disowned {
        return Ok(false);
    }
    // A MachineSet that is being deleted never orphans the objects of the Machines that it deletes.
    if let Some(set) = machine.controller_name::<MachineSet>()
        && context.sets.api.get(&set).await?.is_some_and(|set| set.is_deleting())
    {
        return Ok(true);
    }
    // `--cascade=orphan` would have disowned the bootstrap object too.
    let Some(reference) = &machine.spec.bootstrap.config_ref else { return Ok(false) };
    let Some(kind) = context.providers.installed_kind(reference)? else { return Ok(false) };
    let config = kind.objects.api.get(&Name::of(machine).sibling(&reference.name)).await?;
    Ok(config.is_some_and(|config| config.is_owned_by(machine)))
}

/// Whether the object was once owned by the Machine, and now has no owner reference to it. An object that
/// gave the Machine its provider ID counts as once owned, because earlier releases adopted objects without
/// labelling them.
pub(super) fn was_disowned(scope: &Scope<'_>, object: &ProviderObject) -> bool {
    let owner = Owner::from(&*scope.machine);
    let gave_id = object.provider_id().is_some_and(|id| reported_id(&scope.machine) == Some(&id));
    owner.other_owner(object).is_none()
        && (owner.was_removed_as_owner_of(object) || gave_id && !owner.owns(object))
}

/// Fails if the object is disowned and the API server shows that the Machine is being deleted. Call this
/// before adopting an object. The caches may show the disowned object before they show the Machine's
/// deletion.
pub(in crate::controllers::machine) async fn require_machine_not_deleting(
    scope: &Scope<'_>,
    object: &ProviderObject,
) -> Result<()> {
    if !was_disowned(scope, object) {
        return Ok(());
    }
    let live = scope.context.machines.api.get(&Name::of(&*scope.machine)).await?;
    live.filter(|live| live.uid() == scope.machine.uid() && !live.is_deleting()).map(drop).ok_or(Error::Stale)
}

/// Fails if the API server shows that the infrastructure object is disowned. Call this before a deletion
/// changes anything. The caches may show the Machine's deletion before they show the disowned object.
pub(in crate::controllers::machine) async fn require_current_owner(scope: &Scope<'_>) -> Result<()> {
    if !scope.machine.is_deleting() || removal_state::removal_has_begun(scope) {
        return Ok(());
    }
    let Some(kind) = scope.context.providers.installed_kind(&scope.machine.spec.infrastructure_ref)? else {
        return Ok(());
    };
    let live = kind.objects.api.get(&scope.object_name()).await?;
    if live.is_some_and(|live| !live.is_deleting() && was_disowned(scope, &live)) {
        Err(Error::Stale)
    } else {
        Ok(())
    }
}
