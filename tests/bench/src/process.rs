//! The process of the manager that is measured.

use std::{cell::RefCell, path::PathBuf, process::Command};

use anyhow::Result;
use machinist_sandbox::Daemon;

pub(crate) struct Process {
    command: RefCell<Command>,
    log: PathBuf,
    daemon: RefCell<Option<Daemon>>,
}

impl Process {
    pub(crate) fn start(command: Command, log: PathBuf) -> Result<Self> {
        let process = Self { command: RefCell::new(command), log, daemon: RefCell::default() };
        process.start_again().map(|()| process)
    }

    pub(crate) fn kill(&self) {
        self.daemon.take();
    }

    pub(crate) fn start_again(&self) -> Result<()> {
        self.daemon.replace(Some(Daemon::start(&mut self.command.borrow_mut(), self.log.clone())?));
        Ok(())
    }

    pub(crate) fn id(&self) -> Option<u32> {
        self.daemon.borrow().as_ref().map(Daemon::id)
    }

    /// Fails if the process has exited by itself.
    pub(crate) fn check(&self) -> Result<()> {
        self.daemon.borrow_mut().iter_mut().try_for_each(Daemon::check)
    }

    pub(crate) fn log_tail(&self) -> String {
        self.daemon.borrow().as_ref().map(Daemon::log_tail).unwrap_or_default()
    }
}
