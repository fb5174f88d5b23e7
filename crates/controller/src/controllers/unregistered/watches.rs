//! Which changes cause a group, or a Machine in no group, to be checked for Machines that have not joined.

use std::sync::Arc;

use machinist_api::{Machine, MachineDeployment, MachineSet, Name};
use machinist_runtime::{cache::Change, controller::Queue, meta::MetaExt};

use super::is_relevant;
use crate::{
    context::Context,
    group::Group,
    index::{Key, cluster_of},
    infrastructure::provider::ObjectChange,
};

/// The queues of the three controllers.
pub(super) struct Watches {
    pub context: Arc<Context>,
    pub deployments: Arc<Queue>,
    pub sets: Arc<Queue>,
    /// For Machines that are in no group.
    pub machines: Arc<Queue>,
}

impl Watches {
    /// The handlers run for as long as the returned future exists.
    pub(super) fn subscribe(self: Arc<Self>) -> impl Future<Output = ()> {
        let Context { deployments, sets, machines, providers, workloads, .. } = &*self.context;
        self.context.on_cluster_change(&self, |it, cluster| {
            it.enqueue_groups(cluster);
            it.enqueue_machines(cluster.clone());
        });
        deployments.changes.subscribe(&self, |it, change| it.group_changed(change, &it.deployments));
        sets.changes.subscribe(&self, Self::set_changed);
        machines.changes.subscribe(&self, Self::machine_changed);
        providers.events.objects.subscribe(&self, Self::provider_object_changed);
        workloads.events.connections.subscribe(&self, Self::enqueue_groups);
        workloads.events.nodes.subscribe(&self, |it, change| {
            if change.affects_ownership() {
                it.enqueue_groups(&change.cluster);
            }
        });
        async move {
            let _owner = self;
            std::future::pending::<()>().await;
        }
    }

    /// This includes the controller's own write of a lower replica count, after which its next step is due.
    fn group_changed<G: Group>(&self, change: &Change<G>, queue: &Queue) {
        if !change.is_status_only() {
            queue.enqueue(change.name.clone());
            change
                .versions()
                .find_map(cluster_of)
                .into_iter()
                .for_each(|cluster| self.enqueue_machines(cluster));
        }
    }

    fn set_changed(&self, change: &Change<MachineSet>) {
        self.group_changed(change, &self.sets);
        for deployment in change.versions().filter_map(MetaExt::controller_name::<MachineDeployment>) {
            self.deployments.enqueue_for(change, deployment);
        }
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        for set in change.versions().filter_map(MetaExt::controller_name::<MachineSet>) {
            let (queue, group) = self.group_of(set);
            queue.enqueue_for(change, group);
        }
    }

    /// The object may be a template, or may show progress that its Machine does not show.
    fn provider_object_changed(&self, change: &ObjectChange) {
        let key = change.key();
        for (queue, group) in self.context.sets.names(&key).into_iter().map(|set| self.group_of(set)) {
            queue.enqueue(group);
        }
        let unjoined = self.context.machines.find(&key).into_iter().filter(|machine| !machine.has_joined());
        for set in unjoined.filter_map(|machine| machine.controller_name::<MachineSet>()) {
            let (queue, group) = self.group_of(set);
            queue.enqueue_unless_backing_off(group);
        }
    }

    /// The set's MachineDeployment if it has one, and otherwise the set itself.
    fn group_of(&self, set: Name) -> (&Queue, Name) {
        match self.context.sets.get(&set).and_then(|set| set.controller_name::<MachineDeployment>()) {
            Some(deployment) => (&self.deployments, deployment),
            None => (&self.sets, set),
        }
    }

    fn enqueue_groups(&self, cluster: &Name) {
        let key = Key::Cluster(cluster.clone());
        self.deployments.enqueue_all(self.context.deployments.names(&key));
        self.sets.enqueue_all(self.context.sets.names(&key));
    }

    /// Called when the timeouts of the Cluster's Machines may have restarted, or when their group may be
    /// gone.
    fn enqueue_machines(&self, cluster: Name) {
        let machines = self.context.machines.find(&Key::Cluster(cluster));
        self.machines.enqueue_all(machines.iter().filter(|it| is_relevant(it)).map(|it| Name::of(&**it)));
    }
}
