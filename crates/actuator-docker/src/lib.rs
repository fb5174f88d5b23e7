//! An actuator whose instances are containers like kind's nodes: privileged, with systemd and a real kubelet.
//!
//! Whoever may have one made is root on the engine's host, so no object can choose the engine, and only the
//! namespaces that the controller names are served.

mod actuator;
mod blueprint;
mod engine;
mod events;
mod jobs;
mod labels;

pub use actuator::ContainerActuator;
pub use engine::{EngineAddress, InvalidAddress};

/// Inside a container, this prints its provider ID.
pub const PROVIDER_ID_COMMAND: &str = "cat /etc/machinist/provider-id";
