//! Which changes cause a NodeTombstone to be reconciled.

use std::sync::Arc;

use machinist_api::{Machine, Name, machine::FINALIZER};
use machinist_runtime::{cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{context::Context, index::Key};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { machines, workloads, .. } = &*reconciler.context;
    reconciler.context.on_cluster_change(reconciler, Reconciler::enqueue_for_cluster);
    machines.changes.subscribe(reconciler, Reconciler::machine_changed);
    workloads.events.connections.subscribe(reconciler, Reconciler::enqueue_for_cluster);
    workloads
        .events
        .nodes
        .subscribe(reconciler, |it, change| change.keys().iter().for_each(|key| it.enqueue(key)));
    reconciler
        .node_deleter
        .claims
        .changed
        .subscribe(reconciler, |it, change| it.enqueue_for_cluster(&change.cluster));
}

impl Reconciler {
    /// A Machine that is gone no longer claims the Node with its provider ID.
    fn machine_changed(&self, change: &Change<Machine>) {
        if change.after.as_ref().is_none_or(|machine| machine.is_past_finalizer(FINALIZER))
            && let Some(id) = change.valid_versions().find_map(|machine| machine.spec.provider_id.clone())
        {
            self.enqueue(&Key::ProviderId(id));
        }
    }

    fn enqueue_for_cluster(&self, cluster: &Name) {
        self.enqueue(&Key::Cluster(cluster.clone()));
    }

    fn enqueue(&self, key: &Key) {
        self.queue.enqueue_all(self.context.tombstones.names(key));
    }
}
