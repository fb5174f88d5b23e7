//! Applies the template changes that do not require replacing Machines.

use std::sync::Arc;

use machinist_api::{Machine, MachineSet, Name, machine_set::TemplateMeta};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::Scope;
use crate::{
    group::{Group, OwnedMachines, propagate},
    infrastructure::provider::Owner,
    reconcile::batch,
};

pub(super) fn update(machine: &mut Machine, set: &MachineSet, template_metadata: &TemplateMeta) {
    propagate::fields(machine, &set.spec.template.spec);
    // A deletion hook annotation that was removed from a deleting Machine must not be added again.
    if !machine.is_deleting() {
        propagate::metadata(machine, template_metadata);
    }
}

pub(super) async fn update_machines(scope: &Scope<'_>) -> Result<()> {
    let (set, template_metadata) = (&*scope.group, &propagate::template_metadata(&*scope.group));
    let mut machines = OwnedMachines::cached(scope.context, set).members;
    machines.retain(|machine| set.controls(&**machine));
    batch::try_each(machines, |machine| update_machine_and_clones(scope, template_metadata, machine)).await
}

async fn update_machine_and_clones(
    scope: &Scope<'_>,
    template_metadata: &TemplateMeta,
    mut machine: Arc<Machine>,
) -> Result<()> {
    let (context, name) = (scope.context, Name::of(&*machine));
    context.machines.update(&mut machine, |machine| update(machine, &scope.group, template_metadata)).await?;

    for reference in machine.spec.references().filter(|_| !machine.is_deleting()) {
        // The Machine controller reports an object that is missing or cannot be read.
        let Ok(kind) = context.providers.kind(reference) else { continue };
        let Ok(Some(mut object)) = kind.cached(&name.sibling(&reference.name)) else { continue };
        if Owner::from(&*machine).other_owner(&object).is_none() {
            kind.objects.update(&mut object, |object| propagate::metadata(object, template_metadata)).await?;
        }
    }
    Ok(())
}
