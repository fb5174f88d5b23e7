use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

const LINES_SHOWN: usize = 40;

/// A child process that logs to a file, and is killed when this is dropped.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `command`, appending its output to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        // Everything here talks over loopback, which a proxy from the user's environment could not reach.
        if command.get_envs().all(|(name, _)| name != "NO_PROXY") {
            command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        }
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {}", command.get_program().display()))?,
            log,
        })
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Fails, with the end of the log, if the process has exited.
    pub fn check(&mut self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => bail!("a process ended ({status}); {}", self.log_tail()),
            None => Ok(()),
        }
    }

    /// Returns `None` while the process runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Sends a signal. Fails if the process has exited, because another process may have its ID by now.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGTERM, and waits up to a minute for the process to exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        let began = Instant::now();
        while began.elapsed() < Duration::from_mins(1) {
            match self.exit_status()? {
                Some(status) => return Ok(status),
                None => sleep(Duration::from_millis(10)),
            }
        }
        bail!("a process has not exited a minute after SIGTERM; {}", self.log_tail())
    }

    /// The last lines of its log.
    pub fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(LINES_SHOWN)).collect();
        format!("{} ends:\n{}", self.log.display(), lines.join("\n"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both calls fail only if the process has already been waited for.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
