//! The changes to a template that reach its Machines without replacing them.

use std::sync::Arc;

use machinist_api::{Machine, MachineSet, Name, machine_set::TemplateMeta};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::Scope;
use crate::{
    group::{Census, Group, inherit},
    infrastructure::provider::Owner,
    reconcile::batch,
};

pub(super) fn update(machine: &mut Machine, set: &MachineSet, legacy: &TemplateMeta) {
    inherit::fields(machine, &set.spec.template.spec);
    // A hook that has been lifted from a deleting Machine must not come back.
    if !machine.is_deleting() {
        inherit::metadata(machine, legacy);
    }
}

pub(super) async fn hand_down(scope: &Scope<'_>) -> Result<()> {
    let (set, legacy) = (&*scope.group, inherit::legacy(&*scope.group));
    let mut machines = Census::cached(scope.context, set).members;
    machines.retain(|machine| set.controls(&**machine));
    batch::try_all(machines.into_iter().map(|machine| hand_to(scope, &legacy, machine)).collect()).await
}

async fn hand_to(scope: &Scope<'_>, legacy: &TemplateMeta, mut machine: Arc<Machine>) -> Result<()> {
    let (context, name) = (scope.context, Name::of(&*machine));
    context.machines.update(&mut machine, |machine| update(machine, &scope.group, legacy)).await?;

    for reference in machine.spec.references().filter(|_| !machine.is_deleting()) {
        // The Machine reports on objects that cannot be had.
        let Ok(kind) = context.providers.kind(reference) else { continue };
        let Ok(Some(mut object)) = kind.cached(&name.sibling(&reference.name)) else { continue };
        if Owner::from(&*machine).other_owner(&object).is_none() {
            kind.objects.update(&mut object, |object| inherit::metadata(object, legacy)).await?;
        }
    }
    Ok(())
}
