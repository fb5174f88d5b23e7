//! The steps of a Machine's deletion, as metrics and `machinist status` name them, and whether the deletion
//! is forced.

use machinist_api::{
    Machine,
    condition::{Truth, reasons, types},
    machine::{FINALIZER, FORCE_DELETE},
};
use machinist_runtime::meta::MetaExt;

/// Whether the Machine has the `force-delete` annotation. Its deletion then skips the drain and the wait for
/// volumes, and stops the instance without a graceful shutdown.
pub fn is_forced(machine: &Machine) -> bool {
    machine.is_annotation_enabled(FORCE_DELETE)
}

/// A step of a Machine's deletion. The variants are in the order in which the steps run.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum DeletionStep {
    /// Wait for the pre-drain hooks to be removed.
    PreDrainHooks,
    /// Cordon the Node and evict its Pods.
    Drain,
    /// Wait for the Node's volumes to detach.
    Volumes,
    /// Wait for the pre-terminate hooks to be removed.
    PreTerminateHooks,
    /// Delete the instance, and wait until it is gone.
    Instance,
    /// Delete the Node.
    Node,
    /// Delete the Machine's remaining objects, such as its bootstrap config.
    CleanUp,
}

impl DeletionStep {
    /// All steps, in order.
    pub const ALL: [Self; 7] = [
        Self::PreDrainHooks,
        Self::Drain,
        Self::Volumes,
        Self::PreTerminateHooks,
        Self::Instance,
        Self::Node,
        Self::CleanUp,
    ];

    /// The value of the `step` label in the metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::PreDrainHooks => "pre_drain_hooks",
            Self::Drain => "drain",
            Self::Volumes => "volumes",
            Self::PreTerminateHooks => "pre_terminate_hooks",
            Self::Instance => "instance",
            Self::Node => "node",
            Self::CleanUp => "tidy_up",
        }
    }

    /// The step that a reason of the `Deleting` condition belongs to. The Cluster API manager uses the same
    /// reasons.
    pub fn of_reason(reason: &str) -> Option<Self> {
        Some(match reason {
            reasons::WAITING_FOR_PRE_DRAIN_HOOK => Self::PreDrainHooks,
            reasons::DRAINING_NODE => Self::Drain,
            reasons::WAITING_FOR_VOLUME_DETACH => Self::Volumes,
            reasons::WAITING_FOR_PRE_TERMINATE_HOOK => Self::PreTerminateHooks,
            reasons::WAITING_FOR_INFRASTRUCTURE_DELETION => Self::Instance,
            reasons::DELETING_NODE => Self::Node,
            reasons::WAITING_FOR_BOOTSTRAP_DELETION => Self::CleanUp,
            _ => return None,
        })
    }

    /// The step that the Machine's deletion is waiting in. Returns `None` if the deletion is blocked by
    /// something else, such as an error, a pause or another controller's finalizer.
    pub(crate) fn current(machine: &Machine) -> Option<Self> {
        let is_paused = machine.condition(types::PAUSED).is_some_and(|pause| pause.status == Truth::True);
        let deleting =
            machine.condition(types::DELETING).filter(|_| !is_paused && machine.has_finalizer(FINALIZER));
        Self::of_reason(&deleting?.reason)
    }
}
