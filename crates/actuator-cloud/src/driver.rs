use std::sync::Arc;

use async_trait::async_trait;
use machinist_actuator::{Announcement, Credentials, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::{
    builtin::TemplateStatus,
    launch::{Attempt, Candidate},
};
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

    /// Reads the notices of one kind for any number of running instances. Returns one result for each
    /// instance, in the same order, or no results if the cloud's API has no such notices. The result for an
    /// instance whose call failed temporarily is [`Announcement::Unknown`].
    async fn announcements(
        &self,
        _kind: NoticeKind,
        _instances: &[TrackedInstance<Self::DriverState>],
    ) -> Vec<Announcement> {
        Vec::new()
    }

    /// See [`Actuator::image_reference`](machinist_actuator::Actuator::image_reference).
    fn image_reference(&self, _spec: &Value) -> Option<String> {
        None
    }

    /// See [`Actuator::resolve_image`](machinist_actuator::Actuator::resolve_image).
    async fn resolve_image(&self, reference: &str) -> Result<String, Failure> {
        Ok(reference.into())
    }

    /// Returns what the spec allows in the Machine's failure domain, or fails if it allows nothing there. This
    /// method is called in every reconcile until the instance exists, so it must cache its API calls.
    async fn candidates(&self, launch: &Launch) -> Result<Candidates, Failure>;

    /// Launches an instance that does not exist, or continues after a poll reported a
    /// [launch failure](Observation::launch_failure). Repeating an attempt never creates a second instance. A
    /// later attempt begins only after every earlier one was [refused](Failure::rules_out), and the driver
    /// first removes whatever those attempts left in the cloud.
    async fn launch(
        &self,
        tracked: &TrackedInstance<Self::DriverState>,
        launch: &Launch,
        attempt: &Attempt,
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

    /// See [`Actuator::leftovers`](machinist_actuator::Actuator::leftovers).
    async fn leftovers(&self, _instance: &Instance) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }

    /// Returns the [capacity](machinist_actuator::Actuator::capacity) of each instance type that the spec
    /// allows.
    async fn capacities(&self, spec: &Value) -> Result<Vec<TemplateStatus>, Failure>;
}

/// The ways in which an instance may be launched.
#[derive(Clone, Debug, Default)]
pub struct Candidates {
    /// The candidates, in the order in which they are tried.
    pub in_order: Vec<Candidate>,
    /// The other settings that a refusal may depend on, such as a maximum price or a placement group, in any
    /// format. A refusal is shared only between launches that have the same constraints.
    pub constraints: String,
}

/// The kinds of notice that a cloud may give about a running instance.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum NoticeKind {
    /// See [`Report::interruption`]. Only interruptible instances are asked about.
    Interruption,
    /// See [`Report::maintenance`].
    Maintenance,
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
    /// The error of a launch that failed after the cloud had accepted it. While this is set, the driver's
    /// `launch` is called again, unless the instance is gone. It may [rule out](Failure::rules_out)
    /// candidates only if it is the error of the instance's [stored attempt](Instance::attempt).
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
