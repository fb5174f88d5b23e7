use std::sync::Arc;

use async_trait::async_trait;
use machinist_actuator::{Credentials, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::builtin::TemplateStatus;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Failure, Fault, Pace};

/// A cloud as a whole.
pub trait Vendor: Send + Sync {
    /// What makes its calls.
    type Driver: Driver;

    /// How often to ask it.
    fn pace(&self) -> Pace;

    /// See [`Cloud::place`](machinist_actuator::Cloud::place).
    fn place(&self, spec: &Value) -> Result<String, Error>;

    /// A driver for a place. Without credentials it uses the controller's own. This does no I/O.
    fn driver(&self, place: &str, credentials: Option<&Credentials>) -> Result<Self::Driver, Error>;
}

/// The calls to one place, with one set of credentials. It neither repeats a call that failed nor waits for a change.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// What it notes about an instance. All of it may be lost.
    type Notes: Default + Send;
    /// How many instances [`look`](Self::look) takes at once.
    const BATCH: usize;

    /// Where its calls go. This is asked around every lookup, so it must be cheap.
    async fn scope(&self) -> Result<String, Failure>;

    /// Fails unless the place exists. This is asked before an instance is first assigned to it.
    async fn admit(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// One answer for each subject, in their order.
    async fn look(&self, subjects: &[Subject<Self::Notes>]) -> Vec<Result<Sighting, Failure>>;

    /// Of instances in which no change is expected, those that are worth a look.
    async fn sift(&self, resting: Vec<Subject<Self::Notes>>) -> Vec<Subject<Self::Notes>> {
        resting
    }

    /// Starts an instance that is missing, or tries again with one that had a setback. However often it is called,
    /// it makes one at most.
    async fn launch(&self, subject: &Subject<Self::Notes>, launch: &Launch) -> Result<Report, Failure>;

    /// Has the cloud begin to remove the instance that the last look found.
    async fn remove(&self, subject: &Subject<Self::Notes>, removal: Removal) -> Result<(), Failure>;

    /// Removes what an instance that is gone has left behind. Names what is still there, if anything is.
    async fn tidy(&self, _subject: &Subject<Self::Notes>) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// See [`Actuator::list`](machinist_actuator::Actuator::list).
    async fn list(&self) -> Result<Vec<Listed>, Failure>;

    /// See [`Actuator::capacity`](machinist_actuator::Actuator::capacity).
    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Failure>;
}

/// An instance, and a driver's notes on it.
pub struct Subject<N> {
    /// As the controller last described it.
    pub instance: Instance,
    /// Kept from call to call.
    pub notes: Arc<Mutex<N>>,
}

/// What one look showed.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The instance, or what to make of its not being there.
    pub found: Result<Report, Absence>,
    /// Why a launch that the cloud had accepted came to nothing.
    pub setback: Option<Failure>,
}

/// What to make of an instance's not being found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    /// It was being removed, in a cloud that shows no final state.
    Expected,
    /// It may be too new to be found.
    Unexplained,
    /// The place that it should be in is not found either.
    Unplaced,
}

impl From<Result<Report, Absence>> for Sighting {
    fn from(found: Result<Report, Absence>) -> Self {
        Self { found, setback: None }
    }
}

/// Decodes the `spec` of an object.
pub fn read_spec<S: DeserializeOwned>(spec: &Value) -> Result<S, Failure> {
    S::deserialize(spec)
        .map_err(|error| Failure::new(Fault::Invalid, format!("its spec cannot be read: {error}")))
}
