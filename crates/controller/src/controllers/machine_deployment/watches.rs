//! Which changes cause a MachineDeployment to be reconciled.

use std::sync::Arc;

use machinist_api::{Machine, MachineDeployment, MachineSet, Name};
use machinist_runtime::{cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{
    context::Context,
    group::{Group, adoptable},
    index::Key,
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { clusters, sets, machines, .. } = &*reconciler.context;
    clusters.changes.subscribe(reconciler, |it, change| it.enqueue_all_in(change.name.clone()));
    sets.changes.subscribe(reconciler, Reconciler::set_changed);
    machines.changes.subscribe(reconciler, Reconciler::machine_changed);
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
        let sets = change.versions().filter_map(MetaExt::controller_name::<MachineSet>);
        self.queue.enqueue_all(
            sets.filter_map(|set| self.context.sets.get(&set)?.controller_name::<MachineDeployment>()),
        );
    }

    fn enqueue_all_in(&self, cluster: Name) {
        self.queue.enqueue_all(self.context.deployments.names(&Key::Cluster(cluster)));
    }
}
