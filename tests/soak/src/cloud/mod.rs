//! A cloud that outlives every controller, and keeps a record of its own. It makes an instance for each token that
//! it is given, and removes whichever it is told to, so it hides no mistake.

mod instance;
mod provider;
mod service;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use instance::Instance;
use machinist_testkit::{Api, Tasks};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub(crate) use service::{Answer, Call};
use tokio::sync::broadcast;

use crate::{faults::Tally, lives::dice};

/// What an instance is tagged with. Its Machine and its infrastructure object have one name.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Order {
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

/// What became of one instance. Times are etcd's revisions.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub token: String,
    pub machine: String,
    /// Its removal was asked for no later than this.
    pub asked_by: Option<u64>,
    /// It still ran at this time, and was gone a moment later.
    pub ran_until: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Cloud {
    api: Api,
    seed: u64,
    tasks: Tasks,
    faults: Tally,
    /// By token. None for one that was deleted before it was created, and so never will be.
    instances: Arc<Mutex<HashMap<String, Option<Arc<Instance>>>>>,
    /// The Node names that are free again, each with its last provider ID.
    vacated: Arc<Mutex<Vec<(String, String)>>>,
    /// The names of the objects whose instances have changed.
    changes: broadcast::Sender<String>,
}

impl Cloud {
    pub(crate) fn new(api: Api, seed: u64, tasks: Tasks, faults: Tally) -> Self {
        let changes = broadcast::Sender::new(1 << 16);
        Self { api, seed, tasks, faults, instances: Arc::default(), vacated: Arc::default(), changes }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.instances.lock().values().flatten().map(|instance| instance.record.lock().clone()).collect()
    }

    /// The Machine's instance ends by itself.
    pub(crate) fn reclaim(&self, machine: &str) {
        self.faults.count("instances that vanished");
        let instances = self.instances.lock();
        instances.values().flatten().filter(|it| it.order.machine == machine).for_each(|it| it.stop());
    }

    fn create(&self, order: &Order) -> Option<Arc<Instance>> {
        let start = || {
            let dice = dice(self.seed, ("instance", &order.machine));
            let instance = Arc::new(Instance::new(order.clone()));
            self.tasks.spawn(instance.clone().live(self.clone(), dice));
            Some(instance)
        };
        self.instances.lock().entry(order.token.clone()).or_insert_with(start).clone()
    }

    async fn delete(&self, token: &str) -> Result<Option<Arc<Instance>>> {
        let instance = self.instances.lock().entry(token.into()).or_default().clone();
        if let Some(instance) = instance.as_ref().filter(|it| it.record.lock().asked_by.is_none()) {
            let now = self.api.revision().await?;
            instance.record.lock().asked_by.get_or_insert(now);
            instance.stop();
        }
        Ok(instance)
    }

    fn announce(&self, name: &str) {
        // It fails while no controller listens.
        let _ = self.changes.send(name.into());
    }
}
