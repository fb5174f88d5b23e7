//! Where instances come from: outside providers and built-in actuators, both behind the `Actuator` trait.

pub(crate) mod builtin;
pub(crate) mod instrumented;
pub(crate) mod provider;
