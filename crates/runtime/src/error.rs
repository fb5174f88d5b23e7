//! The error type of reconciles, and messages for failed API requests.

use std::{fmt::Display, iter::successors, time::Duration};

use kube::core::Status;

use crate::text::{MESSAGE_BYTES, sanitize};

/// A result whose error type is [`Error`](enum@Error) by default.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a reconcile, or one of its steps, failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The reconcile used an old version of an object, for example in a write that ended in a conflict. The
    /// reconcile is retried, and the status does not show the error.
    #[error("the cached view is out of date")]
    Stale,
    /// Any other failure. The message names the action, the object and the cause, and is shown in a
    /// condition.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// A call to the API server failed. `action` completes the sentence "cannot …".
    pub fn api(action: impl Display, error: &kube::Error) -> Self {
        Self::Failed(format!("cannot {action}: {}", describe(error)))
    }
}

impl From<Error> for machinist_actuator::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Stale => Self::Stale,
            Error::Failed(message) => Self::Transient(message),
        }
    }
}

impl From<machinist_actuator::Error> for Error {
    fn from(error: machinist_actuator::Error) -> Self {
        match error {
            machinist_actuator::Error::Stale => Self::Stale,
            other => Self::Failed(other.to_string()),
        }
    }
}

/// Why machinist itself gave up on a response.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing arrived for this long.
    #[error("no answer within {0:?}")]
    Silent(Duration),
    /// Nothing arrived, and an overdue watch has shown that the connections to the server are dead.
    #[error("the connection has stopped answering")]
    ConnectionDead,
    /// A watch could not be started again for this long, for example because every answer asked to retry later.
    #[error("a watch could not be resumed within {0:?}")]
    NotResumed(Duration),
    /// The cluster has sent more than a limit allows. Holds a message that states the limit.
    #[error("{0}")]
    OverLimit(String),
}

impl ClientError {
    /// Whether a request failed with [`OverLimit`](Self::OverLimit).
    pub(crate) fn is_over_limit(error: &kube::Error) -> bool {
        causes(error).any(|cause| matches!(cause.downcast_ref(), Some(Self::OverLimit(_))))
    }
}

impl From<ClientError> for kube::Error {
    fn from(error: ClientError) -> Self {
        Self::Service(error.into())
    }
}

/// Whether a request failed because no API server answered it. A gateway then answers with a 5xx code.
pub(crate) fn is_unanswered(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500,
        kube::Error::Service(_) | kube::Error::HyperError(_) | kube::Error::ReadEvents(_) => {
            !ClientError::is_over_limit(error)
                && !causes(error)
                    .any(|cause| matches!(cause.downcast_ref(), Some(ClientError::NotResumed(_))))
        }
        _ => false,
    }
}

/// Whether a PodDisruptionBudget has refused an eviction. The status code is 429, as for throttling.
pub fn is_refused_by_budget(status: &Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "DisruptionBudget")
}

/// Whether the API server said that the object does not exist. A bare 404 does not: it also comes from a
/// proxy, or for a version that is not served.
pub fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status)
        if status.is_not_found() && status.details.as_ref().is_some_and(|details| !details.name.is_empty()))
}

/// Describes why a request failed. The message never includes a response body other than a Kubernetes
/// `Status`, because an untrusted kubeconfig can point at any server, and the body could be private.
pub fn describe(error: &kube::Error) -> String {
    let cause = match error {
        // kube also wraps a body that is not a `Status` in a `Status`. Its reason is then a sentence, while a
        // real reason is one word.
        kube::Error::Api(status) if !status.reason.contains(' ') => status.message.clone(),
        kube::Error::Api(status) => format!("the server answered HTTP {}", status.code),
        kube::Error::SerdeError(_) => "the answer is not a Kubernetes object".into(),
        other => root_cause(other),
    };
    sanitize(&cause, MESSAGE_BYTES)
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    successors(Some(error), |error| error.source())
}
