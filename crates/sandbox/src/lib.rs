//! A real Kubernetes control plane on loopback, for the demo and the tests. It needs no Docker and no root.

mod control_plane;
mod daemon;
mod kubectl;
mod pki;
mod tools;

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

pub use control_plane::ControlPlane;
pub use daemon::Daemon;
pub use kubectl::Kubectl;
use machinist_actuator_local::Process;
use rustix::process::Signal;
pub use tools::Tools;

/// Set for the command that `sandbox exec` runs: the directory of its control plane.
pub const DIR_VARIABLE: &str = "SANDBOX_DIR";

/// Kills the local instances under `state_dir`, which would otherwise outlive their controller.
pub fn kill_instances(state_dir: &Path) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    for process in Process::running(state_dir)? {
        while process.is_running()? {
            if Instant::now() > deadline {
                return Err(io::Error::other(format!("cannot kill {process:?}")));
            }
            process.signal(Signal::KILL)?;
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(())
}
