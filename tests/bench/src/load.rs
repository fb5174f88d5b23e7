//! The load that each target gets, and how it is divided into Clusters and groups.

use std::num::NonZeroUsize;

use clap::{Args, ValueEnum};

/// The names of the Machines that are timed together begin with this.
pub(crate) const BURST_PREFIX: &str = "burst-";
const GROUP_SIZE: usize = 100;

/// The load that each target gets.
#[derive(Args, Clone, Copy)]
pub struct Load {
    /// How many Machines come and go at once
    #[arg(long, default_value = "1000")]
    pub machines: NonZeroUsize,
    /// How many Clusters share them
    #[arg(long, default_value = "1")]
    pub clusters: NonZeroUsize,
    /// What the Machines are like
    #[arg(long, default_value = "groups")]
    pub shape: Shape,
    /// How many unrelated Secrets there are, and how many unrelated Pods
    #[arg(long, default_value_t = 0)]
    pub clutter: usize,
    /// How many single Machines each median is taken over. 0 leaves the medians out
    #[arg(long, default_value_t = 11)]
    pub samples: usize,
    /// How long the fleet is left idle. The default is longer than Cluster API's polling interval
    #[arg(long, default_value_t = 30)]
    pub idle_seconds: u64,
    /// Leave out the rolling upgrade. `--shape standalone` always leaves it out
    #[arg(long)]
    pub no_upgrade: bool,
    /// Before the deletion, kill the manager while a Node is due for deletion, and time the next one
    #[arg(long)]
    pub restart: bool,
}

/// What the Machines are like.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Shape {
    /// MachineDeployments of up to 100 with bootstrap objects and a MachineHealthCheck, Pods under
    /// PodDisruptionBudgets, and a provider and kubelets that take seconds
    Groups,
    /// No owner, no Pods, and a provider and kubelets that answer at once
    Standalone,
}

/// One MachineDeployment.
pub(crate) struct Group {
    pub name: String,
    pub cluster: String,
    pub size: usize,
}

impl Group {
    /// How many Machines a rolling upgrade replaces at a time.
    pub(crate) fn max_surge(&self) -> usize {
        self.size.div_ceil(4)
    }
}

impl Load {
    /// A load of this shape with no medians and no idle time beyond the heartbeats, which runs every other default phase.
    pub fn new(shape: Shape, machines: NonZeroUsize, clusters: NonZeroUsize) -> Self {
        Self {
            machines,
            clusters,
            shape,
            clutter: 0,
            samples: 0,
            idle_seconds: 0,
            no_upgrade: false,
            restart: false,
        }
    }

    /// The Cluster of the Machine or group with this number.
    pub(crate) fn cluster(self, number: usize) -> String {
        format!("cluster-{}", number % self.clusters)
    }

    /// Returns `count` names, each with its Cluster.
    pub(crate) fn plan(self, prefix: &str, count: usize) -> Vec<(String, String)> {
        (0..count).map(|number| (format!("{prefix}{number}"), self.cluster(number))).collect()
    }

    pub(crate) fn groups(self) -> Vec<Group> {
        let machines = self.machines.get();
        let count = machines.div_ceil(GROUP_SIZE).max(self.clusters.get());
        let groups = self.plan(BURST_PREFIX, count).into_iter().enumerate();
        groups
            .map(|(number, (name, cluster))| Group { name, cluster, size: (machines + number) / count })
            .collect()
    }
}
