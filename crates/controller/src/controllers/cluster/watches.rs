//! Which changes cause a Cluster to be reconciled.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Cluster, Machine, condition::reasons};
use machinist_runtime::{cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{
    context::Context,
    index::{InCluster, Key, cluster_of},
    node::late,
    workload::NodeChange,
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { clusters, deployments, sets, machines, pools, tombstones, providers, workloads, .. } =
        &*reconciler.context;
    clusters.changes.subscribe(reconciler, Reconciler::cluster_changed);
    deployments.changes.subscribe(reconciler, Reconciler::dependent_changed);
    sets.changes.subscribe(reconciler, Reconciler::dependent_changed);
    machines.changes.subscribe(reconciler, Reconciler::dependent_changed);
    pools.changes.subscribe(reconciler, Reconciler::dependent_changed);
    machines.changes.subscribe(reconciler, Reconciler::machine_changed);
    machines.changes.subscribe(reconciler, Reconciler::control_plane_machine_changed);
    tombstones.changes.subscribe(reconciler, |it, change| {
        it.queue.enqueue_all(change.deleted().map(|deleted| deleted.spec.cluster()));
    });
    providers
        .events
        .objects
        .subscribe(reconciler, |it, change| it.queue.enqueue_all(it.context.clusters.names(&change.key())));
    providers
        .events
        .kinds
        .subscribe(reconciler, |it, kind| it.queue.enqueue_all(kind.referrers(&it.context.clusters)));
    workloads.events.connections.subscribe(reconciler, |it, cluster| it.queue.enqueue(cluster.clone()));
    workloads.events.nodes.subscribe(reconciler, Reconciler::node_changed);
}

impl Reconciler {
    fn cluster_changed(&self, change: &Change<Cluster>) {
        match (&change.before, &change.after) {
            (Some(before), Some(after))
                if !before.is_deleting() && after.is_deleting() && !after.is_orphaning() =>
            {
                self.seen_cascading.lock().extend(after.uid());
            }
            (Some(deleted), None) => {
                self.seen_cascading.lock().retain(|uid| Some(uid) != deleted.uid().as_ref());
            }
            _ => {}
        }
    }

    /// A Cluster summarizes its groups and Machines. While it is being deleted, it also waits for them.
    fn dependent_changed<K: InCluster>(&self, change: &Change<K>) {
        let Some(cluster) = change.versions().find_map(cluster_of) else { return };
        match self.context.clusters.get(&cluster) {
            Some(it) if it.is_deleting() => self.queue.enqueue(cluster),
            Some(_) => self.outdated.add(cluster),
            None => {}
        }
    }

    /// A Machine that did not go through an ordinary deletion may have left a Node or a provider's object
    /// behind.
    fn machine_changed(&self, change: &Change<Machine>) {
        let Some(deleted) = change.deleted() else { return };
        let id = deleted.spec.provider_id.clone().map(Key::ProviderId);
        let uid = deleted.uid().unwrap_or_default();
        if !id.is_some_and(|id| late::is_watched(&self.context, &id, &uid)) {
            self.queue.enqueue(deleted.cluster_name());
        }
    }

    fn control_plane_machine_changed(&self, change: &Change<Machine>) {
        let is_added_or_deleted =
            change.versions().count() == 1 || change.versions().any(MetaExt::is_deleting);
        let machine =
            change.valid_versions().find(|machine| machine.is_control_plane() && is_added_or_deleted);
        self.queue.enqueue_all(machine.map(|machine| machine.cluster_name()));
    }

    fn node_changed(&self, change: &NodeChange) {
        let may_be_orphan =
            change.annotated_machines().any(|machine| self.context.machines.get(&machine).is_none());
        let cluster_waits =
            || self.context.clusters.get_valid(&change.cluster).is_some_and(|it| waits_for_nodes(&it));
        if may_be_orphan || cluster_waits() && change.affects_ownership() {
            self.queue.enqueue(change.cluster.clone());
        }
    }
}

/// Whether the Cluster has provider objects without a Machine, which it deletes only after their Nodes are
/// gone.
fn waits_for_nodes(cluster: &Cluster) -> bool {
    cluster.status.iter().flat_map(|it| it.conditions.iter()).any(|it| it.reason == reasons::OWNER_VANISHED)
}
