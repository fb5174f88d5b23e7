use std::{
    convert::identity,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bollard::models::ContainerStateStatusEnum as Status;
use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Removal, Report, State};
use machinist_api::{
    builtin::{Platform, TemplateStatus},
    machine::{Address, AddressType},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    EngineAddress,
    blueprint::Blueprint,
    engine::{Container, Engine},
    events::Events,
    jobs::{Jobs, Stage},
    labels,
};

/// The engine finishes a create call whose caller has died, and shows nothing of it until it has made the volume.
const SETTLE: Duration = Duration::from_mins(1);
/// A removal of someone else's may fail without an event.
const RECHECK_REMOVAL: Duration = Duration::from_secs(1);

/// Runs each instance as a container on one Docker Engine.
pub struct ContainerActuator {
    engine: Arc<Engine>,
    namespaces: Vec<String>,
    jobs: Jobs,
    events: Events,
    /// No earlier process can have made a call after this.
    first_call: OnceLock<Instant>,
}

impl ContainerActuator {
    /// Only objects in `namespaces` get a container. Those made earlier are observed and removed wherever they are.
    pub fn new(address: EngineAddress, namespaces: Vec<String>, notifier: Notifier) -> Self {
        Self {
            engine: Arc::new(Engine::new(address)),
            namespaces,
            jobs: Jobs::new(notifier.clone()),
            events: Events::new(notifier),
            first_call: OnceLock::new(),
        }
    }

    /// None only if the instance's own engine lacks it.
    async fn find(&self, instance: &Instance) -> Result<Option<Container>, Error> {
        self.first_call.get_or_init(Instant::now);
        let container = self.engine.find(instance).await?;
        self.events.listen_for(&instance.name, self.engine.client().await?);
        if container.is_none() {
            instance.require_scope(&self.scope().await?)?;
        }
        Ok(container)
    }

    /// The container, or else what its absence means.
    async fn look(&self, instance: &Instance) -> Result<Result<Container, Report>, Error> {
        let is_being_created = self.jobs.is_running(instance, Stage::Create);
        let last_try = || self.jobs.failed_at(instance, Stage::Create).max(self.first_call.get().copied());
        Ok(self.find(instance).await?.ok_or_else(|| {
            let is_settled = instance.has_run
                || instance.removal_begun
                || last_try().is_some_and(|at| at.elapsed() >= SETTLE);
            if is_settled && !is_being_created {
                report(instance, State::Gone, "its container does not exist")
            } else {
                report(instance, State::Absent, "a call to create its container may still be under way")
            }
        }))
    }

    /// Someone may have removed the container alone. A slow create call holds its volume too, and so shows here.
    async fn sweep(&self, instance: &Instance, gone: Report) -> Result<Report, Error> {
        let Some(volume) = self.engine.find_volume(instance).await? else {
            self.jobs.forget(instance);
            self.events.forget(&instance.name);
            return Ok(gone);
        };
        let (engine, detail) = (self.engine.clone(), format!("its volume {volume} is being removed"));
        self.jobs.ensure(instance, Stage::Sweep, async move {
            // It may be in the middle of going with its container.
            if engine.remove_volume(&volume).await.is_err() {
                sleep(RECHECK_REMOVAL).await;
                engine.remove_volume(&volume).await?;
            }
            Ok(())
        })?;
        Ok(report(instance, State::Stopping, &detail))
    }
}

#[async_trait]
impl Actuator for ContainerActuator {
    async fn scope(&self) -> Result<String, Error> {
        let id = self.engine.info().await?.id.filter(|id| !id.is_empty());
        id.map(|id| format!("Docker Engine {id}")).ok_or(Error::Blocked("the Docker Engine has no ID".into()))
    }

    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error> {
        let namespace = &instance.name.namespace;
        if !self.namespaces.contains(namespace) {
            let why = format!(
                "a container is root on its host, and {namespace} is not among --container-namespaces"
            );
            return Err(Error::Blocked(why));
        }
        let found = self.find(instance).await?;
        if let Some(container) = found.as_ref().filter(|container| container.status != Status::CREATED) {
            return Ok(describe(instance, container));
        }
        // Each call starts one step, so that none is taken long after the caller has checked its right to act.
        let (engine, blueprint) = (self.engine.clone(), Blueprint::new(instance, launch)?);
        let detail = if let Some(container) = found {
            self.jobs.ensure(instance, Stage::Start, async move {
                engine.start(&container, blueprint.files).await
            })?;
            "its container is being started".into()
        } else if engine.has_image(&blueprint.image).await? {
            let container = blueprint.container(instance, &engine.info().await?.driver.unwrap_or_default());
            self.jobs.ensure(instance, Stage::Create, async move { engine.create(container).await })?;
            "its container is being created".into()
        } else {
            let detail = format!("the image {} is being pulled", blueprint.image);
            self.jobs.ensure(instance, Stage::Pull, async move { engine.pull(&blueprint.image).await })?;
            detail
        };
        Ok(report(instance, State::Pending, &detail))
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        Ok(self.look(instance).await?.map_or_else(identity, |container| describe(instance, &container)))
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        let container = match self.look(instance).await? {
            Ok(container) => container,
            Err(report) if report.state == State::Gone => return self.sweep(instance, report).await,
            Err(report) => return Ok(report),
        };
        let (stage, detail) = match removal {
            Removal::Graceful => (Stage::Shutdown, "its container is shutting down"),
            Removal::Forced => (Stage::Kill, "its container is being killed"),
        };
        let engine = self.engine.clone();
        self.jobs.ensure(instance, stage, async move {
            if !engine.remove(&container, removal).await? {
                sleep(RECHECK_REMOVAL).await;
            }
            Ok(())
        })?;
        Ok(report(instance, State::Stopping, detail))
    }

    /// A container's kubelet reports all that its host has.
    async fn capacity(&self, _: &Value) -> Result<TemplateStatus, Error> {
        let host = self.engine.info().await?;
        let amounts = [("cpu", host.ncpu), ("memory", host.mem_total)];
        let known = amounts.into_iter().filter_map(|(name, amount)| Some((name.into(), amount?.to_string())));
        let node_info = host.architecture.as_deref().and_then(Platform::linux_on);
        Ok(TemplateStatus { capacity: known.collect(), node_info })
    }
}

fn describe(instance: &Instance, container: &Container) -> Report {
    let (state, detail) = match container.status {
        Status::RUNNING | Status::PAUSED | Status::RESTARTING => (State::Running, String::new()),
        Status::REMOVING | Status::STOPPING => (State::Stopping, "its container is being removed".into()),
        Status::EXITED | Status::DEAD => {
            let (name, code) = (instance.host_name(), container.exit_code);
            (
                State::Stopped,
                format!("container {name} exited with code {code}; start it, or delete the Machine"),
            )
        }
        Status::CREATED | Status::EMPTY => (State::Pending, "its container has not been started".into()),
    };
    let internal = container.addresses.iter().map(|address| (AddressType::InternalIP, address.clone()));
    let addresses = internal.chain([(AddressType::Hostname, instance.host_name())]);
    Report {
        addresses: addresses.map(|(type_, address)| Address { type_, address }).collect(),
        ..report(instance, state, &detail)
    }
}

fn report(instance: &Instance, state: State, detail: &str) -> Report {
    let (provider_id, node_name) = (labels::provider_id(instance), Some(instance.host_name()));
    Report { provider_id, node_name, ..Report::new(state, detail) }
}
