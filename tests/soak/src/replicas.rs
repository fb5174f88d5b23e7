//! Two replicas of the controller. A replica that exits is restarted, as in a Deployment.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use machinist_sandbox::{Daemon, User};
use machinist_testkit::DEFAULT_NAMESPACE;
use rustix::process::Signal;

const COUNT: usize = 2;
const LEADING: &str = " leading ";
/// A leader logs one of these, and exits, if a fault has cost it its Lease.
const LEASE_LOST: [&str; 2] = ["lost Lease", "could not renew Lease"];
/// Nothing else has this user, so a fault can select the controller's requests.
pub(crate) const CONTROLLER_USER: User = User::Measured;
/// The default of five minutes would be most of a short run. A frozen leader can still send a launch when it
/// continues, a few seconds after the next leader has started, so the window must be longer than that.
pub(crate) const SETTLE_WINDOW: Duration = Duration::from_secs(10);

pub(crate) struct Replicas {
    command: Command,
    logs: PathBuf,
    started: usize,
    running: Vec<Replica>,
}

struct Replica {
    daemon: Daemon,
    log: PathBuf,
    has_led: bool,
    /// A fault has ended it.
    was_stopped: bool,
}

impl Replicas {
    pub(crate) fn new(machinist: &Path, kubeconfig: &Path, ec2: SocketAddr, logs: &Path) -> Self {
        let mut command = Command::new(machinist);
        command.args(["run", "--actuators=ec2", "--cloud-poll-interval=500ms"]).args([
            format!("--cloud-settle-window={}s", SETTLE_WINDOW.as_secs()),
            format!("--ec2-credential-namespaces={DEFAULT_NAMESPACE}"),
        ]);
        command.args(
            ["ec2", "sts", "ssm"].map(|service| format!("--{service}-endpoint=http://{ec2}/{{region}}")),
        );
        command.env_clear().env("KUBECONFIG", kubeconfig).envs([
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        Self { command, logs: logs.into(), started: 0, running: Vec::new() }
    }

    /// Replaces the replicas that have exited, and returns the leader if there is one. Fails if no fault explains
    /// an exit.
    pub(crate) fn restart_exited(&mut self) -> Result<Option<&mut Daemon>> {
        for mut replica in std::mem::take(&mut self.running) {
            if let Some(status) = replica.daemon.exit_status()? {
                let log = replica.read_log()?;
                // A replica cannot start while its API server restarts.
                let has_cause = !log.contains(LEADING) || LEASE_LOST.iter().any(|it| log.contains(it));
                ensure!(
                    replica.was_stopped || has_cause && status.code().is_some(),
                    "a replica ended by itself ({status}); {}",
                    replica.daemon.log_tail()
                );
            } else {
                replica.has_led = replica.has_led || replica.read_log()?.contains(LEADING);
                self.running.push(replica);
            }
        }
        while self.running.len() < COUNT {
            self.started += 1;
            let log = self.logs.join(format!("controller-{:04}.log", self.started));
            self.running.push(Replica {
                daemon: Daemon::start(&mut self.command, log.clone())?,
                log,
                has_led: false,
                was_stopped: false,
            });
        }
        Ok(self.running.iter_mut().find(|replica| replica.has_led).map(|replica| &mut replica.daemon))
    }

    pub(crate) fn signal(&mut self, process: u32, signal: Signal) -> Result<()> {
        let replica = self.running.iter_mut().find(|replica| replica.daemon.id() == process);
        let replica = replica.context("the replica has exited")?;
        replica.was_stopped |= [Signal::KILL, Signal::TERM].contains(&signal);
        replica.daemon.signal(signal)
    }

    /// Fails if a replica has logged a panic, even if the replica kept running.
    pub(crate) fn finish(&self) -> Result<()> {
        self.running.iter().try_for_each(|replica| replica.read_log().map(drop))
    }
}

impl Replica {
    fn read_log(&self) -> Result<String> {
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let panic = log.lines().find(|line| line.contains("panicked"));
        ensure!(panic.is_none(), "the controller panicked: {}", panic.unwrap_or_default());
        Ok(log)
    }
}
