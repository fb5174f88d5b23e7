//! Reading what `status` shows.

use std::sync::Arc;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::{
    Client, Config, ResourceExt,
    api::{ApiResource, ListParams},
    runtime::watcher,
};
use machinist_api::{Cluster, Machine, MachineDeployment, MachineSet, Name, NodeTombstone, keys::leader};
use machinist_controller::internal::for_served_version;
use machinist_runtime::{
    api::{ApiClient, Decoded, KubeObject, by_name},
    cache::Cache,
    client,
    error::Result,
    leader::LeaderFence,
};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Source {
    client: Client,
    namespace: String,
    is_v1beta1: bool,
    clusters: Arc<Cache<Cluster>>,
    deployments: Arc<Cache<MachineDeployment>>,
    sets: Arc<Cache<MachineSet>>,
    machines: Arc<Cache<Machine>>,
    changed: Arc<Notify>,
    watches: Vec<AbortOnDropHandle<()>>,
}

/// What a tree is made from.
pub(super) struct Inventory {
    pub clusters: Vec<Decoded<Cluster>>,
    pub deployments: Vec<Decoded<MachineDeployment>>,
    pub sets: Vec<Decoded<MachineSet>>,
    pub machines: Vec<Decoded<Machine>>,
    /// They are kept in the controller's namespace, which a user may well not be allowed to see.
    pub tombstones: Result<Vec<Arc<NodeTombstone>>>,
}

/// What a diagnosis is made from.
pub(super) struct Case {
    pub machine: Arc<Machine>,
    pub cluster: Result<Option<Arc<Cluster>>>,
    pub writers: Vec<ManagedFieldsEntry>,
    /// Ours and upstream's.
    pub leases: Result<Vec<Arc<Lease>>>,
    pub is_v1beta1: bool,
}

impl Case {
    /// None if it does not exist, or could not be read.
    pub(super) fn known_cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref().ok()?.as_deref()
    }
}

impl Source {
    pub(super) async fn connect(config: Config, namespace: &str) -> Result<Self, String> {
        let client = client::to_management_cluster(config, LeaderFence::default())?;
        let (client, is_v1beta1) = for_served_version(&client, namespace)
            .await?
            .ok_or("the cluster serves no Machines: is this the management cluster?")?;
        Ok(Self {
            clusters: Cache::new(ApiClient::new(&client)),
            deployments: Cache::new(ApiClient::new(&client)),
            sets: Cache::new(ApiClient::new(&client)),
            machines: Cache::new(ApiClient::new(&client)),
            client,
            namespace: namespace.into(),
            is_v1beta1,
            changed: Arc::default(),
            watches: Vec::new(),
        })
    }

    pub(super) fn watch(&mut self, machine: Option<&str>) {
        let all = watcher::Config::default;
        self.watches = match machine {
            Some(name) => vec![self.follow(&self.machines, all().fields(&by_name(name)))],
            None => vec![
                self.follow(&self.clusters, all()),
                self.follow(&self.deployments, all()),
                self.follow(&self.sets, all()),
                self.follow(&self.machines, all()),
            ],
        };
    }

    fn follow<K: KubeObject>(&self, cache: &Arc<Cache<K>>, config: watcher::Config) -> AbortOnDropHandle<()> {
        cache.on_any_change(&self.changed, Notify::notify_one);
        cache.spawn_watch(&self.namespace, config)
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(super) async fn inventory(&self) -> Result<Inventory> {
        let (clusters, deployments, sets, machines) = tokio::try_join!(
            self.all(&self.clusters),
            self.all(&self.deployments),
            self.all(&self.sets),
            self.all(&self.machines)
        )?;
        Ok(Inventory { clusters, deployments, sets, machines, tombstones: self.tombstones().await })
    }

    async fn all<K: KubeObject>(&self, cache: &Cache<K>) -> Result<Vec<Decoded<K>>> {
        if self.watches.is_empty() {
            return cache.api.list(&self.namespace, |_| true).await;
        }
        Ok(cache.synced().await?.all().collect())
    }

    async fn tombstones(&self) -> Result<Vec<Arc<NodeTombstone>>> {
        if !serves_tombstones(&self.client).await {
            return Ok(Vec::new());
        }
        let mut all = self.everywhere::<NodeTombstone>(ListParams::default()).await?;
        all.retain(|it| self.namespace.is_empty() || it.spec.cluster_namespace == self.namespace);
        Ok(all)
    }

    pub(super) async fn case(&self, name: &Name) -> Result<Option<Case>> {
        let Some(machine) = self.machines.api.get(name).await? else { return Ok(None) };
        let (api, cluster) = (self.machines.api.kube_api(&name.namespace), machine.cluster_name());
        let (cluster, metadata, leases) =
            tokio::join!(self.clusters.api.get(&cluster), api.get_metadata(&name.name), self.leases());
        let writers = metadata.ok().and_then(|it| it.metadata.managed_fields).unwrap_or_default();
        Ok(Some(Case { machine, cluster, writers, leases, is_v1beta1: self.is_v1beta1 }))
    }

    async fn leases(&self) -> Result<Vec<Arc<Lease>>> {
        let ours = ListParams::default().labels(&format!("{}={}", leader::LABEL, leader::LABEL_VALUE));
        let theirs = ListParams::default().fields(&by_name(leader::UPSTREAM_LEASE));
        let (ours, theirs) = tokio::try_join!(self.everywhere(ours), self.everywhere(theirs))?;
        Ok([ours, theirs].concat())
    }

    async fn everywhere<K: KubeObject<DynamicType = ()>>(
        &self,
        selection: ListParams,
    ) -> Result<Vec<Arc<K>>> {
        let found = ApiClient::<K>::new(&self.client).list_selected("", selection, |_| true).await?;
        Ok(found.iter().filter_map(Decoded::valid).cloned().collect())
    }

    pub(super) async fn machine_names(&self) -> Vec<String> {
        let list = self.machines.api.kube_api(&self.namespace).list_metadata(&ListParams::default()).await;
        list.into_iter().flatten().map(|machine| machine.name_any()).collect()
    }
}

/// False only if that is certain.
async fn serves_tombstones(client: &Client) -> bool {
    let version = ApiResource::erase::<NodeTombstone>(&()).api_version;
    !matches!(client.list_api_group_resources(&version).await, Err(kube::Error::Api(status)) if status.code == 404)
}
