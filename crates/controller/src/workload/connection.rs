use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, Config, ResourceExt, runtime::watcher};
use machinist_api::{Name, ProviderId};
use machinist_runtime::{
    api::ApiClient,
    cache::Cache,
    error::{Result, describe},
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    ClusterInfo, Node, PodDisruptionBudget, VolumeAttachment, WorkloadEvents,
    lease::{LeaseReadings, NodeLease},
    watch::SharedWatch,
};
use crate::index::{Key, identifying_addresses};

/// The timeout of the Node watch. A watch on a dead connection reports no error, and just receives no events.
/// Restarting the watch this often also probes the connection.
const NODE_WATCH_SECONDS: u32 = 3;
/// A request that hangs may keep hanging after the cluster has recovered, so a second request is sent in
/// parallel after this delay.
const SECOND_REQUEST_DELAY: Duration = Duration::from_secs(4);

/// A client for a workload cluster, and a cache of the cluster's Nodes.
pub(crate) struct Connection {
    pub config: Config,
    pub client: Client,
    pub nodes: Arc<Cache<Node, Key>>,
    pub leases: ApiClient<NodeLease>,
    pub secrets: ApiClient<Secret>,
    pub cluster_info: SharedWatch<ClusterInfo>,
    pub budgets: SharedWatch<PodDisruptionBudget>,
    pub attachments: SharedWatch<VolumeAttachment>,
    pub namespaces: SharedWatch<Namespace>,
    pub(super) lease_readings: LeaseReadings,
    identity: Arc<Mutex<ClusterIdentity>>,
    _watch: AbortOnDropHandle<()>,
}

/// Which cluster the connection reached when it was last established, and when that was.
#[derive(Clone)]
pub(crate) struct ClusterIdentity {
    /// The UID of the `kube-system` namespace. An address or a kubeconfig may later point to a different
    /// cluster, but this UID always identifies the same cluster.
    pub cluster_uid: String,
    pub since: Instant,
}

impl Connection {
    pub(super) fn start(
        cluster: Name,
        config: Config,
        client: Client,
        events: &Arc<WorkloadEvents>,
    ) -> Arc<Self> {
        let (nodes, resynced) = (Cache::indexed(ApiClient::new(&client), Node::keys), cluster.clone());
        nodes.resyncs.subscribe(events, move |events, ()| events.connections.notify(&resynced));
        nodes.changes.subscribe(events, move |events, change| events.node_changed(&cluster, change));
        let identity =
            Arc::new(Mutex::new(ClusterIdentity { cluster_uid: String::new(), since: Instant::now() }));

        let watch = tokio::spawn(watch_nodes(client.clone(), nodes.clone(), identity.clone()));
        Arc::new(Self {
            config,
            nodes,
            leases: ApiClient::new(&client),
            secrets: ApiClient::new(&client),
            cluster_info: SharedWatch::new(client.clone()),
            budgets: SharedWatch::new(client.clone()),
            attachments: SharedWatch::new(client.clone()),
            namespaces: SharedWatch::new(client.clone()),
            lease_readings: LeaseReadings::default(),
            identity,
            client,
            _watch: AbortOnDropHandle::new(watch),
        })
    }

    /// Finds the Node that has this provider ID. If `id` or the Node's provider ID is not set, matches by
    /// name or address instead. Before it returns `None`, it lists the Nodes from the API server.
    pub(crate) async fn find_node<'a>(
        &self,
        id: Option<&ProviderId>,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Arc<Node>>> {
        let keys: Vec<_> =
            id.cloned().map(Key::ProviderId).into_iter().chain(identifying_addresses(names)).collect();
        let is_match = |node: &Arc<Node>| match &node.spec.provider_id {
            Some(node_id) if id.is_some() => Some(node_id) == id,
            _ => node.keys().iter().any(|key| keys.contains(key)),
        };
        match keys.iter().flat_map(|key| self.nodes.find(key)).find(is_match) {
            None => Ok(self.nodes.api.list_valid("", |node| node.valid().is_none_or(is_match)).await?.pop()),
            cached => Ok(cached),
        }
    }

    pub(crate) fn identity(&self) -> ClusterIdentity {
        self.identity.lock().clone()
    }
}

async fn watch_nodes(client: Client, nodes: Arc<Cache<Node, Key>>, identity: Arc<Mutex<ClusterIdentity>>) {
    let namespaces = Api::<Namespace>::all(client);
    let read_identity = || async {
        let get_after = |delay| {
            let namespaces = &namespaces;
            async move {
                tokio::time::sleep(delay).await;
                namespaces.get_metadata("kube-system").await.map_err(|error| describe(&error))
            }
        };
        let kube_system = tokio::select! {
            response = get_after(Duration::ZERO) => response?,
            response = get_after(SECOND_REQUEST_DELAY) => response?,
        };
        *identity.lock() =
            ClusterIdentity { cluster_uid: kube_system.uid().unwrap_or_default(), since: Instant::now() };
        Ok(())
    };
    nodes.watch_after("", watcher::Config::default().timeout(NODE_WATCH_SECONDS), read_identity).await;
}
