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
pub(crate) use service::{Answer, Call, InstanceStatus};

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
    /// By token. An instance that is gone stays in the map.
    instances: Arc<Mutex<HashMap<String, Arc<Instance>>>>,
    /// The Node names that are free again, each with its last provider ID.
    free_node_names: Arc<Mutex<Vec<(String, String)>>>,
}

impl Cloud {
    pub(crate) fn new(api: JsonClient, seed: u64, tasks: Tasks, faults: FaultCounts) -> Self {
        Self { api, seed, tasks, faults, instances: Arc::default(), free_node_names: Arc::default() }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.instances.lock().values().map(|instance| instance.record.lock().clone()).collect()
    }

    /// Ends a Machine's instance without a request from the controller.
    pub(crate) fn kill_instance(&self, machine: &str) {
        self.faults.count("instances that vanished");
        let instances = self.instances.lock();
        instances.values().filter(|it| it.tags.machine == machine).for_each(|it| it.stop());
    }

    fn find(&self, token: &str) -> Option<Arc<Instance>> {
        self.instances.lock().get(token).cloned()
    }

    fn create(&self, tags: &InstanceTags) -> Arc<Instance> {
        let start = || {
            let rng = seeded_rng(self.seed, ("instance", &tags.machine));
            let instance = Arc::new(Instance::new(tags.clone()));
            self.tasks.spawn(instance.clone().run(self.clone(), rng));
            instance
        };
        self.instances.lock().entry(tags.token.clone()).or_insert_with(start).clone()
    }

    async fn delete(&self, token: &str) -> Result<()> {
        if let Some(instance) = self.find(token).filter(|it| it.record.lock().removal_requested_by.is_none())
        {
            let now = self.api.revision().await?;
            instance.record.lock().removal_requested_by.get_or_insert(now);
            instance.stop();
        }
        Ok(())
    }
}
