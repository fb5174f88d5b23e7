//! Where instances come from: outside providers and built-in actuators, both behind the `Actuator` trait.

pub(crate) mod builtin;
pub(crate) mod instrumented;
pub(crate) mod provider;

use std::time::Duration;

/// How soon to ask again about an instance that was not found. An actuator sends no notification for such an
/// instance.
pub(crate) const RETRY_WHEN_NOT_FOUND: Duration = Duration::from_secs(5);
