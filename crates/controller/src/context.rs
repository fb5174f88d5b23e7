use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use machinist_actuator::Actuator;
use machinist_api::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet, NodeTombstone, ProviderRef,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Builtin, Settings,
    builtin::CloudKind,
    cache::Cache,
    events::Events,
    fence::LeaderFence,
    monitor::Metrics,
    provider::{GroupKind, ProviderActuator, ProviderKind, Providers},
    router::Router,
    safeguard,
    settings::Options,
    shared::WeakMap,
    supervised::InstrumentedActuator,
    sweep,
    workload::WorkloadClusters,
};

/// What every reconciler works with.
pub(crate) struct Context {
    /// Its default namespace is the controller's own.
    pub client: Client,
    /// The only namespace to work in, or empty for all.
    pub namespace: String,
    pub machines: Arc<Cache<Machine>>,
    pub sets: Arc<Cache<MachineSet>>,
    pub deployments: Arc<Cache<MachineDeployment>>,
    /// Held for a pass over a MachineDeployment or any of its sets.
    pub group_turns: WeakMap<tokio::sync::Mutex<()>>,
    pub clusters: Arc<Cache<Cluster>>,
    pub drain_rules: Arc<Cache<MachineDrainRule>>,
    pub tombstones: Arc<Cache<NodeTombstone>>,
    /// Never filled: it serves for single calls.
    pub secrets: Arc<Cache<Secret>>,
    pub secret_watches: WeakMap<AbortOnDropHandle<()>>,
    pub providers: Arc<Providers>,
    pub builtins: Vec<Builtin>,
    pub clouds: Vec<Arc<CloudKind>>,
    pub safeguard_reads: safeguard::Reads,
    pub sweep_verdicts: sweep::Verdicts,
    pub workloads: WorkloadClusters,
    pub events: Events,
    pub router: Router,
    pub options: Options,
    pub metrics: Arc<Metrics>,
    fence: LeaderFence,
    pub shutdown: CancellationToken,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        settings: Settings,
        is_v1beta1: bool,
        metrics: Arc<Metrics>,
        fence: LeaderFence,
        shutdown: CancellationToken,
    ) -> Self {
        let (namespace, options) =
            (settings.watched_namespace().to_owned(), Options::new(&settings, is_v1beta1));
        let enabled_builtins: Vec<_> =
            settings.enabled_builtins().map(|builtin| builtin.resource.clone()).collect();
        let Settings { builtins, local_cluster, config, .. } = settings;
        let local = local_cluster.map(|name| (name, config));
        let router = Router::new(&client, &enabled_builtins);
        Self {
            machines: router.machines.clone(),
            sets: router.sets.clone(),
            deployments: router.deployments.clone(),
            group_turns: WeakMap::default(),
            clusters: router.clusters.clone(),
            drain_rules: Cache::new(client.clone(), ()),
            tombstones: router.tombstones.clone(),
            secrets: Cache::new(client.clone(), ()),
            secret_watches: WeakMap::default(),
            providers: Providers::new(client.clone(), &namespace, router.clone(), &enabled_builtins),
            clouds: builtins.iter().filter_map(|builtin| CloudKind::new(builtin, &client)).collect(),
            builtins,
            safeguard_reads: safeguard::Reads::default(),
            sweep_verdicts: sweep::Verdicts::default(),
            workloads: WorkloadClusters::new(client.clone(), local, router.clone(), fence.clone()),
            events: Events::new((!options.is_dry_run).then(|| client.clone())),
            options,
            metrics,
            fence,
            router,
            client,
            namespace,
            shutdown,
        }
    }

    pub(crate) fn works_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    pub(crate) fn provider_actuator(&self, kind: Arc<ProviderKind>) -> Arc<dyn Actuator> {
        self.supervise("provider", Arc::new(ProviderActuator(kind)))
    }

    pub(crate) fn supervise(&self, name: &'static str, actuator: Arc<dyn Actuator>) -> Arc<dyn Actuator> {
        InstrumentedActuator::wrap(name, actuator, &self.metrics, &self.fence)
    }

    pub(crate) fn cloud(&self, kind: &GroupKind) -> Option<&Arc<CloudKind>> {
        self.clouds.iter().find(|cloud| cloud.kind == *kind)
    }

    /// None for a kind that belongs to an outside provider.
    pub(crate) fn builtin(&self, reference: &ProviderRef) -> Option<&Builtin> {
        self.builtins.iter().find(|builtin| builtin.is_kind_of(reference))
    }
}
