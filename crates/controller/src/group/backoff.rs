//! The back-off that a controller stores on a group when it deletes failed Machines. It survives a restart.

use std::time::Duration;

use machinist_api::Time;
use machinist_runtime::clock::doubled;
use serde::{Deserialize, Serialize};

/// The serialized field names are part of the `unregistered-removals` annotation, and must not change.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Backoff {
    /// How many times in a row Machines were deleted, starting at 1.
    #[serde(rename = "round")]
    pub count: u32,
    /// When Machines were last deleted.
    pub at: Time,
    /// A hash of the template at that time. A change to the template resets the back-off.
    #[serde(rename = "template")]
    pub template_hash: u32,
}

impl Backoff {
    /// The back-off after the first deletion.
    pub(crate) fn first(template_hash: u32, now: Time) -> Self {
        Self { count: 1, at: now, template_hash }
    }

    /// The back-off after one more deletion with the same template.
    pub(crate) fn next(self, now: Time) -> Self {
        Self { count: self.count.saturating_add(1), at: now, ..self }
    }

    /// Returns `false` if the template has changed, or if the stored time is in the future.
    pub(crate) fn applies_to(self, template_hash: u32, now: Time) -> bool {
        self.template_hash == template_hash && self.at <= now
    }

    /// Whether `time` is less than `period` after the last deletion.
    pub(crate) fn is_within(self, period: Duration, time: Time) -> bool {
        time.since(self.at) < period
    }

    /// `first` after the first deletion, doubled after each further deletion, and at most `longest`.
    pub(crate) fn delay(self, first: Duration, longest: Duration) -> Duration {
        doubled(first, self.count.saturating_sub(1), longest)
    }
}
