//! Watches that run only while a Machine needs them, and wake only the Machines that an event concerns.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{Client, runtime::watcher};
use machinist_api::Name;
use machinist_runtime::{
    api::{ApiClient, KubeObject, by_name},
    cache::Cache,
    controller::Queue,
    error::Result,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

/// Bounds how long a watch whose connection alone has died can pass for a quiet one.
pub(crate) const WATCH_SECONDS: u32 = 30;
/// So that a burst of deletions that need not wait shares one list.
const SHORTEST_LIFE: Duration = Duration::from_secs(2);

/// A kind whose events Machines listen for by topic.
pub(crate) trait Topical: KubeObject<DynamicType = ()> {
    fn topic(&self) -> Option<&str>;

    /// The one object to watch, if not all of them.
    fn only() -> Option<Name> {
        None
    }
}

/// One watch on a whole cluster, shared by its Machines. It ends with its last subscription.
pub(crate) struct SharedWatch<K: Topical> {
    client: Client,
    running: Mutex<Weak<Running<K>>>,
}

/// The topics that each Machine waits on.
type Subscribers = Mutex<HashMap<Name, HashSet<String>>>;

struct Running<K: Topical> {
    cache: Arc<Cache<K, String>>,
    subscribers: Arc<Subscribers>,
    _watch: AbortOnDropHandle<()>,
}

/// One Machine's hold on a [`SharedWatch`].
pub(crate) struct Subscription<K: Topical> {
    running: Arc<Running<K>>,
    machine: Name,
}

impl<K: Topical> SharedWatch<K> {
    pub(super) fn new(client: Client) -> Self {
        Self { client, running: Mutex::default() }
    }

    pub(crate) fn subscribe(&self, machine: &Name, queue: &Arc<Queue>) -> Subscription<K> {
        let mut slot = self.running.lock();
        let running = slot.upgrade().unwrap_or_else(|| self.start(queue.clone()));
        *slot = Arc::downgrade(&running);
        Subscription { running, machine: machine.clone() }
    }

    fn start(&self, queue: Arc<Queue>) -> Arc<Running<K>> {
        let cache = Cache::indexed(ApiClient::new(&self.client), |object: &K| {
            object.topic().map(String::from).into_iter().collect()
        });
        let (subscribers, on_resync) = (Arc::<Subscribers>::default(), queue.clone());
        cache.resyncs.subscribe(&subscribers, move |subscribers, ()| {
            on_resync.enqueue_all(subscribers.lock().keys().cloned())
        });
        cache.changes.subscribe(&subscribers, move |subscribers, change| {
            let concerns = |topics: &HashSet<String>| {
                change.valid_versions().filter_map(|it| it.topic()).any(|topic| topics.contains(topic))
            };
            queue.enqueue_all(
                subscribers
                    .lock()
                    .iter()
                    .filter(|(_, topics)| concerns(topics))
                    .map(|(name, _)| name.clone()),
            );
        });
        let only = K::only();
        let field_selector = only.as_ref().map(|only| by_name(&only.name));
        let config = watcher::Config { field_selector, ..watcher::Config::default().timeout(WATCH_SECONDS) };
        let watch = cache.spawn_watch(only.as_ref().map_or("", |only| &only.namespace), config);
        let running = Arc::new(Running { cache, subscribers, _watch: watch });
        let held = running.clone();
        tokio::spawn(async move {
            tokio::time::sleep(SHORTEST_LIFE).await;
            drop(held);
        });
        running
    }
}

impl<K: Topical> Subscription<K> {
    /// The current view. Any later change to one of `topics` wakes the Machine.
    pub(crate) async fn view(&self, topics: HashSet<String>) -> Result<&Cache<K, String>> {
        // The first fill is awaited before listening, so that it does not cost a needless pass.
        let _ = self.running.cache.synced().await;
        self.running.subscribers.lock().insert(self.machine.clone(), topics);
        self.running.cache.synced().await
    }
}

impl<K: Topical> Drop for Subscription<K> {
    fn drop(&mut self) {
        self.running.subscribers.lock().remove(&self.machine);
    }
}
