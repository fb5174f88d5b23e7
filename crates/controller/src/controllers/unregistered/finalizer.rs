//! The finalizer and the annotations that are set on a Machine before it is deleted, and removed afterwards.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine,
    unregistered::{FINALIZER, FORCED, HELD_FOR},
};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::plan::FinalizerState;
use crate::context::Context;

/// The group's UID and generation, which are stored on the Machine. Every change to `replicas` raises the
/// generation, so `replicas` cannot be lowered twice for the same Machine.
pub(super) fn group_generation(group: &impl Resource) -> String {
    format!("{} {}", group.uid().unwrap_or_default(), group.meta().generation.unwrap_or_default())
}

/// Returns `None` if the Machine does not have the finalizer.
pub(super) fn state(machine: &Machine, group: &impl Resource) -> Option<FinalizerState> {
    let is_current = || machine.annotations().get(HELD_FOR) == Some(&group_generation(group));
    machine
        .has_finalizer(FINALIZER)
        .then(|| if is_current() { FinalizerState::Current } else { FinalizerState::Outdated })
}

/// Whether [`remove`] would change the Machine. A deleting Machine keeps the annotation for forced removal.
pub(super) fn is_set(machine: &Machine) -> bool {
    machine.has_finalizer(FINALIZER) || machine.is_annotated(FORCED) && !machine.is_deleting()
}

/// Sets the finalizer and the annotations. If `generation` is `None`, the finalizer is removed.
pub(super) fn prepare(machine: &mut Machine, generation: Option<&str>, is_forced: bool) {
    match generation {
        Some(_) => machine.add_finalizer(FINALIZER),
        None => machine.remove_finalizer(FINALIZER),
    }
    machine.set_annotation(HELD_FOR, generation.unwrap_or_default());
    machine.set_annotation(FORCED, if is_forced { "true" } else { "" });
}

pub(super) async fn remove(context: &Context, mut machine: Arc<Machine>) -> Result<()> {
    let is_forced = machine.is_annotated(FORCED) && machine.is_deleting();
    context.machines.update(&mut machine, |machine| prepare(machine, None, is_forced)).await
}
