//! The state of a cache that is not synced.

use std::time::Instant;

use crate::error::Error;

/// A period in which a cache is not synced. An object that is missing from the cache may still exist.
#[derive(Clone, Debug)]
pub struct Outage {
    /// When the outage began.
    pub since: Instant,
    /// Why the list or the watch failed. None if nothing has failed, and the cache is only waiting for a
    /// list.
    pub cause: Option<String>,
    /// Whether the last attempt got no answer from an API server. A refusal is an answer.
    pub is_unanswered: bool,
}

impl Outage {
    pub(super) fn listing() -> Self {
        Self { since: Instant::now(), cause: None, is_unanswered: false }
    }

    /// The cause, or [`Error::Stale`] if nothing has failed. The end of the list triggers another reconcile.
    pub fn cause_or_stale(&self) -> Result<&str, Error> {
        self.cause.as_deref().ok_or(Error::Stale)
    }

    /// The cause, for a message.
    pub fn cause(&self) -> &str {
        self.cause.as_deref().unwrap_or("the API server has not answered yet")
    }
}
