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
    error::Result,
    memory::MemoryLimit,
};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::WorkloadEvents;

/// The watch timeout. It limits how long a dead watch connection can go unnoticed.
pub(super) const WATCH_SECONDS: u32 = 30;
/// A watch runs at least this long after its latest subscription began, so that many short Machine deletions in a row
/// share one list request.
const MIN_WATCH_DURATION: Duration = Duration::from_secs(2);

/// A kind that a [`SharedWatch`] can watch.
pub(crate) trait Watched: KubeObject<DynamicType = ()> + Serialize {
    /// The key that a Machine subscribes to in order to see changes to this object.
    fn subscription_key(&self) -> String {
        Name::of(self).to_string()
    }

    /// The name of the only object to watch. `None` watches all objects of the kind.
    fn single_object() -> Option<Name> {
        None
    }
}

/// One watch on a workload cluster, shared by the cluster's Machines. It stops when its last subscription is
/// dropped.
pub(crate) struct SharedWatch<K: Watched> {
    client: Client,
    memory: MemoryLimit,
    events: Arc<WorkloadEvents>,
    running: Mutex<Weak<RunningWatch<K>>>,
}

struct RunningWatch<K: Watched> {
    cache: Arc<Cache<K, String>>,
    state: Arc<Mutex<State>>,
    _watch: AbortOnDropHandle<()>,
}

struct State {
    /// The keys that each Machine has subscribed to.
    subscribers: HashMap<Name, HashSet<String>>,
    /// The Machines that have subscribed to each key.
    by_key: HashMap<String, HashSet<Name>>,
    revision: u64,
    keep_until: Instant,
}

/// A subscription to a [`SharedWatch`]. It keeps the watch running.
pub(crate) struct Subscription<K: Watched> {
    running: Arc<RunningWatch<K>>,
    machine: Option<Name>,
}

impl<K: Watched> SharedWatch<K> {
    pub(super) fn new(client: &Client, memory: &MemoryLimit, events: &Arc<WorkloadEvents>) -> Self {
        Self {
            client: client.clone(),
            memory: memory.clone(),
            events: events.clone(),
            running: Mutex::default(),
        }
    }

    pub(crate) fn subscribe(&self, machine: &Name) -> Subscription<K> {
        Subscription { running: self.start_if_needed(), machine: Some(machine.clone()) }
    }

    /// An uncached client for the kind.
    pub(crate) fn api(&self) -> ApiClient<K> {
        ApiClient::limited(&self.client, &self.memory)
    }

    /// For a caller that only reads the cache, and waits for no change.
    pub(crate) fn subscribe_to_read(&self) -> Subscription<K> {
        Subscription { running: self.start_if_needed(), machine: None }
    }

    fn start_if_needed(&self) -> Arc<RunningWatch<K>> {
        let mut slot = self.running.lock();
        let running = slot.upgrade().unwrap_or_else(|| self.start());
        *slot = Arc::downgrade(&running);
        let now = Instant::now();
        if std::mem::replace(&mut running.state.lock().keep_until, now + MIN_WATCH_DURATION) <= now {
            tokio::spawn(running.clone().keep_running());
        }
        running
    }

    fn start(&self) -> Arc<RunningWatch<K>> {
        let cache = Cache::indexed(self.api(), |it: &K| vec![it.subscription_key()]);
        cache.drop_stale_objects();
        let state = Arc::new(Mutex::new(State {
            subscribers: HashMap::new(),
            by_key: HashMap::new(),
            revision: 0,
            keep_until: Instant::now(),
        }));
        let events = self.events.clone();
        cache.resyncs.subscribe(&state, move |state, ()| {
            let mut state = state.lock();
            state.revision += 1;
            state.subscribers.keys().for_each(|machine| events.machines.notify(machine));
        });
        let events = self.events.clone();
        cache.changes.subscribe(&state, move |state, change| {
            let mut state = state.lock();
            state.revision += u64::from(!change.is_status_only());
            let changed: Vec<_> = change.valid_versions().map(|it| it.subscription_key()).collect();
            let affected: HashSet<_> = if changed.len() < change.versions().count() {
                // An object that cannot be decoded may have any key.
                state.subscribers.keys().collect()
            } else {
                changed.iter().filter_map(|key| state.by_key.get(key)).flatten().collect()
            };
            for machine in affected {
                events.machines.notify(machine);
            }
        });
        let single = K::single_object();
        let field_selector = single.as_ref().map(|single| by_name(&single.name));
        let config = watcher::Config { field_selector, ..watcher::Config::default().timeout(WATCH_SECONDS) };
        let watch = cache.spawn_watch(single.as_ref().map_or("", |single| &single.namespace), config);
        Arc::new(RunningWatch { cache, state, _watch: watch })
    }
}

impl<K: Watched> RunningWatch<K> {
    async fn keep_running(self: Arc<Self>) {
        let keep_until = || Some(self.state.lock().keep_until).filter(|until| *until > Instant::now());
        while let Some(until) = keep_until() {
            sleep_until(until).await;
        }
    }
}

impl<K: Watched> Subscription<K> {
    /// Returns the synced cache. From now on, an outage or its end enqueues the Machine.
    pub(crate) async fn synced(&self) -> Result<&Cache<K, String>> {
        // Wait for the first sync before subscribing, so that the sync does not trigger an extra reconcile.
        let synced = self.running.cache.synced().await;
        self.add_keys([]);
        synced
    }

    /// From now on, a change to an object with one of `keys` enqueues the Machine.
    pub(crate) fn add_keys(&self, keys: impl IntoIterator<Item = String>) {
        let Some(machine) = &self.machine else { return };
        let State { subscribers, by_key, .. } = &mut *self.running.state.lock();
        let subscribed = subscribers.entry(machine.clone()).or_default();
        for key in keys.into_iter().filter(|key| subscribed.insert(key.clone())) {
            by_key.entry(key).or_default().insert(machine.clone());
        }
    }

    /// A number that changes whenever an object is added or deleted, or changes in more than its status.
    pub(crate) fn revision(&self) -> u64 {
        self.running.state.lock().revision
    }
}

impl<K: Watched> Drop for Subscription<K> {
    fn drop(&mut self) {
        let Some(machine) = &self.machine else { return };
        let State { subscribers, by_key, .. } = &mut *self.running.state.lock();
        for key in subscribers.remove(machine).into_iter().flatten() {
            if by_key.get_mut(&key).is_some_and(|machines| machines.remove(machine) && machines.is_empty()) {
                by_key.remove(&key);
            }
        }
    }
}
