use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use async_trait::async_trait;
use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Removal, Report, State, Token};
use machinist_api::{
    ProviderId,
    builtin::TemplateStatus,
    machine::{Address, AddressType},
};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use crate::{
    config::InstanceConfig,
    kubelet::CAPACITY,
    process::{ID_PREFIX, Process, ignore_not_found, write_atomically},
};

/// The delay before a retry when a process has not written its PID yet, and so cannot be signalled.
const SIGNAL_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Runs each instance as a process, with a directory of its own under a state directory.
pub struct LocalActuator {
    program: PathBuf,
    state_dir: PathBuf,
    notifier: Notifier,
    watched: Arc<Mutex<HashSet<Token>>>,
}

impl LocalActuator {
    /// Prepares `state_dir`. Instances run `program` with [`SUBCOMMAND`](crate::SUBCOMMAND).
    pub fn new(program: PathBuf, state_dir: &Path, notifier: Notifier) -> io::Result<Self> {
        create_private_dir(state_dir)?;
        let state_dir = state_dir.canonicalize()?;
        // Replicas may start at the same time. The lock ensures that only one replica generates the ID.
        let lock = File::open(&state_dir)?;
        lock.lock()?;
        if !state_dir.join("id").exists() {
            write_atomically(&state_dir.join("id"), Token::random().to_string().as_bytes())?;
        }
        Ok(Self { program, state_dir, notifier, watched: Arc::default() })
    }

    /// Returns the instance's process, after checking that the scope and the owner match `instance`.
    async fn locate(&self, instance: &Instance) -> Result<Process, Error> {
        instance.require_scope(&self.scope().await?)?;
        let process = Process { dir: self.state_dir.join(instance.token.to_string()) };
        match InstanceConfig::read(&process).map_err(transient_error("read the instance's configuration"))? {
            Some(config) if config.owner != instance.name => {
                Err(Error::Foreign(format!("instance {} belongs to {}", instance.token, config.owner)))
            }
            _ => Ok(process),
        }
    }

    /// Returns whether the process is running. If so, the controller is notified when the process exits.
    fn watch(&self, instance: &Instance, process: &Process) -> Result<bool, Error> {
        if !process.is_running().map_err(transient_error("check the instance's lock"))? {
            return Ok(false);
        }
        let mut watched = self.watched.lock();
        if !watched.contains(&instance.token) {
            let (token, name, process) = (instance.token, instance.name.clone(), process.clone());
            let (all_watched, notifier) = (self.watched.clone(), self.notifier.clone());
            // Waiting for a file lock requires a blocking call. One thread is cheap compared with the process
            // that it waits for.
            let wait = move || {
                if let Err(error) = process.wait() {
                    tracing::warn!(instance = %name, %error, "cannot wait for the process");
                    thread::sleep(Duration::from_secs(1));
                }
                all_watched.lock().remove(&token);
                notifier.notify(name);
            };
            thread::Builder::new().spawn(wait).map_err(transient_error("start a thread"))?;
            watched.insert(token);
        }
        Ok(true)
    }

    fn start(&self, instance: &Instance, process: &Process, launch: &Launch) -> Result<Report, Error> {
        let spec = serde_json::from_value(launch.spec.clone())
            .map_err(|error| Error::Blocked(format!("the spec is not valid: {error}")))?;
        let Some(access) = &launch.cluster_access else {
            return Ok(Report::new(
                State::Pending,
                "waiting for a connection to the workload cluster, which the process needs",
            ));
        };
        let config = InstanceConfig {
            owner: instance.name.clone(),
            provider_id: provider_id(instance),
            node_name: instance.host_name(),
            version: launch.version.clone(),
            spec,
            access: access.into(),
        };
        create_private_dir(&process.dir)
            .and_then(|()| config.write(process))
            .and_then(|()| process.spawn(&self.program))
            .map_err(transient_error("start the process"))?;
        if self.watch(instance, process)? {
            return Ok(report(instance, State::Running));
        }
        Err(Error::Transient(format!(
            "the process exited immediately; see {}",
            process.dir.join("log").display()
        )))
    }
}

#[async_trait]
impl Actuator for LocalActuator {
    /// The scope is the state directory and a random ID. A directory that was deleted and created again gets
    /// a new ID, because it has no record of earlier processes.
    async fn scope(&self) -> Result<String, Error> {
        let id = fs::read_to_string(self.state_dir.join("id"))
            .map_err(transient_error("read the state directory's ID"))?;
        Ok(format!("{}#{id}", self.state_dir.display()))
    }

    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error> {
        let process = self.locate(instance).await?;
        if self.watch(instance, &process)? {
            Ok(report(instance, State::Running))
        } else if process.has_run().map_err(transient_error("read the process ID"))? {
            Ok(report(instance, State::Gone))
        } else {
            self.start(instance, &process, launch)
        }
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        let process = self.locate(instance).await?;
        Ok(report(instance, if self.watch(instance, &process)? { State::Running } else { State::Gone }))
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        let process = self.locate(instance).await?;
        if !self.watch(instance, &process)? {
            ignore_not_found(fs::remove_dir_all(&process.dir))
                .map_err(transient_error("remove the instance's directory"))?;
            return Ok(report(instance, State::Gone));
        }
        let signal = match removal {
            Removal::Graceful => Signal::TERM,
            Removal::Forced => Signal::KILL,
        };
        if !process.signal(signal).map_err(transient_error("signal the process"))? {
            let (notifier, name) = (self.notifier.clone(), instance.name.clone());
            tokio::spawn(async move {
                tokio::time::sleep(SIGNAL_RETRY_DELAY).await;
                notifier.notify(name);
            });
        }
        Ok(report(instance, State::Stopping))
    }

    async fn capacity(&self, _: &Value) -> Result<TemplateStatus, Error> {
        let capacity = CAPACITY.map(|(resource, amount)| (resource.into(), amount.into())).into();
        Ok(TemplateStatus { capacity, node_info: None })
    }
}

fn report(instance: &Instance, state: State) -> Report {
    let detail = match state {
        State::Stopping => "the process has been told to stop",
        State::Gone => "the process has exited",
        State::Pending | State::Running | State::Stopped | State::Absent => "",
    };
    let addresses = vec![
        Address { type_: AddressType::InternalIP, address: "127.0.0.1".into() },
        Address { type_: AddressType::Hostname, address: instance.host_name() },
    ];
    let (provider_id, node_name) = (provider_id(instance), Some(instance.host_name()));
    Report { provider_id, node_name, addresses, ..Report::new(state, detail) }
}

fn provider_id(instance: &Instance) -> Option<ProviderId> {
    ProviderId::new(format!("{ID_PREFIX}{}", instance.token))
}

fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn transient_error(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::Transient(format!("cannot {action}: {error}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn replicas_that_start_together_agree_on_the_scope() {
        for _ in 0..200 {
            let (dir, barrier) = (tempfile::tempdir().unwrap(), Barrier::new(4));
            let start = || {
                barrier.wait();
                let actuator =
                    LocalActuator::new("unused".into(), dir.path(), Notifier::channel().0).unwrap();
                actuator.scope().now_or_never().unwrap().unwrap()
            };
            let scopes =
                thread::scope(|threads| [(); 4].map(|()| threads.spawn(start)).map(|it| it.join().unwrap()));
            assert_eq!(HashSet::from(scopes).len(), 1);
        }
    }
}
