//! A simulated cloud that outlives every controller and keeps its own records. It launches and removes any
//! instance on request, so it hides no mistake of the controller.

pub(crate) mod ec2;
mod instance;
mod kubelet;
mod provider;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use instance::Instance;
use machinist_testkit::{JsonClient, Tasks};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use crate::{faults::FaultCounts, random::seeded_rng};

/// With more silent Nodes than this, a Cluster could have a mass failure that never ends.
const MAX_CRASHED_KUBELETS: usize = 2;

/// The request for an instance. A Machine and its infrastructure object have the same name.
struct Launch {
    id: String,
    machine: String,
    cluster: String,
    /// `None` lets the instance choose one.
    provider_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pending,
    Running,
    Stopping,
    Gone,
}

/// What happened to one instance. Times are etcd revisions.
#[derive(Clone, Default)]
pub(crate) struct Record {
    pub id: String,
    pub machine: String,
    /// The removal was requested at or before this revision.
    pub removal_revision: Option<u64>,
    /// The instance still ran at this revision, and was gone a moment later.
    pub ran_until: Option<u64>,
    /// When its Node last stopped being unreachable, or `u64::MAX` while it is unreachable. A drain does not wait for
    /// the Pods of such a Node.
    pub unreachable_until: Option<u64>,
    /// Its provider replaced it by another instance.
    pub was_replaced: bool,
}

/// What is wrong at the moment.
#[derive(Default)]
pub(crate) struct Trouble {
    /// The Cluster whose kubelets cannot reach their API server.
    pub partitioned: Option<&'static str>,
    /// EC2 refuses half of all calls.
    pub is_throttling: bool,
    /// The status of the condition `Ready`, for each Machine whose kubelet is broken.
    broken: HashMap<String, &'static str>,
    /// The Machines whose instances EC2 does not find, although they run.
    hidden: HashSet<String>,
}

#[derive(Clone)]
pub(crate) struct Cloud {
    pub trouble: watch::Sender<Trouble>,
    pub faults: FaultCounts,
    api: JsonClient,
    seed: u64,
    tasks: Tasks,
    /// By the name of their Machine. An instance that is gone stays in the map.
    instances: Arc<Mutex<HashMap<String, Vec<Arc<Instance>>>>>,
    free_node_names: Arc<Mutex<Vec<FreeName>>>,
}

/// A Node name that is free again, with its last provider ID if that can be reused.
type FreeName = (String, Option<String>);

impl Cloud {
    pub(crate) fn new(api: JsonClient, seed: u64, tasks: Tasks, faults: FaultCounts) -> Self {
        let (instances, free_node_names) = Default::default();
        Self { trouble: watch::Sender::default(), api, seed, tasks, faults, instances, free_node_names }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.instances.lock().values().flatten().map(|instance| instance.record.lock().clone()).collect()
    }

    /// Ends a Machine's instance without a request from the controller.
    pub(crate) fn kill_instance(&self, machine: &str) {
        self.faults.count("instances that vanished");
        self.instances_of(machine).iter().for_each(|it| it.stop());
    }

    /// Makes a Machine's Node unreachable, or else not ready, until its instance is gone.
    pub(crate) fn break_kubelet(&self, machine: &str) {
        self.faults.count("broken kubelets");
        self.trouble.send_modify(|trouble| {
            let crashed = trouble.broken.values().filter(|status| **status == "Unknown").count();
            trouble
                .broken
                .insert(machine.into(), if crashed < MAX_CRASHED_KUBELETS { "Unknown" } else { "False" });
        });
    }

    /// Makes EC2 answer "not found" for a Machine's running instance, for this long.
    pub(crate) fn hide_instance(&self, machine: &str, time: Duration) {
        self.faults.count("running instances that were not found");
        let (trouble, machine) = (self.trouble.clone(), machine.to_owned());
        trouble.send_modify(|it| _ = it.hidden.insert(machine.clone()));
        self.tasks.spawn(async move {
            sleep(time).await;
            trouble.send_modify(|it| _ = it.hidden.remove(&machine));
            Ok(())
        });
    }

    fn instances_of(&self, machine: &str) -> Vec<Arc<Instance>> {
        self.instances.lock().get(machine).cloned().unwrap_or_default()
    }

    fn launch(&self, launch: Launch) -> Arc<Instance> {
        let rng = seeded_rng(self.seed, ("instance", &launch.machine));
        let instance = Arc::new(Instance::new(launch));
        self.instances.lock().entry(instance.launch.machine.clone()).or_default().push(instance.clone());
        self.tasks.spawn(instance.clone().run(self.clone(), rng));
        instance
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        if instance.record.lock().removal_revision.is_none() {
            let now = self.api.revision().await?;
            instance.record.lock().removal_revision.get_or_insert(now);
            instance.stop();
        }
        Ok(())
    }
}
