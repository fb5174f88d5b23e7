//! The annotations and the causes of a replacement: the removal of a Machine that nobody deleted.

use std::fmt;

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Machine, Time};

/// Annotation on a Machine, any value except `false`: bring up a replacement, and then delete this Machine.
pub const REPLACE: &str = "machinist.cluster.x-k8s.io/replace";
/// Annotation on a Machine, its Node or one of its Pods, any value except `false`: do not replace the Machine
/// for its age or in a rollout, delay its replacement for maintenance, and take it last in a scale-down.
pub const DO_NOT_DISRUPT: &str = "machinist.cluster.x-k8s.io/do-not-disrupt";
/// Annotation that the controller sets on a Machine. See [`Started`].
pub const STARTED: &str = "machinist.cluster.x-k8s.io/replacement-started";

/// Why a Machine is replaced. It is the reason of the Machine's condition `Replacing`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
#[expect(missing_docs, reason = "the manual explains them, and a comment would be copied into the schema")]
pub enum Cause {
    InstanceGone,
    ProviderFailure,
    Unhealthy,
    Requested,
    Rollout,
    MaxAge,
    Maintenance,
    Interruption,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 8] = [
        Self::InstanceGone,
        Self::ProviderFailure,
        Self::Unhealthy,
        Self::Requested,
        Self::Rollout,
        Self::MaxAge,
        Self::Maintenance,
        Self::Interruption,
    ];

    /// The name in a condition, an annotation or a metric.
    pub fn name(self) -> &'static str {
        match self {
            Self::InstanceGone => "InstanceGone",
            Self::ProviderFailure => "ProviderFailure",
            Self::Unhealthy => "Unhealthy",
            Self::Requested => "Requested",
            Self::Rollout => "Rollout",
            Self::MaxAge => "MaxAge",
            Self::Maintenance => "Maintenance",
            Self::Interruption => "Interruption",
        }
    }

    /// The cause that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }

    /// Whether the Machine has failed. It is then deleted before its replacement is created.
    pub fn is_repair(self) -> bool {
        matches!(self, Self::InstanceGone | Self::ProviderFailure | Self::Unhealthy)
    }

    /// Whether the Machine is deleted only once its replacement is available.
    pub fn replaces_first(self) -> bool {
        matches!(self, Self::Requested | Self::MaxAge | Self::Maintenance)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The record that the replacement of a working Machine has started. It is stored as the two fields, separated by a
/// space.
///
/// If the cause [replaces first](Cause::replaces_first), the Machine no longer counts towards `replicas`, so its group
/// creates another. For a rollout, the record says that every DisruptionPolicy has allowed the Machine's deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Started {
    /// Why the Machine is replaced.
    pub cause: Cause,
    /// When the group's newest Machine was created. A Machine that is created later may be the replacement.
    pub newest: Time,
}

impl Started {
    /// The record on this Machine, if it has a valid one.
    pub fn of(machine: &Machine) -> Option<Self> {
        let (cause, newest) = machine.annotations().get(STARTED)?.split_once(' ')?;
        let cause = Cause::named(cause).filter(|cause| cause.replaces_first() || *cause == Cause::Rollout)?;
        Some(Self { cause, newest: newest.to_owned().try_into().ok()? })
    }
}

impl fmt::Display for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.cause, self.newest)
    }
}

impl Machine {
    /// Whether another Machine has taken, or is about to take, this Machine's place among its group's replicas. After
    /// an interruption notice, that is so from the start of any deletion.
    pub fn is_being_replaced(&self) -> bool {
        let is_deleting = self.metadata.deletion_timestamp.is_some();
        Started::of(self).is_some_and(|started| started.cause.replaces_first())
            || is_deleting && self.has_joined() && self.interruption().is_some()
    }

    /// Whether every DisruptionPolicy that selects this Machine has allowed a rollout to delete it.
    pub fn has_rollout_turn(&self) -> bool {
        Started::of(self).is_some_and(|started| started.cause == Cause::Rollout)
    }
}
