//! A simulated cloud that outlives every controller and keeps its own records. It creates an instance for
//! each token and removes any instance on request, so it hides no mistake of the controller.

mod instance;
mod provider;
mod service;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use instance::Instance;
use machinist_testkit::{JsonClient, Tasks};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub(crate) use service::{Answer, Call};
use tokio::sync::broadcast;

use crate::{faults::FaultCounts, scenarios::seeded_rng};

/// The tags of an instance. A Machine and its infrastructure object have the same name.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct InstanceTags {
    pub token: String,
    pub machine: String,
    pub cluster: String,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(crate) enum Phase {
    Pending,
    Running,
    Stopping,
    Gone,
}

/// What happened to one instance. Times are etcd revisions.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub token: String,
    pub machine: String,
    /// The removal was requested at or before this revision.
    pub removal_requested_by: Option<u64>,
    /// The instance still ran at this revision, and was gone a moment later.
    pub ran_until: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Cloud {
    api: JsonClient,
    seed: u64,
    tasks: Tasks,
    faults: FaultCounts,
    /// By token. None for one that was deleted before it was created, and so never will be.
    instances: Arc<Mutex<HashMap<String, Option<Arc<Instance>>>>>,
    /// The Node names that are free again, each with its last provider ID.
    free_node_names: Arc<Mutex<Vec<(String, String)>>>,
    /// The names of the objects whose instances have changed.
    changes: broadcast::Sender<String>,
}

impl Cloud {
    pub(crate) fn new(api: JsonClient, seed: u64, tasks: Tasks, faults: FaultCounts) -> Self {
        let changes = broadcast::Sender::new(1 << 16);
        Self { api, seed, tasks, faults, instances: Arc::default(), free_node_names: Arc::default(), changes }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.instances.lock().values().flatten().map(|instance| instance.record.lock().clone()).collect()
    }

    /// Ends a Machine's instance without a request from the controller.
    pub(crate) fn kill_instance(&self, machine: &str) {
        self.faults.count("instances that vanished");
        let instances = self.instances.lock();
        instances.values().flatten().filter(|it| it.tags.machine == machine).for_each(|it| it.stop());
    }

    fn create(&self, tags: &InstanceTags) -> Option<Arc<Instance>> {
        let start = || {
            let rng = seeded_rng(self.seed, ("instance", &tags.machine));
            let instance = Arc::new(Instance::new(tags.clone()));
            self.tasks.spawn(instance.clone().run(self.clone(), rng));
            Some(instance)
        };
        self.instances.lock().entry(tags.token.clone()).or_insert_with(start).clone()
    }

    async fn delete(&self, token: &str) -> Result<Option<Arc<Instance>>> {
        let instance = self.instances.lock().entry(token.into()).or_default().clone();
        if let Some(instance) = instance.as_ref().filter(|it| it.record.lock().removal_requested_by.is_none())
        {
            let now = self.api.revision().await?;
            instance.record.lock().removal_requested_by.get_or_insert(now);
            instance.stop();
        }
        Ok(instance)
    }

    fn notify(&self, name: &str) {
        // It fails while no controller listens.
        let _ = self.changes.send(name.into());
    }
}
