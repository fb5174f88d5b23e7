//! What all controllers share.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use machinist_api::{
    Cluster, DisruptionPolicy, LateNodeWatch, Machine, MachineDeployment, MachineDrainRule,
    MachineHealthCheck, MachinePool, MachineSet, Name, NodeTombstone, Time, cluster::ClusterStatus,
};
use machinist_runtime::{
    api::ApiClient, cache::Cache, error::Result, events::Events, leader::LeaderFence,
    shared_read::SharedReads, weak_map::WeakMap,
};
use tokio_util::sync::CancellationToken;

use crate::{
    index::{self, Key},
    infrastructure::{builtin::Builtins, instrumented::Instrumentation, provider::Providers},
    metrics::Metrics,
    settings::Settings,
    workload::WorkloadClusters,
};

/// The caches, the clients and the settings. State that only one controller needs is in that controller's
/// `Reconciler`.
pub(crate) struct Context {
    /// The client for the management cluster. Its default namespace is the namespace that machinist runs in.
    pub client: Client,
    pub settings: Settings,
    /// Whether the management cluster serves Cluster API only in v1beta1.
    pub is_v1beta1: bool,
    /// When this process began to reconcile.
    pub started: Time,

    pub clusters: Arc<Cache<Cluster, Key>>,
    pub deployments: Arc<Cache<MachineDeployment, Key>>,
    pub sets: Arc<Cache<MachineSet, Key>>,
    pub machines: Arc<Cache<Machine, Key>>,
    pub pools: Arc<Cache<MachinePool, Key>>,
    pub tombstones: Arc<Cache<NodeTombstone, Key>>,
    pub late_node_watches: Arc<Cache<LateNodeWatch, Key>>,
    pub drain_rules: Arc<Cache<MachineDrainRule>>,
    pub health_checks: Arc<Cache<MachineHealthCheck, Key>>,
    pub policies: Arc<Cache<DisruptionPolicy, Key>>,
    pub secrets: ApiClient<Secret>,
    pub shared_reads: Reads,
    /// Held while a MachineDeployment or any of its MachineSets is reconciled, and while the `replacement`
    /// controller acts on the group.
    pub group_locks: WeakMap<tokio::sync::Mutex<()>>,

    pub providers: Arc<Providers>,
    pub builtins: Builtins,
    pub workloads: WorkloadClusters,

    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub shutdown: CancellationToken,
}

/// When many Machines are deleted at once, each reads the same CRD, Cluster and namespace from the API
/// server. Concurrent reconciles share these reads.
#[derive(Default)]
pub(crate) struct Reads {
    /// Whether a CRD is being deleted.
    pub crds: SharedReads<Result<bool>>,
    pub clusters: SharedReads<Result<Option<Arc<Cluster>>>>,
    /// Whether a namespace is being deleted.
    pub namespaces: SharedReads<Result<bool>>,
    /// The resource versions of a namespace's MachineDrainRules.
    pub drain_rules: SharedReads<Result<Arc<BTreeSet<Option<String>>>>>,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        mut settings: Settings,
        is_v1beta1: bool,
        metrics: Arc<Metrics>,
        fence: &LeaderFence,
        shutdown: CancellationToken,
    ) -> Self {
        let instrumentation = Instrumentation { metrics: metrics.clone(), fence: fence.clone() };
        let enabled: Vec<_> = settings.enabled_builtins().map(|builtin| builtin.resource.clone()).collect();
        let local = settings.local_cluster.clone().map(|name| (name, settings.config.clone()));
        Self {
            clusters: Cache::indexed(ApiClient::new(&client), index::cluster_keys),
            deployments: Cache::indexed(ApiClient::new(&client), index::by_cluster),
            sets: Cache::indexed(ApiClient::new(&client), index::set_keys),
            machines: Cache::indexed(ApiClient::new(&client), index::machine_keys),
            pools: Cache::indexed(ApiClient::new(&client), index::by_cluster),
            tombstones: Cache::indexed(ApiClient::new(&client), index::tombstone_keys),
            late_node_watches: Cache::indexed(ApiClient::new(&client), index::late_node_watch_keys),
            drain_rules: Cache::new(ApiClient::new(&client)),
            health_checks: Cache::indexed(ApiClient::new(&client), index::health_check_keys),
            policies: Cache::indexed(ApiClient::new(&client), index::by_cluster),
            secrets: ApiClient::new(&client),
            shared_reads: Reads::default(),
            group_locks: WeakMap::default(),
            providers: Providers::new(
                &client,
                settings.watched_namespace(),
                &enabled,
                instrumentation.clone(),
            ),
            builtins: Builtins::new(std::mem::take(&mut settings.builtins), &client, instrumentation),
            workloads: WorkloadClusters::new(client.clone(), local, fence.clone()),
            events: Events::new((!settings.dry_run).then(|| client.clone())),
            started: Time::now(),
            client,
            settings,
            is_v1beta1,
            metrics,
            shutdown,
        }
    }

    /// Calls `handler` when a Cluster changes, unless only the summary of its Machines and groups has. Every Machine
    /// would otherwise be reconciled whenever another one changes.
    pub(crate) fn on_cluster_change<O: Send + Sync + 'static>(&self, owner: &Arc<O>, handler: fn(&O, &Name)) {
        self.clusters.changes.subscribe(owner, move |owner, change| {
            let mut statuses =
                change.valid_versions().map(|it| it.status.as_ref().map(ClusterStatus::without_summary));
            if !change.is_status_only() || statuses.next() != statuses.next() {
                handler(owner, &change.name);
            }
        });
    }
}
