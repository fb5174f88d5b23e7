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
    mandate::Mandate,
    monitor::Metrics,
    provider::{GroupKind, Kind, ProviderActuator, Providers},
    router::Router,
    safeguard,
    settings::Options,
    shared::Shared,
    supervised::Supervised,
    sweep,
    workload::Workloads,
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
    pub group_turns: Shared<tokio::sync::Mutex<()>>,
    pub clusters: Arc<Cache<Cluster>>,
    pub drain_rules: Arc<Cache<MachineDrainRule>>,
    pub tombstones: Arc<Cache<NodeTombstone>>,
    /// Never filled: it serves for single calls.
    pub secrets: Arc<Cache<Secret>>,
    pub secret_watches: Shared<AbortOnDropHandle<()>>,
    pub providers: Arc<Providers>,
    pub builtins: Vec<Builtin>,
    pub clouds: Vec<Arc<CloudKind>>,
    pub safeguard_reads: safeguard::Reads,
    pub sweep_verdicts: sweep::Verdicts,
    pub workloads: Workloads,
    pub events: Events,
    pub router: Router,
    pub options: Options,
    pub metrics: Arc<Metrics>,
    mandate: Mandate,
    pub shutdown: CancellationToken,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        settings: Settings,
        is_v1beta1: bool,
        metrics: Arc<Metrics>,
        mandate: Mandate,
        shutdown: CancellationToken,
    ) -> Self {
        let (namespace, options) = (settings.scope().to_owned(), Options::new(&settings, is_v1beta1));
        let switched_on: Vec<_> = settings.switched_on().map(|builtin| builtin.resource.clone()).collect();
        let Settings { builtins, local_cluster, config, .. } = settings;
        let local = local_cluster.map(|name| (name, config));
        let router = Router::new(&client, &switched_on);
        Self {
            machines: router.machines.clone(),
            sets: router.sets.clone(),
            deployments: router.deployments.clone(),
            group_turns: Shared::default(),
            clusters: router.clusters.clone(),
            drain_rules: Cache::new(client.clone(), ()),
            tombstones: router.tombstones.clone(),
            secrets: Cache::new(client.clone(), ()),
            secret_watches: Shared::default(),
            providers: Providers::new(client.clone(), &namespace, router.clone(), &switched_on),
            clouds: builtins.iter().filter_map(|builtin| CloudKind::new(builtin, &client)).collect(),
            builtins,
            safeguard_reads: safeguard::Reads::default(),
            sweep_verdicts: sweep::Verdicts::default(),
            workloads: Workloads::new(client.clone(), local, router.clone(), mandate.clone()),
            events: Events::new((!options.is_dry_run).then(|| client.clone())),
            options,
            metrics,
            mandate,
            router,
            client,
            namespace,
            shutdown,
        }
    }

    pub(crate) fn works_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    pub(crate) fn provider_actuator(&self, kind: Arc<Kind>) -> Arc<dyn Actuator> {
        self.supervise("provider", Arc::new(ProviderActuator(kind)))
    }

    pub(crate) fn supervise(&self, name: &'static str, actuator: Arc<dyn Actuator>) -> Arc<dyn Actuator> {
        Supervised::wrap(name, actuator, &self.metrics, &self.mandate)
    }

    pub(crate) fn cloud(&self, kind: &GroupKind) -> Option<&Arc<CloudKind>> {
        self.clouds.iter().find(|cloud| cloud.kind == *kind)
    }

    /// None for a kind that belongs to an outside provider.
    pub(crate) fn builtin(&self, reference: &ProviderRef) -> Option<&Builtin> {
        self.builtins.iter().find(|builtin| builtin.is_kind_of(reference))
    }
}
