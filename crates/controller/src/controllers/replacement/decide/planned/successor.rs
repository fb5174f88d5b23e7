//! Whether the replacement of a working Machine has arrived.
//!
//! A MachineSet does not know which Machine replaces which, so this counts Machines instead. A scale-down, a rollout or an
//! autoscaler may add and remove Machines at any time.

use machinist_api::Time;
use machinist_runtime::meta::MetaExt;

use crate::controllers::replacement::snapshot::{ObservedGroup, ObservedMachine, ObservedSet};

/// A Machine that waits for its replacement.
pub(super) struct Waiting<'a> {
    pub observed: &'a ObservedMachine,
    /// The set that creates the replacement.
    pub creator: &'a ObservedSet,
    /// A Machine that was created after this time may be the replacement.
    pub newest: Time,
}

impl<'a> Waiting<'a> {
    /// The Machines that may be the replacement.
    pub(super) fn candidates(&self) -> impl Iterator<Item = &'a ObservedMachine> + use<'a> {
        self.creator.kept_since(self.newest)
    }

    /// Whether the Machine's set has no place for it any more, and no replacement either.
    fn has_lost_its_place(&self, group: &ObservedGroup) -> bool {
        !group.is_resizing && group.missing_in(self.creator) == 0 && self.candidates().next().is_none()
    }

    /// Whether a scale-down has taken the replacement, or has cancelled its creation.
    pub(super) fn is_scaled_down(&self, group: &ObservedGroup) -> bool {
        self.has_lost_its_place(group) && !self.is_rolled_over(group)
    }

    /// Whether a rollout has moved the Machine's place to a newer set. Its own set would delete it if it counted again.
    pub(super) fn is_rolled_over(&self, group: &ObservedGroup) -> bool {
        self.has_lost_its_place(group) && self.creator.is_outdated && group.replicas > 0
    }
}

/// Whether `machine`, which is one of `waiting`, may be deleted. Those that were found to be deletable before it must have
/// been removed from `waiting`.
pub(super) fn has_arrived(group: &ObservedGroup, waiting: &[&Waiting<'_>], machine: &Waiting<'_>) -> bool {
    if group.is_resizing {
        return false;
    }
    let available = group.kept().filter(|it| it.is_available()).count();
    if available + waiting.len() > group.replicas {
        return true;
    }
    // The group is short, but perhaps only of a Machine that has nothing to do with this one. That must not block the
    // replacement, or two broken Machines would block each other's.
    let in_set = waiting.iter().filter(|other| other.creator.is(machine.creator)).count();
    let is_unfinished = |it: &&ObservedMachine| {
        let is_starting = it.machine.created() > machine.newest || !it.machine.has_joined();
        it.is_kept && !it.is_available() && (is_starting || it.machine.is_deleting())
    };
    let unfinished =
        group.missing_in(machine.creator) + machine.creator.machines.iter().filter(is_unfinished).count();
    in_set > unfinished && machine.candidates().any(ObservedMachine::is_available)
}
