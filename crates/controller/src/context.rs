use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config};
use machinist_api::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet, Name, NodeTombstone, ProviderRef,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Builtin,
    cache::Cache,
    events::Events,
    provider::{GroupKind, Providers},
    queue::Queue,
    router::{Router, UnregisteredQueues},
    settings::Options,
    shared::Shared,
    unregistered::Tally,
    workload::Workloads,
};

/// What every reconciler works with.
pub(crate) struct Context {
    /// Its default namespace is the controller's own.
    pub client: Client,
    /// The only namespace to work in, or empty for all.
    namespace: String,
    pub machines: Arc<Cache<Machine>>,
    pub sets: Arc<Cache<MachineSet>>,
    pub deployments: Arc<Cache<MachineDeployment>>,
    /// Held for a pass over a MachineDeployment or any of its sets.
    pub group_turns: Shared<tokio::sync::Mutex<()>>,
    pub clusters: Arc<Cache<Cluster>>,
    pub drain_rules: Arc<Cache<MachineDrainRule>>,
    pub tombstones: Arc<Cache<NodeTombstone>>,
    /// Never filled: it serves for single reads.
    pub secrets: Arc<Cache<Secret>>,
    pub secret_watches: Shared<AbortOnDropHandle<()>>,
    pub providers: Arc<Providers>,
    pub builtins: Vec<Builtin>,
    pub workloads: Workloads,
    pub events: Events,
    pub router: Router,
    pub options: Options,
    /// What a dry run has counted in each group.
    pub rehearsals: Shared<Tally>,
    pub shutdown: CancellationToken,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        namespace: &str,
        local: Option<(Name, Config)>,
        builtins: Vec<Builtin>,
        options: Options,
        shutdown: CancellationToken,
    ) -> Self {
        let switched_on = builtins.iter().filter(|builtin| builtin.actuator.is_some());
        let switched_on: Vec<_> = switched_on.map(|builtin| builtin.resource.clone()).collect();
        let router = Router {
            machines: Cache::new(client.clone(), ()),
            sets: Cache::new(client.clone(), ()),
            deployments: Cache::new(client.clone(), ()),
            clusters: Cache::new(client.clone(), ()),
            tombstones: Cache::new(client.clone(), ()),
            tombstone_queue: Queue::new(),
            vigils: Arc::default(),
            awaiting_claims: Arc::default(),
            machine_queue: Queue::new(),
            set_queue: Queue::new(),
            deployment_queue: Queue::new(),
            cluster_queue: Queue::new(),
            unregistered: UnregisteredQueues {
                deployments: Queue::new(),
                sets: Queue::new(),
                machines: Queue::new(),
            },
            builtin_queues: switched_on.iter().map(|resource| (resource.into(), Queue::new())).collect(),
        };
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
            providers: Providers::new(client.clone(), namespace, router.clone(), &switched_on),
            builtins,
            workloads: Workloads::new(client.clone(), local, router.clone()),
            events: Events::new((!options.is_dry_run).then(|| client.clone())),
            options,
            rehearsals: Shared::default(),
            router,
            client,
            namespace: namespace.into(),
            shutdown,
        }
    }

    pub(crate) fn works_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    /// None for a kind that belongs to an outside provider.
    pub(crate) fn builtin(&self, reference: &ProviderRef) -> Option<&Builtin> {
        self.builtins.iter().find(|builtin| GroupKind::from(&builtin.resource) == GroupKind::of(reference))
    }
}
