//! Which changes cause a LateNodeWatch to be reconciled.

use std::sync::Arc;

use super::Reconciler;
use crate::{
    context::Context,
    index::{Key, node_keys_of},
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { tombstones, workloads, .. } = &*reconciler.context;
    reconciler
        .context
        .on_cluster_change(reconciler, |it, cluster| it.enqueue([Key::Cluster(cluster.clone())]));
    tombstones.changes.subscribe(reconciler, |it, change| {
        change.deleted().inspect(|tombstone| it.enqueue(node_keys_of(&tombstone.spec)));
    });
    workloads
        .events
        .connections
        .subscribe(reconciler, |it, cluster| it.enqueue([Key::Cluster(cluster.clone())]));
    workloads.events.nodes.subscribe(reconciler, |it, change| {
        if change.after.is_some() {
            it.enqueue(change.keys());
        }
    });
}

impl Reconciler {
    fn enqueue(&self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.queue.enqueue_all(self.context.late_node_watches.names(&key)));
    }
}
