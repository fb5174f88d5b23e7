//! Watching for a late Node: a Node that registers after its Machine is gone. That happens if the kubelet's
//! last request reaches the API server after the instance has stopped.
//!
//! The watch is kept in memory, so that an ordinary deletion needs no extra write. A restart ends the watch, so a
//! NodeTombstone also watches for an instance that has never had a Node.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use machinist_api::{Name, ProviderId};
use machinist_runtime::clock;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    NodeDeleter,
    decision::LATE_NODE_WINDOW,
    deletion::{DeletionProgress, NodeResult, PendingDeletion},
    tombstone,
};
use crate::{
    index::{Key, node_keys_of},
    reconcile::step::Step,
    workload::ClusterAccessor,
};

/// For how much longer a new Node could belong to the instance.
pub(crate) fn time_left(pending: &PendingDeletion) -> Option<Duration> {
    clock::remaining(pending.since.into(), LATE_NODE_WINDOW, Timestamp::now())
}

/// The watches of each Cluster, by the index key of the awaited Node. A later watch replaces an earlier one.
#[derive(Default)]
pub(super) struct LateNodeWatches(Mutex<HashMap<Name, HashMap<Key, Arc<Notify>>>>);

impl LateNodeWatches {
    pub(super) fn notify(&self, cluster: &Name, keys: impl IntoIterator<Item = Key>) {
        if let Some(watches) = self.0.lock().get(cluster) {
            keys.into_iter().filter_map(|key| watches.get(&key)).for_each(|watch| watch.notify_one());
        }
    }

    pub(super) fn notify_all(&self, cluster: &Name) {
        self.0.lock().get(cluster).into_iter().flat_map(HashMap::values).for_each(|watch| watch.notify_one());
    }

    fn add(&self, pending: &PendingDeletion) -> Arc<Notify> {
        let watch = Arc::new(Notify::new());
        let entries = node_keys_of(pending).map(|key| (key, watch.clone()));
        self.0.lock().entry(pending.cluster()).or_default().extend(entries);
        watch
    }

    fn remove(&self, pending: &PendingDeletion, watch: &Arc<Notify>) {
        let mut clusters = self.0.lock();
        let watches = clusters.entry(pending.cluster()).or_default();
        for key in node_keys_of(pending) {
            if watches.get(&key).is_some_and(|known| Arc::ptr_eq(known, watch)) {
                watches.remove(&key);
            }
        }
        if watches.is_empty() {
            clusters.remove(&pending.cluster());
        }
    }
}

impl NodeDeleter {
    /// Whether a Machine with this provider ID was deleted in the ordinary way a short while ago.
    pub(crate) fn is_watching_for_late_node(&self, cluster: &Name, id: &ProviderId) -> bool {
        self.late
            .0
            .lock()
            .get(cluster)
            .is_some_and(|watches| watches.contains_key(&Key::ProviderId(id.clone())))
    }

    /// Starts a background task that deletes late Nodes, for as long as a new Node could belong to the
    /// instance.
    pub(crate) fn watch_for_late_node(
        self: Arc<Self>,
        accessor: Arc<ClusterAccessor>,
        pending: PendingDeletion,
        mut progress: DeletionProgress,
    ) {
        let Some(window) = time_left(&pending) else {
            return;
        };
        let (watch, shutdown) = (self.late.add(&pending), self.context.shutdown.clone());
        tokio::spawn(shutdown.run_until_cancelled_owned(async move {
            let started = Instant::now();
            loop {
                let has_node =
                    |connection: Arc<_>| !progress.remaining_nodes(&connection, &pending).is_empty();
                if accessor.connection_to(pending.cluster_uid.as_deref()).is_ok_and(has_node) {
                    Box::pin(self.delete_late_node(&accessor, &pending, &mut progress)).await;
                }
                if timeout(window.saturating_sub(started.elapsed()), watch.notified()).await.is_err() {
                    return self.late.remove(&pending, &watch);
                }
            }
        }));
    }

    /// Tries once to delete the Node. If that does not work, creates a NodeTombstone, which waits, retries
    /// and reports.
    async fn delete_late_node(
        &self,
        accessor: &ClusterAccessor,
        pending: &PendingDeletion,
        progress: &mut DeletionProgress,
    ) {
        let tombstones = self.context.tombstones.find(&Key::Cluster(pending.cluster()));
        if tombstones.iter().any(|it| {
            it.spec.machine_uid == pending.machine_uid && it.spec.provider_id == pending.provider_id
        }) {
            return;
        }
        let machine = pending.cluster().sibling(&pending.machine_name);
        match self.delete_without_machine(accessor, pending, progress).await {
            Ok(Step::Done(NodeResult::Deleted(node))) => {
                tracing::info!(%machine, node, "deleted a Node that registered late");
            }
            Ok(Step::Done(NodeResult::Kept(why))) => {
                tracing::info!(%machine, why, "kept a Node that registered late");
            }
            Ok(Step::Done(_)) => {}
            Ok(Step::Waiting(_)) | Err(_) => {
                if let Err(error) = tombstone::store(&self.context, pending).await {
                    let cause = error.to_string();
                    tracing::warn!(%machine, cause, "could not create a NodeTombstone for a late Node");
                }
            }
        }
    }
}
