//! Which change wakes the `unregistered` controller. Its passes cost little, so it is woken freely.

use std::sync::Arc;

use machinist_api::{Machine, MachineDeployment, MachineSet, Name};

use super::Router;
use crate::{
    cache::{Decoded, Key},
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

impl Router {
    pub(super) fn recheck_machine(&self, machine: &Decoded<Machine>) {
        machine.controller_name::<MachineSet>().into_iter().for_each(|set| self.recheck_set(set));
        if machine.valid().is_some_and(|machine| unregistered::concerns(machine)) {
            self.unregistered.machines.wake(Name::of(machine));
        }
    }

    pub(super) fn recheck_set(&self, name: Name) {
        match self.sets.get(&name).and_then(|set| set.controller_name::<MachineDeployment>()) {
            Some(deployment) => self.unregistered.deployments.wake(deployment),
            None => self.unregistered.sets.wake(name),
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
        self.machines.all().for_each(|machine| self.recheck_machine(&machine));
    }
}
