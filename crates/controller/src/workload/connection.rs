use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::select_all};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config, api::ListParams, runtime::watcher};
use machinist_api::{Name, ProviderId};
use machinist_runtime::{
    api::{ApiClient, Decoded},
    cache::Cache,
    error::Result,
    events::Events,
    memory::MemoryLimit,
};
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ClusterInfo, EvictionTurns, Namespace, Node, Pod, PodDisruptionBudget, VolumeAttachment, WorkloadEvents,
    lease::{LeaseReadings, NodeLease},
    node_lists::NodeLists,
    pod_watch::{PodWatch, on_node},
    watch::SharedWatch,
};
use crate::index::{Key, identifying_addresses};

/// The timeout of the Node watch. A watch on a dead connection reports no error, and just receives no events.
/// Restarting the watch this often also probes the connection.
const NODE_WATCH_SECONDS: u32 = 3;
/// A request that hangs may keep hanging after the cluster has recovered, so it is also sent after each of these delays.
const REQUEST_DELAYS: [u64; 3] = [0, 4, 8];
/// The limit for the objects that are kept of one cluster. About 20,000 Nodes fit, and Kubernetes supports 5,000.
const MEMORY_MIB: usize = 100;
/// Each eviction takes a connection, for long if admission is slow.
const MAX_CONCURRENT_EVICTIONS: usize = 32;

/// A client for a workload cluster, and a cache of the cluster's Nodes.
pub(crate) struct Connection {
    pub config: Config,
    pub client: Client,
    pub nodes: Arc<Cache<Node, Key>>,
    pub leases: ApiClient<NodeLease>,
    pub secrets: ApiClient<Secret>,
    pub pods: PodWatch,
    pub cluster_info: SharedWatch<ClusterInfo>,
    pub budgets: SharedWatch<PodDisruptionBudget>,
    pub attachments: SharedWatch<VolumeAttachment>,
    pub namespaces: SharedWatch<Namespace>,
    /// A permit for each eviction request.
    pub evictions: Semaphore,
    pub eviction_turns: EvictionTurns,
    /// Publishes Kubernetes Events in this cluster.
    pub recorder: Events,
    pub(super) lease_readings: LeaseReadings,
    pub(super) node_lists: NodeLists,
    pub(super) events: Arc<WorkloadEvents>,
    memory: MemoryLimit,
    _watch: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) fn start(
        cluster: Name,
        config: Config,
        client: Client,
        events: &Arc<WorkloadEvents>,
    ) -> Arc<Self> {
        let memory = MemoryLimit::new("the cluster's objects", MEMORY_MIB);
        let (nodes, resynced) =
            (Cache::indexed(ApiClient::limited(&client, &memory), Node::keys), cluster.clone());
        nodes.resyncs.subscribe(events, move |events, ()| events.connections.notify(&resynced));
        nodes.changes.subscribe(events, move |events, change| events.node_changed(&cluster, change));
        let watch = tokio::spawn(watch_nodes(ApiClient::new(&client), nodes.clone()));
        Arc::new(Self {
            config,
            nodes,
            leases: ApiClient::new(&client),
            secrets: ApiClient::new(&client),
            pods: PodWatch::new(&client, events),
            cluster_info: SharedWatch::new(&client, &memory, events),
            budgets: SharedWatch::new(&client, &memory, events),
            attachments: SharedWatch::new(&client, &memory, events),
            namespaces: SharedWatch::new(&client, &memory, events),
            evictions: Semaphore::new(MAX_CONCURRENT_EVICTIONS),
            eviction_turns: EvictionTurns::default(),
            recorder: Events::new(Some(client.clone())),
            lease_readings: LeaseReadings::default(),
            node_lists: NodeLists::default(),
            events: events.clone(),
            memory,
            client,
            _watch: AbortOnDropHandle::new(watch),
        })
    }

    /// Finds the cached Node that has this provider ID. If `id` or the Node's provider ID is not set, matches by name or
    /// address instead.
    pub(crate) fn find_cached_node<'a>(
        &self,
        id: Option<&ProviderId>,
        names: impl Iterator<Item = &'a str>,
    ) -> Option<Arc<Node>> {
        NodeQuery::new(id, names).in_cache(&self.nodes)
    }

    /// Like [`find_cached_node`](Self::find_cached_node), but lists the Nodes from the API server before it returns `None`.
    pub(crate) async fn find_node<'a>(
        &self,
        id: Option<&ProviderId>,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Arc<Node>>> {
        let query = NodeQuery::new(id, names);
        if let Some(node) = query.in_cache(&self.nodes) {
            return Ok(Some(node));
        }
        let uncached = self.require_valid_nodes(self.wait_for_uncached_nodes().await?)?;
        Ok(uncached.into_iter().find(|node| query.matches(node)).or_else(|| query.in_cache(&self.nodes)))
    }

    /// Lists the Node's Pods that [matter to a drain](Pod::matters_to_drain).
    pub(crate) async fn list_pods(&self, node: &str) -> Result<Vec<Arc<Pod>>> {
        let api = ApiClient::<Pod>::limited(&self.client, &self.memory);
        let matters = |pod: &Decoded<Pod>| pod.valid().is_none_or(|pod| pod.matters_to_drain());
        let pods = api.list_selected("", ListParams::default().fields(&on_node(node)), matters).await?;
        pods.into_iter().map(|pod| api.require_valid(pod)).collect()
    }

    /// Lists the `wanted` Pods of a namespace.
    pub(crate) async fn list_pods_in(
        &self,
        namespace: &str,
        wanted: impl Fn(&Pod) -> bool + Send + Sync,
    ) -> Result<Vec<Arc<Pod>>> {
        let api = ApiClient::<Pod>::limited(&self.client, &self.memory);
        api.list_valid(namespace, |pod| pod.valid().is_none_or(|pod| wanted(pod))).await
    }

    /// The UID of the `kube-system` namespace. An address or a kubeconfig may later point to a different cluster, but
    /// this UID always identifies the same cluster.
    pub(crate) fn cluster_uid(&self) -> String {
        self.nodes.source().id
    }

    /// Since when that cluster has been reachable without an outage.
    pub(crate) fn connected_since(&self) -> Instant {
        self.nodes.source().since
    }
}

struct NodeQuery<'a> {
    id: Option<&'a ProviderId>,
    keys: Vec<Key>,
}

impl<'a> NodeQuery<'a> {
    fn new<'n>(id: Option<&'a ProviderId>, names: impl Iterator<Item = &'n str>) -> Self {
        Self {
            id,
            keys: id.cloned().map(Key::ProviderId).into_iter().chain(identifying_addresses(names)).collect(),
        }
    }

    fn matches(&self, node: &Node) -> bool {
        match &node.spec.provider_id {
            Some(node_id) if self.id.is_some() => Some(node_id) == self.id,
            _ => node.keys().iter().any(|key| self.keys.contains(key)),
        }
    }

    fn in_cache(&self, nodes: &Cache<Node, Key>) -> Option<Arc<Node>> {
        self.keys.iter().flat_map(|key| nodes.find(key)).find(|node| self.matches(node))
    }
}

async fn watch_nodes(namespaces: ApiClient<Namespace>, nodes: Arc<Cache<Node, Key>>) {
    let read_uid_after = async |seconds| {
        sleep(Duration::from_secs(seconds)).await;
        let kube_system = namespaces.get_metadata(&Name::new("", "kube-system")).await;
        Ok(format!("{:.64}", kube_system?.uid.unwrap_or_default()))
    };
    let read_uid =
        || select_all(REQUEST_DELAYS.map(|it| Box::pin(read_uid_after(it)))).map(|(first, ..)| first);
    nodes.watch_source("", &watcher::Config::default().timeout(NODE_WATCH_SECONDS), read_uid).await;
}
