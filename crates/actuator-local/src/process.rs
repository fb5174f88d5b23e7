use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use machinist_api::ProviderId;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::SUBCOMMAND;

pub(crate) const ID_PREFIX: &str = "local:///";

/// An instance's process, identified by its directory.
///
/// The process holds a file lock in that directory from before it starts until it exits. The kernel releases
/// the lock however the process dies, so the lock proves that the process is running. A PID does not, because
/// PIDs are reused.
#[derive(Clone, Debug)]
pub struct Process {
    pub(crate) dir: PathBuf,
}

impl Process {
    /// Returns the process with this provider ID, if the ID belongs to a local instance.
    pub fn find(state_dir: &Path, id: &ProviderId) -> Option<Self> {
        let token = machinist_actuator::Token::parse(id.as_str().strip_prefix(ID_PREFIX)?)?;
        Some(Self { dir: state_dir.join(token.to_string()) })
    }

    /// Every process that runs under `state_dir`.
    pub fn running(state_dir: &Path) -> io::Result<Vec<Self>> {
        let mut running = Vec::new();
        for entry in ignore_not_found(fs::read_dir(state_dir))?.into_iter().flatten() {
            let process = Self { dir: entry?.path() };
            if process.dir.is_dir() && process.is_running()? {
                running.push(process);
            }
        }
        Ok(running)
    }

    /// Whether the process is running now.
    pub fn is_running(&self) -> io::Result<bool> {
        match self.open_lock()?.map(|lock| lock.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Blocks until the process has exited.
    pub fn wait(&self) -> io::Result<()> {
        self.open_lock()?.map_or(Ok(()), |lock| lock.lock_shared())
    }

    /// Sends a signal to the process. Returns false if the process has exited, or has not written its PID
    /// yet.
    pub fn signal(&self, signal: Signal) -> io::Result<bool> {
        match self.pid()? {
            Some(pid) if self.is_running()? => match kill_process(pid, signal) {
                Ok(()) => Ok(true),
                Err(rustix::io::Errno::SRCH) => Ok(false),
                Err(error) => Err(error.into()),
            },
            _ => Ok(false),
        }
    }

    pub(crate) fn has_run(&self) -> io::Result<bool> {
        Ok(self.pid()?.is_some())
    }

    pub(crate) fn spawn(&self, program: &Path) -> io::Result<()> {
        let lock = File::create(self.dir.join("lock"))?;
        lock.try_lock()?;
        // The child inherits the lock as its standard input, so the child never runs without the lock.
        let mut child = Command::new(program)
            .arg(SUBCOMMAND)
            .arg(&self.dir)
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(File::create(self.dir.join("log"))?)
            .process_group(0)
            .spawn()?;
        tokio::spawn(async move { child.wait().await });
        Ok(())
    }

    /// Called by the process itself, once it is ready for signals.
    pub(crate) fn write_pid(&self) -> io::Result<()> {
        write_atomically(&self.dir.join("pid"), std::process::id().to_string().as_bytes())
    }

    fn pid(&self) -> io::Result<Option<Pid>> {
        let text = ignore_not_found(fs::read_to_string(self.dir.join("pid")))?;
        Ok(text.and_then(|text| text.parse().ok()).filter(|pid| *pid > 1).and_then(Pid::from_raw))
    }

    fn open_lock(&self) -> io::Result<Option<File>> {
        ignore_not_found(File::open(self.dir.join("lock")))
    }
}

pub(crate) fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes a file that only its owner can read. A reader never sees partial content, even if this process is
/// killed during the write.
pub(crate) fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension("draft");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    io::Write::write_all(&mut file, content)?;
    fs::rename(temporary, path)
}
