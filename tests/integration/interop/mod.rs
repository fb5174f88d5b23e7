//! Other projects' programs, unmodified. `hack/interop` runs these tests, and says where the programs come from.

mod autoscaler;
mod clusterctl;
mod kubeadm;

use std::{env, path::PathBuf, process::Command};

use machinist_sandbox::Daemon;

use crate::world::*;

fn path(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run this with hack/interop"))
        .into()
}

/// The program in `variable`, as this world's administrator, and with nothing of the user's environment.
fn program(world: &World, variable: &str) -> Command {
    let mut command = Command::new(path(variable));
    command
        .env_clear()
        .env("HOME", &world.dir)
        .arg(format!("--kubeconfig={}", world.kubectl.kubeconfig().display()));
    command
}

/// A program in the background, whose log is shown if the test fails.
struct Running(Daemon);

impl Running {
    fn start(world: &World, command: &mut Command) -> Self {
        Self(Daemon::start(command, world.dir.join("interop.log")).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.log_tail());
        }
    }
}

/// Leaves no Node for the next test's autoscaler to find.
async fn clear_up(world: &World) {
    world.delete(DEPLOYMENT, "g").await;
    world.until_gone(DEPLOYMENT, "g").await;
}
