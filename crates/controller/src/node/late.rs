//! Storing the LateNodeWatch for an instance that is gone.
//!
//! A late Node is a Node that registers after its instance is gone. That happens if the kubelet's last request
//! reaches the API server after the instance has stopped. The Machine may be gone by then, so a LateNodeWatch
//! is stored first. When many Machines of a Cluster are deleted, they share LateNodeWatches to save writes.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use machinist_api::{LateNodeWatch, Name, late_node_watch::LateNodeWatchSpec};
use machinist_runtime::{clock, error::Result, listeners::Listeners};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{decision::LATE_NODE_WINDOW, deletion::PendingDeletion};
use crate::{
    context::Context,
    index::{Key, node_keys_of},
    safeguard,
};

/// For how long an instance is watched. The margin lets a Node from the last moment reach the cache, or else
/// lets the connection be found broken.
pub(crate) const WATCH_TIME: Duration = LATE_NODE_WINDOW.saturating_add(Duration::from_secs(30));
/// The pause after each write for a Cluster, in which the next batch collects.
const PAUSE: Duration = Duration::from_millis(250);
/// An entry has a few KiB at most, so this keeps an object well below etcd's size limit.
const MAX_BATCH: usize = 200;

/// Whether a Node could still register for the instance, and no LateNodeWatch is known to cover that.
pub(crate) fn needs_watch(context: &Context, pending: &PendingDeletion) -> bool {
    clock::remaining(pending.since.into(), WATCH_TIME, Timestamp::now()).is_some()
        && node_keys_of(pending).next().is_some_and(|key| !is_watched(context, &key, &pending.machine_uid))
}

/// Whether a cached LateNodeWatch has this Machine's instance. `node` is one of the keys of its Node.
pub(crate) fn is_watched(context: &Context, node: &Key, machine_uid: &str) -> bool {
    let watches = context.late_node_watches.find(node);
    watches.iter().flat_map(|watch| &watch.spec.instances).any(|it| it.machine_uid == machine_uid)
}

/// Creates one LateNodeWatch for instances of the same Cluster.
pub(crate) async fn store(context: &Context, instances: Vec<PendingDeletion>) -> Result<()> {
    let (namespace, name) = (context.client.default_namespace(), format!("{:016x}", fastrand::u64(..)));
    let mut watch = LateNodeWatch::new(&name, LateNodeWatchSpec { instances });
    watch.metadata.namespace = Some(namespace.into());
    let Err(error) = context.late_node_watches.api.create_new(&watch).await else { return Ok(()) };
    // Nothing can be created there any more, and the namespace may be waiting for these very Machines.
    if safeguard::is_namespace_deleting(context, namespace).await.is_ok_and(|it| it) {
        tracing::warn!(namespace, "cannot watch for late Nodes, because the namespace is being deleted");
        return Ok(());
    }
    Err(error)
}

/// Set when the write of a batch has ended, to whether it succeeded.
pub(crate) type BatchResult = Arc<OnceLock<bool>>;

/// Stores LateNodeWatches in the background, so that a Machine that waits for one does not occupy a reconcile.
pub(crate) struct Batcher {
    context: Arc<Context>,
    /// Has an entry for each Cluster whose writing task is running.
    queues: Mutex<HashMap<Name, Vec<(PendingDeletion, BatchResult)>>>,
    /// Called with a Machine's name when its [`BatchResult`] has been set.
    pub written: Listeners<Name>,
}

impl Batcher {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, queues: Mutex::default(), written: Listeners::default() })
    }

    /// Adds the instance to its Cluster's next batch. After a quiet time, that batch is written at once.
    pub(crate) fn add(self: &Arc<Self>, pending: PendingDeletion) -> BatchResult {
        let (mut queues, result) = (self.queues.lock(), BatchResult::default());
        let queue = queues.entry(pending.cluster()).or_insert_with_key(|cluster| {
            let writing = self.clone().write_batches(cluster.clone());
            tokio::spawn(self.context.shutdown.clone().run_until_cancelled_owned(writing));
            Vec::new()
        });
        queue.push((pending, result.clone()));
        result
    }

    async fn write_batches(self: Arc<Self>, cluster: Name) {
        while let Some(batch) = self.take_batch(&cluster) {
            let instances = batch.iter().map(|(pending, _)| pending.clone()).collect();
            let is_stored = store(&self.context, instances)
                .await
                .inspect_err(|error| tracing::warn!(%cluster, cause = error.to_string(), "could not store a LateNodeWatch"))
                .is_ok();
            for (pending, result) in batch {
                result.get_or_init(|| is_stored);
                self.written.notify(&cluster.sibling(pending.machine_name));
            }
            sleep(PAUSE).await;
        }
    }

    fn take_batch(&self, cluster: &Name) -> Option<Vec<(PendingDeletion, BatchResult)>> {
        let mut queues = self.queues.lock();
        let mut batch = queues.remove(cluster).filter(|queue| !queue.is_empty())?;
        queues.insert(cluster.clone(), batch.split_off(batch.len().min(MAX_BATCH)));
        Some(batch)
    }
}
