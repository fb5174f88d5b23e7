use std::time::Duration;

use machinist_actuator::Error;

/// Why a call to a cloud failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The kind of failure.
    pub kind: FailureKind,
    /// The text for the Machine's status. It names the call and quotes the cloud's error message.
    pub message: String,
    /// How long to wait before a retry, if known.
    pub retry_after: Option<Duration>,
}

/// Classifies failures by whether and when to retry.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FailureKind {
    /// The call had no effect, and a retry may succeed soon.
    Temporary,
    /// There was no clear response, so the call may have taken effect.
    OutcomeUnknown,
    /// The client-side rate limiter postponed the call, or the cloud is still deleting leftover resources.
    Queued,
    /// A quota or the cloud's capacity is exhausted. A retry may succeed, but not soon.
    OutOfCapacity,
    /// A user must grant a permission or remove a protection in the cloud. The controller cannot watch for
    /// that change.
    Denied,
    /// The same request will never succeed.
    Invalid,
    /// The instance belongs to another object.
    Foreign,
}

impl Failure {
    /// Creates a failure without a `retry_after`.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    /// Converts the failure of a preparatory call into the failure of the main request. The main request was
    /// not sent, so its outcome is not unknown.
    #[must_use]
    pub fn before_request(self) -> Self {
        Self {
            kind: if self.kind == FailureKind::OutcomeUnknown { FailureKind::Temporary } else { self.kind },
            ..self
        }
    }

    /// Whether the failure is likely to end soon, and says nothing about the instance.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FailureKind::Temporary | FailureKind::OutcomeUnknown | FailureKind::Queued)
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message, .. }: Failure) -> Self {
        match kind {
            FailureKind::Temporary
            | FailureKind::OutcomeUnknown
            | FailureKind::Queued
            | FailureKind::OutOfCapacity => Self::Transient(message),
            FailureKind::Denied | FailureKind::Invalid => Self::Blocked(message),
            FailureKind::Foreign => Self::Foreign(message),
        }
    }
}
