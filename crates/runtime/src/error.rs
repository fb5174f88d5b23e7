//! The error type of reconciles, and messages for failed API requests.

use std::fmt::Display;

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
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    };
    sanitize(&cause, MESSAGE_BYTES)
}
