//! Watches that run only while a Machine needs them. An event enqueues only the Machines that subscribed to
//! the changed object.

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

/// The watch timeout. It limits how long a dead watch connection can go unnoticed.
pub(crate) const WATCH_SECONDS: u32 = 30;
/// A watch runs at least this long, so that many short Machine deletions in a row share one list request.
const MIN_WATCH_DURATION: Duration = Duration::from_secs(2);

/// A kind that a [`SharedWatch`] can watch.
pub(crate) trait Watched: KubeObject<DynamicType = ()> {
    /// The key that a Machine subscribes to in order to see changes to this object, such as its namespace or
    /// its Node's name.
    fn subscription_key(&self) -> Option<&str>;

    /// The name of the only object to watch. `None` watches all objects of the kind.
    fn single_object() -> Option<Name> {
        None
    }
}

/// One watch on a workload cluster, shared by the cluster's Machines. It stops when its last subscription is
/// dropped.
pub(crate) struct SharedWatch<K: Watched> {
    client: Client,
    running: Mutex<Weak<RunningWatch<K>>>,
}

/// The keys that each Machine has subscribed to.
type Subscribers = Mutex<HashMap<Name, HashSet<String>>>;

struct RunningWatch<K: Watched> {
    cache: Arc<Cache<K, String>>,
    subscribers: Arc<Subscribers>,
    _watch: AbortOnDropHandle<()>,
}

/// One Machine's subscription to a [`SharedWatch`]. It keeps the watch running.
pub(crate) struct Subscription<K: Watched> {
    running: Arc<RunningWatch<K>>,
    machine: Name,
}

impl<K: Watched> SharedWatch<K> {
    pub(super) fn new(client: Client) -> Self {
        Self { client, running: Mutex::default() }
    }

    pub(crate) fn subscribe(&self, machine: &Name, queue: &Arc<Queue>) -> Subscription<K> {
        let mut slot = self.running.lock();
        let running = slot.upgrade().unwrap_or_else(|| self.start(queue.clone()));
        *slot = Arc::downgrade(&running);
        Subscription { running, machine: machine.clone() }
    }

    fn start(&self, queue: Arc<Queue>) -> Arc<RunningWatch<K>> {
        let cache = Cache::indexed(ApiClient::new(&self.client), |object: &K| {
            object.subscription_key().map(String::from).into_iter().collect()
        });
        let (subscribers, on_resync) = (Arc::<Subscribers>::default(), queue.clone());
        cache.resyncs.subscribe(&subscribers, move |subscribers, ()| {
            on_resync.enqueue_all(subscribers.lock().keys().cloned());
        });
        cache.changes.subscribe(&subscribers, move |subscribers, change| {
            let is_subscribed = |keys: &HashSet<String>| {
                change.valid_versions().filter_map(|it| it.subscription_key()).any(|key| keys.contains(key))
            };
            queue.enqueue_all(
                subscribers
                    .lock()
                    .iter()
                    .filter(|(_, keys)| is_subscribed(keys))
                    .map(|(name, _)| name.clone()),
            );
        });
        let single = K::single_object();
        let field_selector = single.as_ref().map(|single| by_name(&single.name));
        let config = watcher::Config { field_selector, ..watcher::Config::default().timeout(WATCH_SECONDS) };
        let watch = cache.spawn_watch(single.as_ref().map_or("", |single| &single.namespace), config);
        let running = Arc::new(RunningWatch { cache, subscribers, _watch: watch });
        let keep_running = running.clone();
        tokio::spawn(async move {
            tokio::time::sleep(MIN_WATCH_DURATION).await;
            drop(keep_running);
        });
        running
    }
}

impl<K: Watched> Subscription<K> {
    /// Returns the synced cache. From now on, a change to an object with one of `keys` enqueues the Machine.
    pub(crate) async fn view(&self, keys: HashSet<String>) -> Result<&Cache<K, String>> {
        // Wait for the first sync before subscribing, so that the sync does not trigger an extra reconcile.
        let _ = self.running.cache.synced().await;
        self.running.subscribers.lock().insert(self.machine.clone(), keys);
        self.running.cache.synced().await
    }
}

impl<K: Watched> Drop for Subscription<K> {
    fn drop(&mut self) {
        self.running.subscribers.lock().remove(&self.machine);
    }
}
