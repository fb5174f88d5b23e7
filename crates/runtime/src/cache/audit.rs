//! Compares a cache with the API server from time to time, to find changes that its watch has missed.
//!
//! After a restore of etcd, resource versions go back and then grow again. Once they have passed the version of a
//! watch, the watch looks healthy, although it has missed every change in between.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use kube::{
    ResourceExt,
    api::PartialObjectMeta,
    runtime::watcher::{Config, Event},
};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Cache, IndexKey};
use crate::{
    api::{Decoded, Detail, KubeObject, list_params},
    controller::RESYNC_PERIOD,
};

/// How long the watch has to deliver a change that the list has shown.
const WATCH_DELAY: Duration = Duration::from_secs(30);

/// Objects are known by the hashes of their names here, which limits the memory.
#[derive(Default)]
pub(super) struct Audit {
    /// While a comparison runs, the objects that the watch has reported.
    reported: Mutex<Option<HashSet<u64>>>,
    hasher: RandomState,
}

impl Audit {
    pub(super) fn record<K: KubeObject>(&self, event: &Event<Decoded<K>>) {
        if let (Some(reported), Event::Apply(object) | Event::Delete(object)) =
            (&mut *self.reported.lock(), event)
        {
            reported.insert(self.hasher.hash_one(Name::of(object)));
        }
    }

    /// The cache stays synced meanwhile. A list that fails is ignored, because the watch reports an outage.
    pub(super) async fn wait_for_missed_change<K: KubeObject, I: IndexKey>(
        &self,
        cache: &Cache<K, I>,
        namespace: &str,
        config: &Config,
    ) {
        loop {
            sleep(RESYNC_PERIOD.saturating_sub(WATCH_DELAY)).await;
            *self.reported.lock() = Some(HashSet::new());
            let differing = self.differences(cache, namespace, config).await.unwrap_or_default();
            sleep(WATCH_DELAY).await;
            if !differing.is_subset(&self.reported.lock().take().unwrap_or_default()) {
                return tracing::warn!(kind = %K::kind(cache.dyntype()), "a watch has missed changes; listing again");
            }
        }
    }

    /// The objects that only the cache has, that only the API server has, or that have different versions.
    async fn differences<K: KubeObject, I: IndexKey>(
        &self,
        cache: &Cache<K, I>,
        namespace: &str,
        config: &Config,
    ) -> kube::Result<HashSet<u64>> {
        let mut differing: HashSet<_> = cache.all().map(|it| self.hasher.hash_one(Name::of(&it))).collect();
        let mut compare = |json: &str| {
            let listed = Decoded::<PartialObjectMeta<K>>::from_json(json).map_err(kube::Error::SerdeError)?;
            let name = Name::of(&listed);
            if cache.get(&name).is_some_and(|it| {
                (it.uid(), it.resource_version()) == (listed.uid(), listed.resource_version())
            }) {
                differing.remove(&self.hasher.hash_one(name));
            } else {
                differing.insert(self.hasher.hash_one(name));
            }
            Ok(())
        };
        cache.api.for_each(namespace, list_params(config), Detail::Metadata, &mut compare).await?;
        Ok(differing)
    }
}
