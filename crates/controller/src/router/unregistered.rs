//! Which change wakes the `unregistered` controller.

use std::sync::Arc;

use machinist_api::{Machine, MachineDeployment, MachineSet, Name};

use super::{Router, groups::only_status_differs};
use crate::{
    cache::{Cached, Decoded, Key},
    meta::MetaExt,
    queue::Queue,
    unregistered,
};

#[derive(Clone)]
pub(crate) struct UnregisteredQueues {
    pub deployments: Arc<Queue>,
    pub sets: Arc<Queue>,
    /// For those that are in no group.
    pub machines: Arc<Queue>,
}

type Wake = fn(&Queue, Name);

/// The echo of a write counts too, because it may be another of our controllers' writes.
pub(super) fn wake_for<K: Cached>(before: Option<&Decoded<K>>, after: Option<&Decoded<K>>) -> Wake {
    if only_status_differs(before, after) { Queue::wake_unless_backing_off } else { Queue::wake }
}

impl Router {
    pub(super) fn recheck_machine(&self, machine: &Decoded<Machine>, wake: Wake) {
        machine.controller_name::<MachineSet>().into_iter().for_each(|set| self.recheck_set(set, wake));
        if machine.valid().is_some_and(|machine| unregistered::concerns(machine)) {
            wake(&self.unregistered.machines, Name::of(machine));
        }
    }

    pub(super) fn recheck_set(&self, name: Name, wake: Wake) {
        match self.sets.get(&name).and_then(|set| set.controller_name::<MachineDeployment>()) {
            Some(deployment) => wake(&self.unregistered.deployments, deployment),
            None => wake(&self.unregistered.sets, name),
        }
    }

    pub(super) fn recheck_groups(&self, cluster: &Name) {
        self.unregistered.deployments.wake_all(self.deployments.names(&Key::Cluster(cluster.clone())));
        self.unregistered.sets.wake_all(self.sets.names(&Key::Cluster(cluster.clone())));
    }

    /// For when their clocks may have changed, or their groups may have gone.
    pub(super) fn recheck_unjoined(&self, cluster: Name) {
        self.unregistered.machines.wake_all(self.machines.names(&Key::Unjoined(cluster)));
    }

    pub(super) fn recheck_everything(&self) {
        self.unregistered.deployments.wake_all(self.deployments.all().map(|it| Name::of(&it)));
        self.unregistered.sets.wake_all(self.sets.all().map(|it| Name::of(&it)));
        self.machines.all().for_each(|machine| self.recheck_machine(&machine, Queue::wake));
    }
}
