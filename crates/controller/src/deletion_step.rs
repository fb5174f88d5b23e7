//! The steps of a Machine's deletion, as metrics and `machinist status` name them.

use machinist_api::{
    Machine,
    condition::{Truth, reasons, types},
    machine::{FINALIZER, FORCE_DELETE},
};
use machinist_runtime::meta::MetaExt;

/// Whether it is to skip the drain and the volumes, and have its power cut.
pub fn is_forced(machine: &Machine) -> bool {
    machine.is_annotation_enabled(FORCE_DELETE)
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum DeletionStep {
    PreDrainHooks,
    Drain,
    Volumes,
    PreTerminateHooks,
    Instance,
    Node,
    TidyUp,
}

impl DeletionStep {
    pub const ALL: [Self; 7] = [
        Self::PreDrainHooks,
        Self::Drain,
        Self::Volumes,
        Self::PreTerminateHooks,
        Self::Instance,
        Self::Node,
        Self::TidyUp,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::PreDrainHooks => "pre_drain_hooks",
            Self::Drain => "drain",
            Self::Volumes => "volumes",
            Self::PreTerminateHooks => "pre_terminate_hooks",
            Self::Instance => "instance",
            Self::Node => "node",
            Self::TidyUp => "tidy_up",
        }
    }

    /// The one that waits for this reason. Upstream gives the same reasons.
    pub fn of_reason(reason: &str) -> Option<Self> {
        Some(match reason {
            reasons::WAITING_FOR_PRE_DRAIN_HOOK => Self::PreDrainHooks,
            reasons::DRAINING_NODE => Self::Drain,
            reasons::WAITING_FOR_VOLUME_DETACH => Self::Volumes,
            reasons::WAITING_FOR_PRE_TERMINATE_HOOK => Self::PreTerminateHooks,
            reasons::WAITING_FOR_INFRASTRUCTURE_DELETION => Self::Instance,
            reasons::DELETING_NODE => Self::Node,
            reasons::WAITING_FOR_BOOTSTRAP_DELETION => Self::TidyUp,
            _ => return None,
        })
    }

    /// None if something else holds it, such as a failure, a pause or another's finalizer.
    pub(crate) fn holding(machine: &Machine) -> Option<Self> {
        let is_paused = machine.condition(types::PAUSED).is_some_and(|pause| pause.status == Truth::True);
        let deleting =
            machine.condition(types::DELETING).filter(|_| !is_paused && machine.has_finalizer(FINALIZER));
        Self::of_reason(&deleting?.reason)
    }
}
