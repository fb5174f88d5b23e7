//! Two replicas of the controller. A replica that exits is restarted, as in a Deployment.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use machinist_sandbox::Daemon;

const COUNT: usize = 2;

pub(crate) struct Replicas {
    kubeconfig: PathBuf,
    socket: PathBuf,
    logs: PathBuf,
    started: usize,
    running: Vec<Replica>,
}

struct Replica {
    daemon: Daemon,
    log: PathBuf,
    has_led: bool,
}

impl Replicas {
    pub(crate) fn new(kubeconfig: PathBuf, socket: PathBuf, logs: &Path) -> Self {
        Self { kubeconfig, socket, logs: logs.into(), started: 0, running: Vec::new() }
    }

    /// Replaces the replicas that have exited, and returns the leader if there is one.
    pub(crate) fn restart_exited(&mut self) -> Result<Option<&mut Daemon>> {
        for mut replica in std::mem::take(&mut self.running) {
            if replica.daemon.exit_status()?.is_some() {
                replica.read_log()?;
            } else {
                replica.has_led = replica.has_led || replica.read_log()?.contains(" leading ");
                self.running.push(replica);
            }
        }
        while self.running.len() < COUNT {
            self.started += 1;
            let log = self.logs.join(format!("controller-{:04}.log", self.started));
            let mut command = Command::new(env::current_exe()?);
            command.arg("--controller").arg(&self.socket).env_clear().env("KUBECONFIG", &self.kubeconfig);
            self.running.push(Replica {
                daemon: Daemon::start(&mut command, log.clone())?,
                log,
                has_led: false,
            });
        }
        Ok(self.running.iter_mut().find(|replica| replica.has_led).map(|replica| &mut replica.daemon))
    }

    pub(crate) fn find(&mut self, process: u32) -> Option<&mut Daemon> {
        self.running.iter_mut().map(|replica| &mut replica.daemon).find(|daemon| daemon.id() == process)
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
