//! Which changes cause a MachineDeployment to be reconciled.

use std::sync::Arc;

use machinist_api::{DisruptionPolicy, Machine, MachineDeployment, MachineSet, Name};
use machinist_runtime::{api::Decoded, cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{
    context::Context,
    group::{Group, adoptable, do_not_disrupt},
    index::Key,
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { sets, machines, policies, workloads, .. } = &*reconciler.context;
    reconciler.context.on_cluster_change(reconciler, |it, cluster| it.enqueue_all_in(cluster.clone()));
    sets.changes.subscribe(reconciler, Reconciler::set_changed);
    machines.changes.subscribe(reconciler, Reconciler::machine_changed);
    policies.changes.subscribe(reconciler, Reconciler::policy_changed);
    policies.resyncs.subscribe(reconciler, |it, ()| it.queue.enqueue_all(it.context.deployments.all_names()));
    workloads.events.connections.subscribe(reconciler, |it, cluster| it.enqueue_all_in(cluster.clone()));
    do_not_disrupt::subscribe(&reconciler.context, reconciler, Reconciler::hold_changed);
}

impl Reconciler {
    fn set_changed(&self, change: &Change<MachineSet>) {
        self.queue.enqueue_all(change.versions().filter_map(MetaExt::controller_name::<MachineDeployment>));
        if let Some(set) = adoptable(change) {
            self.enqueue_all_in(set.cluster_name());
        }
    }

    /// A MachineDeployment counts its Machines itself, and does not rely on the status of its sets.
    fn machine_changed(&self, change: &Change<Machine>) {
        self.queue.enqueue_all(change.versions().filter_map(|machine| self.deployment_of(machine)));
    }

    /// A policy that cannot be decoded holds every Cluster of its namespace.
    fn policy_changed(&self, change: &Change<DisruptionPolicy>) {
        if !change.is_status_only() {
            let names = self.context.deployments.all_names().into_iter();
            self.queue.enqueue_all(names.filter(|name| name.namespace == change.name.namespace));
        }
    }

    fn hold_changed(&self, machine: &Name) {
        let machine = self.context.machines.get(machine).filter(|machine| !machine.is_deleting());
        self.queue.enqueue_all(machine.and_then(|machine| self.deployment_of(&machine)));
    }

    fn deployment_of(&self, machine: &Decoded<Machine>) -> Option<Name> {
        self.context
            .sets
            .get(&machine.controller_name::<MachineSet>()?)?
            .controller_name::<MachineDeployment>()
    }

    fn enqueue_all_in(&self, cluster: Name) {
        self.queue.enqueue_all(self.context.deployments.names(&Key::Cluster(cluster)));
    }
}
