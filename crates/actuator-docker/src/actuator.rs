use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bollard::models::ContainerStateStatusEnum as Status;
use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Removal, Report, State};
use machinist_api::machine::{Address, AddressType};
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

/// The engine finishes a create call whose caller has died, and shows nothing of it until then.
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
        self.events.listen_for(&instance.name, self.engine.client().await?);
        let container = self.engine.find(instance).await?;
        if container.is_none() {
            instance.require_scope(&self.scope().await?)?;
        }
        Ok(container)
    }

    fn missing(&self, instance: &Instance) -> Report {
        let last_try = self.jobs.failed_at(instance, Stage::Launch).max(self.first_call.get().copied());
        if !instance.has_run && !instance.removal_begun && last_try.is_some_and(|at| at.elapsed() < SETTLE) {
            return report(instance, State::Absent, "a call to create its container may still be under way");
        }
        self.jobs.forget(instance);
        self.events.forget(&instance.name);
        report(instance, State::Gone, "its container does not exist")
    }

    /// What to report in place of a look that this process's own create call could overtake.
    fn launching(&self, instance: &Instance) -> Option<Report> {
        (!instance.has_run && self.jobs.is_running(instance, Stage::Launch))
            .then(|| report(instance, State::Absent, "its container is still being created"))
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
        let (engine, blueprint) = (self.engine.clone(), Blueprint::new(instance, launch)?);
        if found.is_none() && !engine.has_image(&blueprint.image).await? {
            let detail = format!("the image {} is being pulled", blueprint.image);
            self.jobs.ensure(instance, Stage::Pull, async move { engine.pull(&blueprint.image).await })?;
            return Ok(report(instance, State::Pending, &detail));
        }
        self.jobs.ensure(instance, Stage::Launch, bring_up(engine, instance.clone(), blueprint))?;
        Ok(report(instance, State::Pending, "its container is being created"))
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        if let Some(report) = self.launching(instance) {
            return Ok(report);
        }
        Ok(self.find(instance).await?.map_or_else(|| self.missing(instance), |it| describe(instance, &it)))
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        if let Some(report) = self.launching(instance) {
            return Ok(report);
        }
        let Some(container) = self.find(instance).await? else { return Ok(self.missing(instance)) };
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
    async fn capacity(&self, _: &Value) -> Result<BTreeMap<String, String>, Error> {
        let host = self.engine.info().await?;
        let amounts = [("cpu", host.ncpu), ("memory", host.mem_total)];
        Ok(amounts
            .into_iter()
            .filter_map(|(name, amount)| Some((name.into(), amount?.to_string())))
            .collect())
    }
}

/// Goes on from wherever an earlier try got to.
async fn bring_up(engine: Arc<Engine>, instance: Instance, blueprint: Blueprint) -> Result<(), Error> {
    let mut found = engine.find(&instance).await?;
    if found.is_none() {
        engine.create(&instance, &blueprint).await?;
        found = engine.find(&instance).await?;
    }
    match found.filter(|container| container.status == Status::CREATED) {
        Some(container) => engine.start(&container, &blueprint).await,
        None => Ok(()),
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
