use std::fmt::Display;

use crate::text::{MESSAGE_BYTES, sanitize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a reconcile, or a step of one, could not go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// We acted on an old version of an object, and the API server stopped us. Not worth reporting.
    #[error("the cached view is out of date")]
    Stale,
    /// Names the action, the object and the cause, in words fit for a status.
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

/// The cause of a failed call. It never repeats a response body, which a kubeconfig could aim anywhere.
pub fn describe(error: &kube::Error) -> String {
    let cause = match error {
        // kube wraps any other body in a Status too, with a sentence for its reason.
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
