//! Tests with other projects' unmodified binaries. `hack/interop` runs these tests, and documents where the
//! binaries come from.

mod autoscaler;
mod clusterctl;
mod handover;
mod kubeadm;
mod kubeadm_control_plane;
mod management;
mod manager;
mod moves;
mod provider;
mod simulated;
mod vsphere;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use machinist_sandbox::{Daemon, free_port};

use crate::env::*;

fn path(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: see CONTRIBUTING.md")).into()
}

/// Returns a command for the binary that the environment variable `variable` names. The command uses the
/// admin kubeconfig, and inherits no environment variables.
fn program(env: &TestEnv, variable: &str) -> Command {
    let mut command = Command::new(path(variable));
    command
        .env_clear()
        .env("HOME", &env.dir)
        .arg(format!("--kubeconfig={}", env.kubectl.kubeconfig().display()));
    command
}

/// Returns the command for a Cluster API manager, and the port on which the manager serves its webhooks.
fn manager(env: &TestEnv, variable: &str) -> (Command, u16) {
    let (mut command, port) = (program(env, variable), free_port().unwrap());
    command.args(["--namespace", &env.namespace, "--health-addr=127.0.0.1:0", "--diagnostics-address=0"]);
    serve_webhooks(env, &mut command, port);
    (command, port)
}

/// Adds the flags with which a manager serves its webhooks with the API server's own certificate.
fn serve_webhooks(env: &TestEnv, command: &mut Command, port: u16) {
    let kubeconfig = env.kubectl.kubeconfig();
    command.arg(format!("--webhook-port={port}")).arg("--webhook-cert-dir").arg(kubeconfig.parent().unwrap());
    command.args(["--webhook-cert-name=server.crt", "--webhook-key-name=server.key"]);
}

/// A background process whose log is printed if the test fails.
struct BackgroundProcess(Daemon, PathBuf);

impl BackgroundProcess {
    fn start(env: &TestEnv, command: &mut Command) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap();
        let log = env.dir.join(program).with_added_extension("log");
        Self(Daemon::start(command, log.clone()).unwrap(), log)
    }

    /// Sends SIGTERM, and waits for the process to end.
    fn stop(mut self) {
        self.0.terminate().unwrap();
    }

    async fn until_logged(&self, text: &str) {
        let is_logged = || fs::read_to_string(&self.1).unwrap().contains(text);
        eventually(text, async || is_logged().then_some(()).ok_or(String::new())).await;
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.log_tail());
        }
    }
}

/// Deletes the MachineDeployment `g`, so that the next test's autoscaler finds none of its Nodes.
async fn clean_up(env: &TestEnv) {
    env.delete(MACHINE_DEPLOYMENT, "g").await;
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
}
