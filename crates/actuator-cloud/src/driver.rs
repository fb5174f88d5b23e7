use std::sync::Arc;

use async_trait::async_trait;
use machinist_actuator::{Credentials, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::builtin::TemplateStatus;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Failure, FailureKind, PollConfig};

/// A cloud vendor, such as EC2. A vendor creates one [`Driver`] for each place (a region or a resource group)
/// and set of credentials.
pub trait Vendor: Send + Sync {
    /// The type that makes the vendor's API calls.
    type Driver: Driver;

    /// How often to poll the vendor's API.
    fn poll_config(&self) -> PollConfig;

    /// See [`Cloud::place`](machinist_actuator::Cloud::place).
    fn place(&self, spec: &Value) -> Result<String, Error>;

    /// Creates a driver for a place. Without `credentials`, the driver uses the controller's own credentials.
    /// This method does no I/O.
    fn driver(&self, place: &str, credentials: Option<&Credentials>) -> Result<Self::Driver, Error>;
}

/// Makes the API calls for one place, with one set of credentials. A driver never retries a failed call, and
/// never waits for an instance to change.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// What the driver remembers about an instance between calls. This state is only in memory, and may be
    /// lost at any time.
    type DriverState: Default + Send;
    /// The maximum number of instances in one call to [`poll`](Self::poll).
    const BATCH_SIZE: usize;

    /// Returns the scope of the driver's calls, such as an account and region. This method is called before
    /// and after every poll, so it must be cheap.
    async fn scope(&self) -> Result<String, Failure>;

    /// Fails unless the place exists. This method is called before an instance is first assigned to the
    /// place.
    async fn check_place_exists(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Reads the state of the instances. Returns one result for each instance, in the same order.
    async fn poll(
        &self,
        instances: &[TrackedInstance<Self::DriverState>],
    ) -> Vec<Result<Observation, Failure>>;

    /// Selects which idle instances need a poll. An instance is idle when no change of its state is expected.
    async fn filter_idle(
        &self,
        idle: Vec<TrackedInstance<Self::DriverState>>,
    ) -> Vec<TrackedInstance<Self::DriverState>> {
        idle
    }

    /// Launches an instance that does not exist, or retries a launch that failed after the cloud accepted it.
    /// Repeating the call never creates a second instance.
    async fn launch(
        &self,
        tracked: &TrackedInstance<Self::DriverState>,
        launch: &Launch,
    ) -> Result<Report, Failure>;

    /// Asks the cloud to start removing the instance that the last poll found.
    async fn remove(
        &self,
        tracked: &TrackedInstance<Self::DriverState>,
        removal: Removal,
    ) -> Result<(), Failure>;

    /// Removes the resources, such as disks, that remain after the instance is gone. Returns a message that
    /// names the resources that still exist, if there are any.
    async fn clean_up(
        &self,
        _tracked: &TrackedInstance<Self::DriverState>,
    ) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// See [`Actuator::list`](machinist_actuator::Actuator::list).
    async fn list(&self) -> Result<Vec<Listed>, Failure>;

    /// See [`Actuator::capacity`](machinist_actuator::Actuator::capacity).
    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Failure>;
}

/// An instance that is being polled, and the driver's state for the instance.
pub struct TrackedInstance<S> {
    /// The instance, as given in the controller's latest call.
    pub instance: Instance,
    /// What the driver remembers about the instance between calls.
    pub driver_state: Arc<Mutex<S>>,
}

/// The result of polling one instance.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The instance's status, or the circumstances in which the instance was not found.
    pub found: Result<Report, NotFound>,
    /// The error of a launch that failed after the cloud had accepted it.
    pub launch_failure: Option<Failure>,
}

/// The circumstances in which an instance was not found. They decide how soon the instance counts as gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotFound {
    /// The instance was being removed, in a cloud that has no final state such as `terminated`.
    AfterRemoval,
    /// There is no known reason. The instance may be too new for the API to return it.
    Unexplained,
    /// The place that should contain the instance, such as its resource group, was not found either.
    PlaceMissing,
}

impl From<Result<Report, NotFound>> for Observation {
    fn from(found: Result<Report, NotFound>) -> Self {
        Self { found, launch_failure: None }
    }
}

/// Decodes the `spec` of an object.
pub fn parse_spec<S: DeserializeOwned>(spec: &Value) -> Result<S, Failure> {
    S::deserialize(spec)
        .map_err(|error| Failure::new(FailureKind::Invalid, format!("the spec is not valid: {error}")))
}
