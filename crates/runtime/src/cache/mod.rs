//! A cache like a client-go informer, built on kube-runtime's reflector `Store`.
//!
//! It adds four things to the `Store`: an index, event handlers, the results of this process's own writes,
//! and a record of whether the cache is synced.

mod audit;
mod change;
mod index;
mod outage;
#[cfg(test)]
pub(crate) mod tests;
mod watch;

use std::{cmp::Ordering, collections::BTreeSet, hash::Hash, sync::Arc, time::Instant};

pub use change::Change;
use index::Index;
use kube::{
    Resource, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use machinist_api::Name;
pub use outage::Outage;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use crate::{
    api::{ApiClient, Decoded, KubeObject, Precondition, compare_versions},
    error::{ClientError, Error, Result},
    listeners::Listeners,
    memory::Reservation,
};

/// The bounds on the key of an index.
pub trait IndexKey: Hash + PartialEq + Send + Sync + 'static {}

impl<I: Hash + PartialEq + Send + Sync + 'static> IndexKey for I {}

/// The objects of one kind, kept up to date by a watch. They can be looked up by index keys of type `I`.
pub struct Cache<K: KubeObject, I = ()> {
    /// For reads that must not come from the cache, and for creating objects.
    pub api: ApiClient<K>,
    /// Called when an object changes. A write through this cache is reported only once, although both its
    /// response and a watch event show the change.
    pub changes: Listeners<Change<K>>,
    /// Called when any object may have changed: after a list, and when the watch fails.
    pub resyncs: Listeners<()>,
    store: Store<Decoded<K>>,
    keys: fn(&K) -> Vec<I>,
    inner: Mutex<Inner<K>>,
    /// Notified when a list succeeds or fails.
    list_ended: Notify,
}

struct Inner<K: KubeObject> {
    writer: Writer<Decoded<K>>,
    index: Index,
    undecodable: BTreeSet<Name>,
    has_synced: bool,
    keeps_stale_objects: bool,
    outage: Option<Outage>,
    source: Source,
    memory: Reservation,
}

/// Where a cache's objects come from.
#[derive(Clone)]
pub struct Source {
    /// What the `identify` function of [`Cache::watch_source`] returned.
    pub id: String,
    /// Since when the cache has followed this source without a failure.
    pub since: Instant,
}

impl<K: KubeObject> Cache<K> {
    /// An empty cache without an index. [`watch`](Self::watch) fills it.
    pub fn new(api: ApiClient<K>) -> Arc<Self> {
        Self::indexed(api, |_| Vec::new())
    }
}

impl<K: KubeObject, I: IndexKey> Cache<K, I> {
    /// An empty cache in which an object can be found by each of its `keys`.
    pub fn indexed(api: ApiClient<K>, keys: fn(&K) -> Vec<I>) -> Arc<Self> {
        let writer = Writer::new(api.dyntype().clone());
        Arc::new(Self {
            api,
            changes: Listeners::default(),
            resyncs: Listeners::default(),
            store: writer.as_reader(),
            keys,
            inner: Mutex::new(Inner {
                writer,
                index: Index::default(),
                undecodable: BTreeSet::new(),
                has_synced: false,
                keeps_stale_objects: true,
                outage: Some(Outage::listing()),
                source: Source { id: String::new(), since: Instant::now() },
                memory: Reservation::default(),
            }),
            list_ended: Notify::new(),
        })
    }

    /// Empties the cache whenever it stops being synced. This saves memory if it is read only while it is synced.
    pub fn drop_stale_objects(&self) {
        self.inner.lock().keeps_stale_objects = false;
    }

    /// For a cache that takes over from another. If its first list succeeds and is from the same source, that source
    /// counts as reachable since the same time.
    pub fn continue_from(&self, source: Source) {
        self.inner.lock().source = source;
    }

    /// Calls `handler` for each change and each resync, while `owner` exists.
    pub fn on_any_change<O: Send + Sync + 'static>(
        &self,
        owner: &Arc<O>,
        handler: impl Fn(&O) + Clone + Send + Sync + 'static,
    ) {
        let on_resync = handler.clone();
        self.resyncs.subscribe(owner, move |owner, ()| on_resync(owner));
        self.changes.subscribe(owner, move |owner, _| handler(owner));
    }

    /// Which kind is cached.
    pub fn dyntype(&self) -> &K::DynamicType {
        self.api.dyntype()
    }

    /// None while the cache is synced.
    pub fn outage(&self) -> Option<Outage> {
        self.inner.lock().outage.clone()
    }

    /// Where the objects of the last complete list came from.
    pub fn source(&self) -> Source {
        self.inner.lock().source.clone()
    }

    /// Waits while a list is in progress, and fails if the cache cannot be synced.
    pub async fn synced(&self) -> Result<&Self> {
        loop {
            let list_ended = self.list_ended.notified();
            match self.outage().map(|outage| outage.cause) {
                None => return Ok(self),
                Some(Some(cause)) => {
                    return Err(Error::Failed(format!(
                        "cannot watch {}: {cause}",
                        K::plural(self.dyntype())
                    )));
                }
                Some(None) => list_ended.await,
            }
        }
    }

    /// Waits, without a timeout, until the cache has been synced for the first time.
    pub async fn wait_for_sync(&self) {
        loop {
            let list_ended = self.list_ended.notified();
            if self.inner.lock().has_synced {
                return;
            }
            list_ended.await;
        }
    }

    /// Returns the cached object with this name.
    pub fn get(&self, name: &Name) -> Option<Decoded<K>> {
        self.store.get(&self.object_ref(name.clone())).map(Arc::unwrap_or_clone)
    }

    /// Returns the cached object with this name, unless it cannot be decoded.
    pub fn get_valid(&self, name: &Name) -> Option<Arc<K>> {
        self.get(name)?.valid().cloned()
    }

    /// Every object, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = Decoded<K>> + use<K, I> {
        self.store.state().into_iter().map(Arc::unwrap_or_clone)
    }

    /// The name of every object.
    pub fn all_names(&self) -> Vec<Name> {
        self.all().map(|object| Name::of(&object)).collect()
    }

    /// The names of the objects that have this key.
    pub fn names(&self, key: &I) -> Vec<Name> {
        self.inner.lock().index.names(key).cloned().collect()
    }

    /// How many objects have this key.
    pub fn count(&self, key: &I) -> usize {
        self.inner.lock().index.names(key).count()
    }

    /// The names of the objects that have any key for which `is_wanted` is true. This scans the whole cache.
    pub fn names_where(&self, is_wanted: impl Fn(&I) -> bool) -> Vec<Name> {
        let has_key =
            |object: &Decoded<K>| object.valid().is_some_and(|it| (self.keys)(it).iter().any(&is_wanted));
        self.all().filter(has_key).map(|object| Name::of(&object)).collect()
    }

    /// The objects that have this key. An object that cannot be decoded has no keys.
    pub fn find(&self, key: &I) -> Vec<Arc<K>> {
        self.inner.lock().index.names(key).filter_map(|name| self.get_valid(name)).collect()
    }

    /// The objects that cannot be decoded, in the order of their names.
    pub fn undecodable(&self) -> Vec<Decoded<K>> {
        self.inner.lock().undecodable.iter().filter_map(|name| self.get(name)).collect()
    }

    /// Fails if `is_relevant` is true for an object that cannot be decoded. This keeps the caller from
    /// concluding that such an object does not exist.
    pub fn require_decoded(&self, is_relevant: impl Fn(&Decoded<K>) -> bool) -> Result<()> {
        self.undecodable()
            .into_iter()
            .filter(is_relevant)
            .try_for_each(|it| self.api.require_valid(it).map(drop))
    }

    /// Deletes an object. Returns the object if it still exists because it has finalizers.
    pub async fn delete(&self, object: &K, precondition: Precondition) -> Result<Option<Arc<K>>> {
        self.api.delete(object, precondition).await?.map(|kept| self.apply_own_write(kept)).transpose()
    }

    pub(crate) fn store(&self) -> Store<Decoded<K>> {
        self.store.clone()
    }

    pub(crate) fn object_ref(&self, name: Name) -> ObjectRef<Decoded<K>> {
        let mut reference = ObjectRef::new_with(&name.name, self.dyntype().clone());
        reference.namespace = Some(name.namespace).filter(|namespace| !namespace.is_empty());
        reference
    }

    /// Applies a watch event. Fails if the cache would exceed its memory limit.
    fn apply(&self, event: Event<Decoded<K>>) -> Result<(), ClientError> {
        match event {
            // The store would panic on an object without a name. No real API server sends one.
            Event::Apply(object) | Event::Delete(object) if object.meta().name.is_none() => {}
            Event::Apply(object) => self.put(&object, |cached| {
                cached.and_then(|cached| compare_objects(cached, &object)).is_none_or(Ordering::is_lt)
            })?,
            Event::Delete(object) => self.remove(object),
            Event::Init | Event::InitApply(_) | Event::InitDone => {}
        }
        Ok(())
    }

    /// Marks the cache as not synced, and drops the objects of an unfinished list. The cached objects stay until the
    /// next list replaces them. They no longer count towards the memory limit, which that list may need.
    fn begin_list(&self) {
        let mut inner = self.inner.lock();
        inner.outage.get_or_insert_with(Outage::listing);
        if !inner.keeps_stale_objects {
            inner.writer.apply_watcher_event(&Event::Init);
            inner.writer.apply_watcher_event(&Event::InitDone);
            (inner.index, inner.undecodable) = Default::default();
        }
        inner.writer.apply_watcher_event(&Event::Init);
        inner.memory = self.api.reserve();
    }

    fn add_listed(&self, object: Decoded<K>) {
        if object.meta().name.is_some() {
            // Reuse the cached copy of an unchanged object, so that it is not in memory twice during the list.
            let same = self.get(&Name::of(&object)).filter(|cached| cached.meta() == object.meta());
            self.inner.lock().writer.apply_watcher_event(&Event::InitApply(same.unwrap_or(object)));
        }
    }

    /// Caches the response to a write, so that the next reconcile does not repeat the write.
    fn apply_own_write(&self, written: Decoded<K>) -> Result<Arc<K>> {
        // The watch may already have reported the object's deletion. A late response must not add the object
        // again.

        // The API server does not store a write that removes the last finalizer, so its response has the old version.
        let is_news = |cached: &Decoded<K>| match compare_objects(cached, &written) {
            Some(Ordering::Equal) => cached.finalizers() != written.finalizers(),
            order => cached.uid() == written.uid() && order != Some(Ordering::Greater),
        };
        self.put(&written, |cached| cached.is_some_and(is_news))
            .map_err(|error| Error::Failed(error.to_string()))?;
        self.api.require_valid(written)
    }

    /// Stores an object, if `may_replace` is true of the cached one.
    fn put(
        &self,
        object: &Decoded<K>,
        may_replace: impl FnOnce(Option<&Decoded<K>>) -> bool,
    ) -> Result<(), ClientError> {
        let (mut inner, name) = (self.inner.lock(), Name::of(object));
        let before = self.get(&name);
        if !may_replace(before.as_ref()) {
            return Ok(());
        }
        inner
            .memory
            .replace(before.as_ref().map_or(0, |it| self.api.size_of(it)), self.api.size_of(object))?;
        inner.writer.apply_watcher_event(&Event::Apply(object.clone()));
        let change = Change { name, before, after: Some(object.clone()) };
        self.reindex(&mut inner, &change);
        drop(inner);
        self.changes.notify(&change);
        Ok(())
    }

    fn remove(&self, object: Decoded<K>) {
        let (mut inner, name) = (self.inner.lock(), Name::of(&object));
        let change = Change { before: self.get(&name), name, after: None };
        inner.memory.shrink(change.before.as_ref().map_or(0, |it| self.api.size_of(it)));
        inner.writer.apply_watcher_event(&Event::Delete(object));
        self.reindex(&mut inner, &change);
        drop(inner);
        self.changes.notify(&change);
    }

    /// Replaces the cached objects with the listed objects. A cached object that is not in the list is
    /// reported as deleted. After [`drop_stale_objects`](Self::drop_stale_objects), no object is cached at
    /// this point.
    fn finish_list(&self, source: &str, memory: Reservation) {
        let mut inner = self.inner.lock();
        let earlier = self.all();
        inner.writer.apply_watcher_event(&Event::InitDone);
        (inner.index, inner.undecodable) = Default::default();
        for object in self.all() {
            self.reindex(&mut inner, &Change { name: Name::of(&object), before: None, after: Some(object) });
        }
        let has_failed = inner.outage.as_ref().is_some_and(|outage| outage.cause.is_some());
        if has_failed || inner.source.id != source {
            inner.source = Source { id: source.into(), since: Instant::now() };
        }
        (inner.outage, inner.has_synced, inner.memory) = (None, true, memory);
        drop(inner);
        self.list_ended.notify_waiters();
        for object in earlier.filter(|object| self.get(&Name::of(object)).is_none()) {
            self.changes.notify(&Change { name: Name::of(&object), before: Some(object), after: None });
        }
        self.resyncs.notify(&());
    }

    fn reindex(&self, inner: &mut Inner<K>, Change { name, before, after }: &Change<K>) {
        let keys = |object: &Option<Decoded<K>>| {
            object.as_ref().and_then(Decoded::valid).map(|object| (self.keys)(object)).unwrap_or_default()
        };
        inner.index.update(name, &keys(before), &keys(after));
        if matches!(after, Some(Decoded::Invalid(_))) {
            inner.undecodable.insert(name.clone());
        } else {
            inner.undecodable.remove(name);
        }
    }

    /// Records that the cache is not synced. Returns true if the cause differs from the last recorded cause.
    fn begin_outage(&self, cause: String, is_unanswered: bool) -> bool {
        let mut inner = self.inner.lock();
        let outage = inner.outage.get_or_insert_with(Outage::listing);
        self.list_ended.notify_waiters();
        outage.is_unanswered = is_unanswered;
        outage.cause.replace(cause) != outage.cause
    }
}

impl<K: KubeObject + PartialEq + Serialize, I: IndexKey> Cache<K, I> {
    /// Patches the metadata and the spec with the changes that `edit` makes, and replaces `object` with the
    /// response. Sends no request if `edit` changes nothing.
    pub async fn update(&self, object: &mut Arc<K>, edit: impl FnOnce(&mut K)) -> Result<()> {
        let mut wanted = K::clone(object);
        edit(&mut wanted);
        self.patch(object, wanted, None).await
    }

    /// Like [`update`](Self::update), but patches the status.
    pub async fn update_status(&self, object: &mut Arc<K>, edit: impl FnOnce(&mut K)) -> Result<()> {
        let mut wanted = K::clone(object);
        edit(&mut wanted);
        self.patch(object, wanted, Some("status")).await
    }

    async fn patch(&self, object: &mut Arc<K>, wanted: K, subresource: Option<&str>) -> Result<()> {
        if let Some(written) = self.api.patch(object, wanted, subresource).await? {
            *object = self.apply_own_write(written)?;
        }
        Ok(())
    }
}

/// Compares the resource versions of one object as integers. Returns `None` for two different objects, or if a
/// version is not an integer. The object that arrives last is then cached.
fn compare_objects(left: &impl Resource, right: &impl Resource) -> Option<Ordering> {
    let (left, right) = (left.meta(), right.meta());
    compare_versions(left.resource_version.as_ref()?, right.resource_version.as_ref()?)
        .filter(|_| left.uid == right.uid)
}
