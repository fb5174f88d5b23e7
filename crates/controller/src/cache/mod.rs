//! What a watch has shown of one kind, with what kube's store lacks: an index, our own writes, and knowing when it
//! is out of date.

mod decoded;
mod index;
mod live;
mod merge_patch;
mod watch;

use std::{
    collections::{HashMap, VecDeque},
    fmt::Debug,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use decoded::Decoded;
use index::Index;
pub(crate) use index::Key;
use kube::{Client, Resource, ResourceExt, runtime::watcher::Event};
pub(crate) use live::Precondition;
use machinist_api::Name;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore};

use crate::error::Error;

/// The field selector for the objects of one name.
pub(crate) fn by_name(name: &str) -> String {
    format!("metadata.name={name}")
}

/// Far longer than it takes for an object's end to reach the pass that it wakes.
const DEPARTED_KEPT: Duration = Duration::from_mins(5);

/// An API server may decode a whole kind to answer one list. With many at once, none would meet its deadline.
const LISTS_AT_ONCE: usize = 2;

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

pub(crate) enum Change<K> {
    /// One object came, changed or went, or the watch [echoed](is_echo) a write of ours.
    Object { name: Name, before: Option<Decoded<K>>, after: Option<Decoded<K>> },
    /// The cache was filled, or fell out of date.
    Everything,
}

/// Our own write is cached at once, so the watch's report of it changes nothing.
pub(crate) fn is_echo<K: Cached>(before: Option<&Decoded<K>>, after: Option<&Decoded<K>>) -> bool {
    before
        .zip(after)
        .is_some_and(|(before, after)| before.meta().resource_version == after.meta().resource_version)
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
    pub(crate) fn cause_or_stale(&self) -> Result<&str, Error> {
        self.cause.as_deref().ok_or(Error::Stale)
    }

    pub(crate) fn cause(&self) -> &str {
        self.cause.as_deref().unwrap_or("it has not answered yet")
    }
}

pub(crate) struct Cache<K: Cached> {
    client: Client,
    dyntype: K::DynamicType,
    inner: Mutex<Inner<K>>,
    /// Rings when filling ends, well or badly.
    settled: Notify,
    lists: Semaphore,
}

struct Inner<K: Cached> {
    objects: HashMap<Arc<Name>, Decoded<K>>,
    /// What a list has brought so far. It replaces `objects` once it is whole.
    listed: HashMap<Name, Decoded<K>>,
    index: Index,
    was_filled: bool,
    outage: Option<Outage>,
    /// Oldest first.
    departed: VecDeque<(Instant, Name, Box<K>)>,
}

impl<K: Cached> Cache<K> {
    pub(crate) fn new(client: Client, dyntype: K::DynamicType) -> Arc<Self> {
        let inner = Inner {
            objects: HashMap::new(),
            listed: HashMap::new(),
            index: Index::default(),
            was_filled: false,
            outage: Some(Outage::filling()),
            departed: VecDeque::new(),
        };
        Arc::new(Self {
            client,
            dyntype,
            inner: Mutex::new(inner),
            settled: Notify::new(),
            lists: Semaphore::new(LISTS_AT_ONCE),
        })
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        self.inner.lock().outage.clone()
    }

    /// Waits while the cache is being filled, and fails if it cannot be.
    pub(crate) async fn synced(&self) -> Result<&Self, Error> {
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

    /// Waits until it has been filled once, however long that takes.
    pub(crate) async fn wait_for_sync(&self) {
        loop {
            let settled = self.settled.notified();
            if self.inner.lock().was_filled {
                return;
            }
            settled.await;
        }
    }

    pub(crate) fn get(&self, name: &Name) -> Option<Decoded<K>> {
        self.inner.lock().objects.get(name).cloned()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Decoded<K>> + use<K> {
        self.inner.lock().objects.values().cloned().collect::<Vec<_>>().into_iter()
    }

    pub(crate) fn names(&self, key: &Key) -> Vec<Name> {
        self.inner.lock().index.names(key).cloned().collect()
    }

    pub(crate) fn find(&self, key: &Key) -> Vec<Arc<K>> {
        let inner = self.inner.lock();
        inner.index.names(key).filter_map(|name| inner.objects.get(name)?.valid().cloned()).collect()
    }

    /// The objects that [`find`](Self::find) cannot find, in the order of their names.
    pub(crate) fn undecodable(&self) -> Vec<Decoded<K>> {
        let inner = self.inner.lock();
        inner.index.names(&Key::Undecodable).filter_map(|name| inner.objects.get(name).cloned()).collect()
    }

    /// Fails, naming it, if an object that `may_matter` cannot be decoded. It must not pass for one that is absent.
    pub(crate) fn require_decoded(&self, may_matter: impl Fn(&Decoded<K>) -> bool) -> Result<(), Error> {
        self.undecodable().into_iter().filter(may_matter).try_for_each(|it| self.require_valid(it).map(drop))
    }

    /// What [remains](Cached::remains) of an object that went a short while ago.
    pub(crate) fn departed(&self, name: &Name) -> Option<K> {
        self.inner.lock().departed.iter().rfind(|it| it.1 == *name).map(|(.., remains)| K::clone(remains))
    }

    /// Takes in a watch event, and says what changed.
    fn apply(&self, event: &Event<Decoded<K>>) -> Vec<Change<K>> {
        let mut inner = self.inner.lock();
        match event {
            Event::Apply(object) | Event::Delete(object) => {
                let (name, is_deleted) = (Name::of(object), matches!(event, Event::Delete(_)));
                if !is_deleted
                    && inner.objects.get(&name).is_some_and(|cached| is_later_version(cached, object))
                {
                    return Vec::new();
                }
                let after = (!is_deleted).then(|| object.clone());
                let before = inner.put(&name, after.clone());
                if is_deleted && let Some(remains) = object.valid().and_then(|object| object.remains()) {
                    inner.keep(name.clone(), remains);
                }
                vec![Change::Object { name, before, after }]
            }
            Event::Init => {
                inner.outage.get_or_insert_with(Outage::filling);
                inner.listed.clear();
                Vec::new()
            }
            Event::InitApply(object) => {
                // Keeping the copy that we have saves holding everything twice.
                let name = Name::of(object);
                let same = inner.objects.get(&name).filter(|cached| cached.meta() == object.meta());
                let object = same.unwrap_or(object).clone();
                inner.listed.insert(name, object);
                Vec::new()
            }
            Event::InitDone => {
                (inner.outage, inner.was_filled) = (None, true);
                self.settled.notify_waiters();
                inner.adopt_list()
            }
        }
    }

    /// Takes in the answer to one of our writes, so that the next pass does not repeat the write.
    fn remember(&self, written: &Decoded<K>) {
        let (mut inner, name) = (self.inner.lock(), Name::of(written));
        // If the watch has been quicker, even to the object's end, it stands.
        if let Some(cached) = inner.objects.get(&name)
            && cached.uid() == written.uid()
            && !is_later_version(cached, written)
        {
            inner.put(&name, Some(written.clone()));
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
        while self.departed.pop_front_if(|(since, ..)| since.elapsed() > DEPARTED_KEPT).is_some() {}
        self.departed.push_back((Instant::now(), name, Box::new(remains)));
    }

    /// Stores or removes an object, and returns the one that it replaces.
    fn put(&mut self, name: &Name, object: Option<Decoded<K>>) -> Option<Decoded<K>> {
        let keys = |object: Option<&Decoded<K>>| match object {
            Some(Decoded::Valid(object)) => object.keys(),
            Some(Decoded::Invalid(_)) => vec![Key::Undecodable],
            None => Vec::new(),
        };
        let (name, before) = match self.objects.remove_entry(name) {
            Some((name, before)) => (name, Some(before)),
            None => (Arc::new(name.clone()), None),
        };
        self.index.update(&name, &keys(before.as_ref()), &keys(object.as_ref()));
        self.objects.extend(object.map(|object| (name, object)));
        before
    }

    fn adopt_list(&mut self) -> Vec<Change<K>> {
        let listed = std::mem::take(&mut self.listed);
        let vanished: Vec<_> =
            self.objects.keys().filter(|name| !listed.contains_key(name)).cloned().collect();
        for (name, object) in listed {
            self.put(&name, Some(object));
        }
        let remove = |name: Arc<Name>| Change::Object {
            before: self.put(&name, None),
            name: Name::clone(&name),
            after: None,
        };
        vanished.into_iter().map(remove).chain([Change::Everything]).collect()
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
    use machinist_api::ProviderId;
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
