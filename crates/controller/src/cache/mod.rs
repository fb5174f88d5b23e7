//! kube's reflector store, plus what it lacks: an index, our own writes, and knowing when it is out of date.

mod decoded;
mod live;
mod watch;

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use decoded::Decoded;
use kube::{
    Client, Resource, ResourceExt,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
pub(crate) use live::Pin;
use machinist_api::{Name, ProviderId, ProviderRef};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::{error::Error, meta::MetaExt, provider::GroupKind};

/// The field selector for the objects of one name.
pub(crate) fn by_name(name: &str) -> String {
    format!("metadata.name={name}")
}

/// Far longer than it takes for an object's end to reach the pass that it wakes.
const DEPARTED_KEPT: Duration = Duration::from_mins(5);

/// A kind that can be cached.
pub(crate) trait Cached:
    Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// What the object can be found by.
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }

    /// Drops what we never read.
    fn trim(&mut self) {}

    /// What to remember of the object once it has gone, if anything.
    fn remains(&self) -> Option<Self> {
        None
    }
}

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Key {
    /// It belongs to this Cluster.
    Cluster(Name),
    /// It refers to this provider's object in this namespace.
    Object(String, ProviderRef),
    ProviderId(ProviderId),
    /// It defines this group and kind.
    Kind(GroupKind),
    /// It goes by this host name or IP address.
    Address(String),
    /// It is attached to the Node of this name.
    Node(String),
    /// The object with this UID controls it, or for a clone owns it.
    Owner(String),
    /// It belongs to this Cluster, and nothing controls it.
    Unowned(Name),
    /// It belongs to this Cluster, and has yet to join it, or is held for not having joined.
    Unjoined(Name),
}

impl Key {
    pub(crate) fn owner_of(object: &impl Resource, cluster: Name) -> Self {
        object.controller().map_or(Self::Unowned(cluster), |owner| Self::Owner(owner.uid.clone()))
    }
}

pub(crate) enum Change<K> {
    /// One object came, changed or went. The watch's echo of our own write has the same version on both sides.
    Object { name: Name, before: Option<Decoded<K>>, after: Option<Decoded<K>> },
    /// The cache was filled, or fell out of date.
    Everything,
}

/// A time in which a cache cannot be believed.
#[derive(Clone, Debug)]
pub(crate) struct Outage {
    pub since: Instant,
    /// None while it is merely being filled.
    pub cause: Option<String>,
}

impl Outage {
    pub(crate) fn filling() -> Self {
        Self { since: Instant::now(), cause: None }
    }

    /// The cause. A cache that is merely being filled wakes the pass again, so that is nothing to report.
    pub(crate) fn reportable(&self) -> Result<&str, Error> {
        self.cause.as_deref().ok_or(Error::Stale)
    }

    pub(crate) fn cause(&self) -> &str {
        self.cause.as_deref().unwrap_or("it has not answered yet")
    }
}

pub(crate) struct Cache<K: Cached> {
    client: Client,
    dyntype: K::DynamicType,
    store: Store<Decoded<K>>,
    inner: Mutex<Inner<K>>,
    /// Rings when filling ends, well or badly.
    settled: Notify,
}

struct Inner<K: Cached> {
    writer: Writer<Decoded<K>>,
    index: HashMap<Key, HashSet<Name>>,
    outage: Option<Outage>,
    departed: HashMap<Name, (Instant, K)>,
}

impl<K: Cached> Cache<K> {
    pub(crate) fn new(client: Client, dyntype: K::DynamicType) -> Arc<Self> {
        let writer = Writer::new(dyntype.clone());
        let store = writer.as_reader();
        let inner = Inner {
            writer,
            index: HashMap::new(),
            outage: Some(Outage::filling()),
            departed: HashMap::new(),
        };
        Arc::new(Self { client, dyntype, store, inner: Mutex::new(inner), settled: Notify::new() })
    }

    pub(crate) fn store(&self) -> &Store<Decoded<K>> {
        &self.store
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        self.inner.lock().outage.clone()
    }

    /// Waits while the cache is being filled, and fails if it cannot be.
    pub(crate) async fn current(&self) -> Result<&Self, Error> {
        loop {
            let settled = self.settled.notified();
            match self.outage().map(|outage| outage.cause) {
                None => return Ok(self),
                Some(Some(cause)) => {
                    return Err(Error::Failed(format!("cannot watch {}: {cause}", K::plural(&self.dyntype))));
                }
                Some(None) => settled.await,
            }
        }
    }

    pub(crate) fn reference(&self, name: &Name) -> ObjectRef<Decoded<K>> {
        let reference = ObjectRef::new_with(&name.name, self.dyntype.clone());
        if name.namespace.is_empty() { reference } else { reference.within(&name.namespace) }
    }

    pub(crate) fn get(&self, name: &Name) -> Option<Decoded<K>> {
        self.store.get(&self.reference(name)).map(Arc::unwrap_or_clone)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Decoded<K>> + use<K> {
        self.store.state().into_iter().map(Arc::unwrap_or_clone)
    }

    pub(crate) fn names(&self, key: &Key) -> Vec<Name> {
        self.inner.lock().index.get(key).into_iter().flatten().cloned().collect()
    }

    pub(crate) fn find(&self, key: &Key) -> Vec<Arc<K>> {
        let inner = self.inner.lock();
        let names = inner.index.get(key).into_iter().flatten();
        names.filter_map(|name| self.get(name)?.valid().cloned()).collect()
    }

    /// What [remains](Cached::remains) of an object that went a short while ago.
    pub(crate) fn departed(&self, name: &Name) -> Option<K> {
        self.inner.lock().departed.get(name).map(|(_, remains)| remains.clone())
    }

    /// Takes in a watch event, and says what changed.
    fn apply(&self, event: &Event<Decoded<K>>) -> Vec<Change<K>> {
        let mut inner = self.inner.lock();
        match event {
            Event::Apply(object) | Event::Delete(object) => {
                let (name, is_deleted) = (Name::of(object), matches!(event, Event::Delete(_)));
                let before = self.get(&name);
                if !is_deleted && before.as_ref().is_some_and(|cached| is_later_version(cached, object)) {
                    return Vec::new();
                }
                let after = (!is_deleted).then(|| object.clone());
                inner.writer.apply_watcher_event(event);
                inner.reindex(&name, before.as_ref(), after.as_ref());
                if is_deleted && let Some(remains) = object.valid().and_then(|object| object.remains()) {
                    inner.keep(name.clone(), remains);
                }
                vec![Change::Object { name, before, after }]
            }
            Event::Init | Event::InitApply(_) => {
                inner.outage.get_or_insert_with(Outage::filling);
                inner.writer.apply_watcher_event(event);
                Vec::new()
            }
            Event::InitDone => {
                let earlier = self.all();
                inner.writer.apply_watcher_event(event);
                inner.outage = None;
                self.settled.notify_waiters();
                inner.index.clear();
                self.all().for_each(|object| inner.reindex(&Name::of(&object), None, Some(&object)));
                let vanished = earlier
                    .map(|object| (Name::of(&object), object))
                    .filter(|(name, _)| self.get(name).is_none());
                let removals =
                    vanished.map(|(name, object)| Change::Object { name, before: Some(object), after: None });
                removals.chain([Change::Everything]).collect()
            }
        }
    }

    /// Takes in the answer to one of our writes, so that the next pass does not repeat the write.
    fn remember(&self, written: &Decoded<K>) {
        let mut inner = self.inner.lock();
        let name = Name::of(written);
        // If the watch has been quicker, even to the object's end, it stands.
        if let Some(cached) = self.get(&name)
            && cached.uid() == written.uid()
            && !is_later_version(&cached, written)
        {
            inner.writer.apply_watcher_event(&Event::Apply(written.clone()));
            inner.reindex(&name, Some(&cached), Some(written));
        }
    }

    /// Marks the cache as out of date. True if that is news.
    pub(crate) fn interrupt(&self, cause: String) -> bool {
        let mut inner = self.inner.lock();
        let outage = inner.outage.get_or_insert_with(Outage::filling);
        self.settled.notify_waiters();
        outage.cause.replace(cause) != outage.cause
    }
}

impl<K: Cached> Inner<K> {
    fn keep(&mut self, name: Name, remains: K) {
        if self.departed.len() == self.departed.capacity() {
            self.departed.retain(|_, (since, _)| since.elapsed() < DEPARTED_KEPT);
        }
        self.departed.insert(name, (Instant::now(), remains));
    }
    fn reindex(&mut self, name: &Name, before: Option<&Decoded<K>>, after: Option<&Decoded<K>>) {
        let keys = |object: Option<&Decoded<K>>| {
            object.and_then(Decoded::valid).map(|object| object.keys()).unwrap_or_default()
        };
        let (before, after) = (keys(before), keys(after));
        for key in before.iter().filter(|key| !after.contains(key)) {
            if self.index.get_mut(key).is_some_and(|names| names.remove(name) && names.is_empty()) {
                self.index.remove(key);
            }
        }
        for key in after.into_iter().filter(|key| !before.contains(key)) {
            self.index.entry(key).or_default().insert(name.clone());
        }
    }
}

/// The versions of one object are increasing integers. Where they are not, the latest arrival wins.
fn is_later_version(left: &impl Resource, right: &impl Resource) -> bool {
    let number = |version: Option<String>| version?.parse::<u128>().ok();
    left.uid() == right.uid()
        && number(left.resource_version())
            .zip(number(right.resource_version()))
            .is_some_and(|(left, right)| left > right)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::workload::Node;

    fn cache() -> Arc<Cache<Node>> {
        let never_called = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let cache = Cache::new(Client::try_from(never_called).unwrap(), ());
        cache.apply(&Event::InitDone);
        cache
    }

    fn node(version: u32, id: &str) -> Decoded<Node> {
        let metadata = json!({"name": "n", "uid": "u", "resourceVersion": version.to_string()});
        serde_json::from_str(&json!({"metadata": metadata, "spec": {"providerID": id}}).to_string()).unwrap()
    }

    fn holders(cache: &Cache<Node>, id: &str) -> usize {
        cache.names(&Key::ProviderId(ProviderId::new(id).unwrap())).len()
    }

    #[tokio::test]
    async fn a_late_watch_event_does_not_undo_our_write() {
        let cache = cache();
        cache.apply(&Event::Apply(node(8, "old")));
        cache.remember(&node(10, "new"));
        assert!(cache.apply(&Event::Apply(node(9, "old"))).is_empty());
        assert_eq!((holders(&cache, "old"), holders(&cache, "new")), (0, 1));
    }

    #[tokio::test]
    async fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let cache = cache();
        cache.apply(&Event::Apply(node(1, "id")));
        cache.apply(&Event::Delete(node(3, "id")));
        cache.remember(&node(2, "id"));
        assert_eq!((cache.all().count(), holders(&cache, "id")), (0, 0));
    }

    #[tokio::test]
    async fn a_relist_is_an_outage_and_reports_what_vanished() {
        let cache = cache();
        cache.apply(&Event::Apply(node(1, "id")));
        cache.apply(&Event::Init);
        assert!(cache.outage().is_some());
        let changes = cache.apply(&Event::InitDone);
        assert!(matches!(changes[..], [Change::Object { after: None, .. }, Change::Everything]));
        assert!(cache.outage().is_none());
        assert_eq!(holders(&cache, "id"), 0);
    }
}
