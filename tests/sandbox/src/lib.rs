//! A real Kubernetes control plane on loopback, for the demo, the tests and the benchmark. It needs no Docker
//! and no root.

mod control_plane;
mod daemon;
mod kubectl;
mod pki;
mod tools;
mod user;

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

pub use control_plane::{ControlPlane, free_port};
pub use daemon::Daemon;
pub use kubectl::Kubectl;
use machinist_actuator_local::Process;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
pub use tools::Tools;
pub use user::User;

/// Set for the command that `sandbox exec` runs: the directory of its control plane.
pub const DIR_VARIABLE: &str = "SANDBOX_DIR";

/// What a shell reports for a program that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// Resolves at SIGINT, SIGTERM or SIGHUP. Every child process is stopped by a `Drop`, so the caller only
/// needs to drop its work.
pub fn interruption() -> io::Result<impl Future<Output = ()>> {
    let mut signals =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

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
