//! Looking out for a Node that registers after its Machine has gone, as a dying kubelet's last request can.
//!
//! A vigil is kept in memory, so that an ordinary deletion stores nothing for it. A restart ends it.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{DeletionProgress, NodeResult, PendingDeletion, decision::LATE_WINDOW, tombstone};
use crate::{Context, cache::Key, clock, step::Step, workload::ClusterAccessor};

/// The vigils of each Cluster, by what they look out for. A later one takes the place of an earlier.
#[derive(Default)]
pub(crate) struct Vigils(Mutex<HashMap<Name, HashMap<Key, Arc<Notify>>>>);

impl Vigils {
    pub(crate) fn is_kept(&self, cluster: &Name, key: &Key) -> bool {
        self.0.lock().get(cluster).is_some_and(|bells| bells.contains_key(key))
    }

    pub(crate) fn wake(&self, cluster: &Name, key: &Key) {
        self.0.lock().get(cluster).and_then(|bells| bells.get(key)).inspect(|bell| bell.notify_one());
    }

    pub(crate) fn wake_all(&self, cluster: &Name) {
        self.0.lock().get(cluster).into_iter().flat_map(HashMap::values).for_each(|bell| bell.notify_one());
    }

    fn begin(&self, pending: &PendingDeletion) -> Arc<Notify> {
        let bell = Arc::new(Notify::new());
        self.0
            .lock()
            .entry(pending.cluster())
            .or_default()
            .extend(super::keys(pending).map(|key| (key, bell.clone())));
        bell
    }

    fn end(&self, pending: &PendingDeletion, bell: &Arc<Notify>) {
        let mut clusters = self.0.lock();
        let bells = clusters.entry(pending.cluster()).or_default();
        for key in super::keys(pending) {
            if bells.get(&key).is_some_and(|known| Arc::ptr_eq(known, bell)) {
                bells.remove(&key);
            }
        }
        if bells.is_empty() {
            clusters.remove(&pending.cluster());
        }
    }
}

/// Keeps watch for the rest of the time in which a Node could still be the instance's.
pub(crate) fn keep(
    context: Arc<Context>,
    accessor: Arc<ClusterAccessor>,
    pending: PendingDeletion,
    mut progress: DeletionProgress,
) {
    let Some(window) = clock::remaining(pending.since.into(), LATE_WINDOW, Timestamp::now()) else { return };
    let (bell, shutdown) = (context.router.vigils.begin(&pending), context.shutdown.clone());
    tokio::spawn(shutdown.run_until_cancelled_owned(async move {
        let began = tokio::time::Instant::now();
        loop {
            let is_due = |connection: Arc<_>| !progress.outstanding(&connection, &pending).is_empty();
            if accessor.connection_to(pending.cluster_uid.as_deref()).is_ok_and(is_due) {
                Box::pin(catch(&context, &accessor, &pending, &mut progress)).await;
            }
            if timeout(window.saturating_sub(began.elapsed()), bell.notified()).await.is_err() {
                return context.router.vigils.end(&pending, &bell);
            }
        }
    }));
}

/// Whatever cannot be settled at once goes to a tombstone, which waits, retries and reports.
async fn catch(
    context: &Context,
    accessor: &ClusterAccessor,
    pending: &PendingDeletion,
    progress: &mut DeletionProgress,
) {
    let machine = pending.cluster().sibling(&pending.machine_name);
    if context
        .tombstones
        .find(&Key::Cluster(pending.cluster()))
        .iter()
        .any(|it| it.spec.machine_uid == pending.machine_uid && it.spec.provider_id == pending.provider_id)
    {
        return;
    }
    match tombstone::collect(context, accessor, pending, progress).await {
        Ok(Step::Done(NodeResult::Deleted(node))) => tracing::info!(%machine, node, "deleted a late Node"),
        Ok(Step::Done(NodeResult::Left(why))) => tracing::info!(%machine, why, "spared a late Node"),
        Ok(Step::Done(NodeResult::None | NodeResult::Deferred(_))) => {}
        Ok(Step::Waiting(_)) | Err(_) => {
            if let Err(error) = tombstone::store(context, pending).await {
                tracing::warn!(%machine, cause = error.to_string(), "a late Node may be left");
            }
        }
    }
}
