use std::time::Duration;

use machinist_actuator::Error;

/// Why a call to a cloud failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// What sort of failure it is.
    pub fault: Fault,
    /// For the Machine's status: the call, and the cloud's own words.
    pub message: String,
    /// When to ask again, if the cloud has said.
    pub retry_after: Option<Duration>,
}

/// Failures, sorted by whether and when to try again.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    /// Nothing was done, and a try soon may work.
    Busy,
    /// No clear answer came, so it may have been done all the same.
    Unsure,
    /// It was not sent, to stay within a rate limit.
    Queued,
    /// A quota or the cloud's capacity has run out. That heals, slowly.
    Shortage,
    /// A person must grant a permission or lift a protection, in a place that we cannot watch.
    Denied,
    /// The same request will never work.
    Invalid,
    /// The instance is someone else's.
    Foreign,
}

impl Failure {
    /// One that comes with no advice on when to ask again.
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into(), retry_after: None }
    }

    /// The same failure, of a call that only prepared for another, which was therefore not made.
    #[must_use]
    pub fn beforehand(self) -> Self {
        Self { fault: if self.fault == Fault::Unsure { Fault::Busy } else { self.fault }, ..self }
    }

    /// Whether it says nothing about the instance, and is likely to pass.
    pub fn is_passing(&self) -> bool {
        matches!(self.fault, Fault::Busy | Fault::Unsure | Fault::Queued)
    }
}

impl From<Failure> for Error {
    fn from(Failure { fault, message, .. }: Failure) -> Self {
        match fault {
            Fault::Busy | Fault::Unsure | Fault::Queued | Fault::Shortage => Self::Transient(message),
            Fault::Denied | Fault::Invalid => Self::Blocked(message),
            Fault::Foreign => Self::Foreign(message),
        }
    }
}
