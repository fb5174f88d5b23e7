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
    Attachment, ClusterInfo, DisruptionBudget, Node, WorkloadEvents,
    lease::{LeaseReadings, NodeLease},
    watch::SharedWatch,
};
use crate::index::{Key, identifying_addresses};

/// A watch on a dead connection is just quiet. One that has to be renewed this often is also a probe.
const NODE_WATCH_SECONDS: u32 = 3;
/// A call that hangs may do so even after its cluster is back, so another is made beside it.
const SECOND_TRY: Duration = Duration::from_secs(4);

/// A client for a workload cluster, and its Nodes.
pub(crate) struct Connection {
    pub config: Config,
    pub client: Client,
    pub nodes: Arc<Cache<Node, Key>>,
    pub leases: ApiClient<NodeLease>,
    pub secrets: ApiClient<Secret>,
    pub cluster_info: SharedWatch<ClusterInfo>,
    pub budgets: SharedWatch<DisruptionBudget>,
    pub attachments: SharedWatch<Attachment>,
    pub namespaces: SharedWatch<Namespace>,
    pub(super) lease_readings: LeaseReadings,
    identity: Arc<Mutex<ClusterIdentity>>,
    _watch: AbortOnDropHandle<()>,
}

/// Who answered when the connection was last made, and when that was.
#[derive(Clone)]
pub(crate) struct ClusterIdentity {
    /// The UID of `kube-system`. An address or a kubeconfig may come to mean another cluster; this does not.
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

    /// A Node that has this provider ID, or has none and goes by one of these names. "None" takes a real list.
    pub(crate) async fn node_of<'a>(
        &self,
        id: Option<&ProviderId>,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Arc<Node>>> {
        let keys: Vec<_> =
            id.cloned().map(Key::ProviderId).into_iter().chain(identifying_addresses(names)).collect();
        let is_its = |node: &Arc<Node>| match &node.spec.provider_id {
            Some(its) if id.is_some() => Some(its) == id,
            _ => node.keys().iter().any(|key| keys.contains(key)),
        };
        match keys.iter().flat_map(|key| self.nodes.find(key)).find(is_its) {
            None => Ok(self.nodes.api.list_valid("", |node| node.valid().is_none_or(is_its)).await?.pop()),
            cached => Ok(cached),
        }
    }

    pub(crate) fn identity(&self) -> ClusterIdentity {
        self.identity.lock().clone()
    }
}

async fn watch_nodes(client: Client, nodes: Arc<Cache<Node, Key>>, identity: Arc<Mutex<ClusterIdentity>>) {
    let namespaces = Api::<Namespace>::all(client);
    let identify = || async {
        let ask = |delay| {
            let namespaces = &namespaces;
            async move {
                tokio::time::sleep(delay).await;
                namespaces.get_metadata("kube-system").await.map_err(|error| describe(&error))
            }
        };
        let system = tokio::select! {
            answer = ask(Duration::ZERO) => answer?,
            answer = ask(SECOND_TRY) => answer?,
        };
        *identity.lock() =
            ClusterIdentity { cluster_uid: system.uid().unwrap_or_default(), since: Instant::now() };
        Ok(())
    };
    nodes.watch_after("", watcher::Config::default().timeout(NODE_WATCH_SECONDS), identify).await;
}
