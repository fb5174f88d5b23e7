//! An actuator for demos and tests. Each instance is a process that outlives the controller and acts as a
//! simulated kubelet: it registers a Node, sends heartbeats, and updates the status of Pods without running
//! them.
//!
//! Nothing read from a cluster reaches the process's command line, and bootstrap data is never run.

mod actuator;
mod config;
mod kubelet;
mod process;

pub use actuator::LocalActuator;
pub use kubelet::run_instance;
pub use process::Process;

/// The program given to [`LocalActuator::new`] must call [`run_instance`] when it is run with this
/// subcommand.
pub const SUBCOMMAND: &str = "local-instance";
