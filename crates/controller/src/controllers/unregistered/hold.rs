//! What is written on a victim before it is deleted, and taken off again.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine,
    unregistered::{FINALIZER, FORCED, HELD_FOR},
};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::plan::Hold;
use crate::context::Context;

/// Every change to a group's count raises its generation, so a stamp can be paid for only once.
pub(super) fn stamp(group: &impl Resource) -> String {
    format!("{} {}", group.uid().unwrap_or_default(), group.meta().generation.unwrap_or_default())
}

pub(super) fn of(machine: &Machine, group: &impl Resource) -> Option<Hold> {
    let is_open = || machine.annotations().get(HELD_FOR) == Some(&stamp(group));
    machine.has_finalizer(FINALIZER).then(|| if is_open() { Hold::Open } else { Hold::Closed })
}

/// Whether [`lift`] has anything to do. A deletion that was to be forced stays so.
pub(super) fn is_on(machine: &Machine) -> bool {
    machine.has_finalizer(FINALIZER) || machine.is_annotated(FORCED) && !machine.is_deleting()
}

/// Without a `stamp` it is not held.
pub(super) fn prepare(machine: &mut Machine, stamp: Option<&str>, is_forced: bool) {
    match stamp {
        Some(_) => machine.add_finalizer(FINALIZER),
        None => machine.remove_finalizer(FINALIZER),
    }
    machine.set_annotation(HELD_FOR, stamp.unwrap_or_default());
    machine.set_annotation(FORCED, if is_forced { "true" } else { "" });
}

pub(super) async fn lift(context: &Context, mut machine: Arc<Machine>) -> Result<()> {
    let is_forced = machine.is_annotated(FORCED) && machine.is_deleting();
    context.machines.update(&mut machine, |machine| prepare(machine, None, is_forced)).await
}
