//! One watch on Pods for all the drains that wait in a cluster. The checks for `do-not-disrupt` use it too.
//!
//! The cluster's Pods are never listed as a whole, and only the Pods of the subscribed Nodes are kept. Each drain lists
//! its own Node, and the watch keeps that list up to date. While there is only one such Node, the API server sends only
//! that Node's Pods.

mod node_pods;

use std::{
    collections::HashMap,
    future::ready,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{
    Client,
    api::ListParams,
    runtime::watcher::{Config, Event},
};
use machinist_api::Name;
use machinist_runtime::{
    api::{ApiClient, Decoded},
    clock::doubled,
    controller::RESYNC_PERIOD,
    error::{Result, describe},
    memory::MemoryLimit,
};
use node_pods::NodePods;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Pod, WorkloadEvents, watch::WATCH_SECONDS};

/// The Pods that do not fit are not kept. Their drains list them after each change instead.
const MEMORY_MIB: usize = 64;
/// While the watch fails, the drains list their Pods after each attempt.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

pub(crate) struct PodWatch {
    client: Client,
    memory: MemoryLimit,
    events: Arc<WorkloadEvents>,
    running: Mutex<Weak<RunningWatch>>,
}

struct RunningWatch {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    api: ApiClient<Pod>,
    events: Arc<WorkloadEvents>,
    state: Mutex<State>,
    selector_changed: Notify,
}

#[derive(Default)]
struct State {
    nodes: HashMap<String, NodePods>,
    /// Whether every change from now on will arrive.
    is_following: bool,
}

/// One Machine's subscription to the Pods of one Node. It keeps the watch running.
pub(crate) struct PodSubscription {
    running: Arc<RunningWatch>,
    node: String,
    machine: Name,
}

impl PodWatch {
    pub(super) fn new(client: &Client, events: &Arc<WorkloadEvents>) -> Self {
        let memory = MemoryLimit::new("the Pods of the Nodes that are being drained", MEMORY_MIB);
        Self { client: client.clone(), memory, events: events.clone(), running: Mutex::default() }
    }

    /// For a drain that has listed its Pods, and must wait. The Machine is enqueued as soon as the watch is ready, so no
    /// change since that list is missed.
    pub(crate) fn subscribe(&self, node: &str, machine: &Name) -> PodSubscription {
        let mut slot = self.running.lock();
        let running = slot.upgrade().unwrap_or_else(|| self.start());
        *slot = Arc::downgrade(&running);
        if running.shared.state.lock().is_following {
            self.events.machines.notify(machine);
        }
        PodSubscription::new(running, node, machine)
    }

    /// For a drain that is about to list its Pods, which saves it a second list. Returns `None` unless the watch already
    /// receives the Pods of all Nodes, because most drains never wait.
    pub(crate) fn subscribe_if_running(&self, node: &str, machine: &Name) -> Option<PodSubscription> {
        let running = self.running.lock().upgrade().filter(|it| it.shared.state.lock().nodes.len() > 1)?;
        Some(PodSubscription::new(running, node, machine))
    }

    /// Whether the subscription is to this watch, and not to that of an earlier connection.
    pub(crate) fn has(&self, subscription: &PodSubscription) -> bool {
        self.running.lock().ptr_eq(&Arc::downgrade(&subscription.running))
    }

    /// How many Nodes have a subscription, from a drain that waits or from a check for `do-not-disrupt`.
    pub(crate) fn node_count(&self) -> usize {
        self.running.lock().upgrade().map_or(0, |running| running.shared.state.lock().nodes.len())
    }

    fn start(&self) -> Arc<RunningWatch> {
        let shared = Arc::new(Shared {
            api: ApiClient::limited(&self.client, &self.memory),
            events: self.events.clone(),
            state: Mutex::default(),
            selector_changed: Notify::new(),
        });
        Arc::new(RunningWatch { _task: AbortOnDropHandle::new(tokio::spawn(shared.clone().run())), shared })
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let outcome = self.follow().await;
            self.restart(false);
            failures = if began.elapsed() > RETRY_DELAYS.1 { 0 } else { failures + 1 };
            if let Err(error) = outcome {
                tracing::warn!(kind = "Pod", cause = describe(&error), "cannot watch");
            }
            sleep(doubled(RETRY_DELAYS.0, failures, RETRY_DELAYS.1)).await;
        }
    }

    /// Returns when changes may have been missed. A restore of etcd can do that unnoticed, so it also returns periodically.
    async fn follow(self: &Arc<Self>) -> kube::Result<()> {
        let mut version = self.api.current_version("", ListParams::default()).await?;
        self.restart(true);
        let mut handle = |event| {
            self.apply(event);
            Ok(())
        };
        let mut resync = pin!(sleep(RESYNC_PERIOD));
        loop {
            let config = Config::default().fields(&self.state.lock().selector()).timeout(WATCH_SECONDS);
            // The Node watch notices another cluster, and every drain then drops its subscriptions.
            let following = self.api.follow("", &config, &mut version, || ready(Ok(true)), &mut handle);
            tokio::select! {
                biased;
                () = self.selector_changed.notified() => {}
                () = &mut resync => return Ok(()),
                outcome = following => return outcome,
            }
        }
    }

    /// Drops the kept Pods, and makes every drain list its Node again.
    fn restart(&self, is_following: bool) {
        let mut state = self.state.lock();
        state.is_following = is_following;
        for node in state.nodes.values_mut() {
            node.clear(&self.api);
            node.machines.iter().for_each(|machine| self.events.machines.notify(machine));
        }
    }

    fn change_nodes(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = state.selector();
        change(&mut state);
        if state.selector() != before {
            self.selector_changed.notify_one();
        }
    }

    fn apply(self: &Arc<Self>, event: Event<Decoded<Pod>>) {
        let (Event::Apply(pod) | Event::Delete(pod)) = &event else { return };
        // A Pod that cannot be decoded may be on any Node.
        let Some(name) = pod.valid().map(|pod| pod.node_name().to_owned()) else { return self.restart(true) };
        let due = self.state.lock().nodes.get_mut(&name).and_then(|node| node.apply(event, &self.api));
        if let Some(due) = due {
            let shared = Arc::downgrade(self);
            tokio::spawn(async move {
                sleep_until(due).await;
                shared.upgrade().inspect(|shared| shared.notify_if_due(&name));
            });
        }
    }

    fn notify_if_due(&self, node: &str) {
        let mut state = self.state.lock();
        let machines = state.nodes.get_mut(node).map(NodePods::take_due_machines).unwrap_or_default();
        for machine in &machines {
            self.events.machines.notify(machine);
        }
    }
}

impl State {
    fn selector(&self) -> String {
        match (self.nodes.len(), self.nodes.keys().next()) {
            (1, Some(only)) => on_node(only),
            _ => "spec.nodeName!=".into(),
        }
    }
}

/// The field selector for the Pods of one Node.
pub(crate) fn on_node(name: &str) -> String {
    format!("spec.nodeName={name}")
}

impl PodSubscription {
    fn new(running: Arc<RunningWatch>, node: &str, machine: &Name) -> Self {
        running.shared.change_nodes(|state| {
            let pods = state.nodes.entry(node.into()).or_insert_with(|| NodePods::new(&running.shared.api));
            pods.machines.push(machine.clone());
        });
        Self { running, node: node.into(), machine: machine.clone() }
    }

    /// The Node's Pods that [matter to a drain](Pod::matters_to_drain), or `None` if they must be listed.
    pub(crate) fn cached(&self) -> Option<Vec<Arc<Pod>>> {
        self.running.shared.state.lock().nodes.get(&self.node)?.pods()
    }

    /// Runs a list of the Node's Pods, and keeps its result up to date from then on.
    pub(crate) async fn fill_from(
        &self,
        list: impl Future<Output = Result<Vec<Arc<Pod>>>>,
    ) -> Result<Vec<Arc<Pod>>> {
        let Shared { api, state, .. } = &*self.running.shared;
        let generation = || {
            let state = state.lock();
            state.nodes.get(&self.node).map(|node| node.generation).filter(|_| state.is_following)
        };
        let (before, pods) = (generation(), list.await?);
        if before.is_some() && before == generation() {
            state.lock().nodes.get_mut(&self.node).into_iter().for_each(|node| node.fill(&pods, api));
        }
        Ok(pods)
    }
}

impl Drop for PodSubscription {
    fn drop(&mut self) {
        self.running.shared.change_nodes(|state| {
            let Some(node) = state.nodes.get_mut(&self.node) else { return };
            if let Some(position) = node.machines.iter().position(|machine| *machine == self.machine) {
                node.machines.swap_remove(position);
            }
            if node.machines.is_empty() {
                state.nodes.remove(&self.node);
            }
        });
    }
}
