//! An actuator for trying and testing. Each instance is a process that outlives the controller and acts as
//! a hollow kubelet: it registers a Node, heartbeats, and says that Pods start and finish.
//!
//! Nothing read from a cluster reaches the process's command line, and bootstrap data is never run.

mod actuator;
mod kubelet;
mod process;
mod record;

pub use actuator::LocalActuator;
pub use kubelet::run_instance;
pub use process::Process;

/// The subcommand by which the program given to [`LocalActuator::new`] must call [`run_instance`].
pub const SUBCOMMAND: &str = "local-instance";
