//! Noticing `--cascade=orphan` on a Machine.
//!
//! The finalizer `orphan` lasts for milliseconds, and a controller that was down never sees it. What lasts is that the
//! infrastructure object has lost its owner reference.

use kube::ResourceExt;
use machinist_api::Name;

use super::{Pass, record};
use crate::{
    error::{Error, Result},
    meta::MetaExt,
    provider::{Owner, ProviderObject},
    safeguard,
    step::{Step, proceed},
};

/// Once the instance is going, it is too late.
pub(super) fn is_requested(pass: &Pass<'_>) -> Result<Step<bool>> {
    if record::end_has_begun(pass) {
        return Ok(Step::Done(false));
    }
    proceed!(safeguard::not_orphaning(&*pass.machine));
    // The next step reports on a kind that cannot be had.
    let Ok(kind) = pass.context.providers.kind(&pass.machine.spec.infrastructure_ref) else {
        return Ok(Step::Done(false));
    };
    Ok(Step::Done(
        kind.cached(&pass.object_name())?.is_some_and(|it| !it.is_deleting() && was_disowned(pass, &it)),
    ))
}

/// A Machine that has been provisioned has adopted its objects, even if that left no label.
pub(super) fn was_disowned(pass: &Pass<'_>, object: &ProviderObject) -> bool {
    let owner = Owner::from(&*pass.machine);
    owner.rival(object).is_none()
        && (owner.has_lost(object) || pass.status.is_provisioned() && !owner.owns(object))
}

/// Comes before adopting an object again. Its loss of the owner may reach us before the Machine's deletion does.
pub(in crate::machine) async fn require_standing_machine(
    pass: &Pass<'_>,
    object: &ProviderObject,
) -> Result<()> {
    if !was_disowned(pass, object) {
        return Ok(());
    }
    let live = pass.context.machines.fetch(&Name::of(&*pass.machine)).await?;
    live.filter(|live| live.uid() == pass.machine.uid() && !live.is_deleting()).map(drop).ok_or(Error::Stale)
}

/// Comes before the first act of a deletion. The Machine's deletion may reach us before that loss does.
pub(in crate::machine) async fn require_current_owner(pass: &Pass<'_>) -> Result<()> {
    if !pass.machine.is_deleting() || record::end_has_begun(pass) {
        return Ok(());
    }
    let Ok(kind) = pass.context.providers.kind(&pass.machine.spec.infrastructure_ref) else { return Ok(()) };
    let live = kind.objects.fetch(&pass.object_name()).await?;
    if live.is_some_and(|live| !live.is_deleting() && was_disowned(pass, &live)) {
        Err(Error::Stale)
    } else {
        Ok(())
    }
}
