//! The boundary between the Machine controller and whatever runs its instances.
//!
//! An [`Actuator`] keeps nothing in memory that it cannot do without: the process may be killed between any
//! two calls, and the next one must find the same instance. [`conformance::check`] tests that, and the rest.

mod cloud;
pub mod conformance;
mod instance;
mod notifier;
mod report;

use async_trait::async_trait;
pub use cloud::{Cloud, Credentials};
pub use instance::{Instance, Launch, Removal, Token};
use machinist_api::builtin::TemplateStatus;
pub use notifier::{Notifications, Notifier};
pub use report::{Listed, Report, State};
use serde_json::Value;

/// Creates, observes and deletes instances of one kind.
///
/// No call waits for an instance to change state. When one that was last reported as neither gone nor
/// absent does change, the actuator says so through the [`Notifier`] that it was built with.
#[async_trait]
pub trait Actuator: Send + Sync {
    /// Where new instances go, such as an account and region. It is stored before the first
    /// [`create`](Self::create), because an instance that is missing from another scope is not gone.
    async fn scope(&self) -> Result<String, Error>;

    /// Starts the instance unless it has been started before. Repeating the call never makes a second one.
    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error>;

    /// Says what state the instance is in, and changes nothing.
    async fn observe(&self, instance: &Instance) -> Result<Report, Error>;

    /// Removes the instance and all that was made for it, even if it never got as far as running.
    /// The caller repeats this until it reports [`State::Gone`] or [`State::Absent`].
    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error>;

    /// The resources and the platform of a Node made from this spec. The autoscaler needs them to scale a group up
    /// from zero. Empty if they are not known.
    async fn capacity(&self, _spec: &Value) -> Result<TemplateStatus, Error> {
        Ok(TemplateStatus::default())
    }

    /// Every instance in its scope that has our tags and is not gone. Only a [`Cloud`]'s actuators are asked.
    async fn list(&self) -> Result<Vec<Listed>, Error> {
        Ok(Vec::new())
    }
}

/// Why a call failed, sorted by what the caller does next. Users read the text in the Machine's status.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It may heal by itself: try again, with back-off.
    #[error("{0}")]
    Transient(String),
    /// The actuator's view was out of date, and it did nothing: try again soon, and report nothing.
    #[error("the actuator's view is out of date")]
    Stale,
    /// Someone must change the spec, a permission or a setting: report it, and wait.
    #[error("{0}")]
    Blocked(String),
    /// The instance is someone else's, and was left alone: neither it nor its Node is the caller's to remove.
    #[error("{0}")]
    Foreign(String),
}
