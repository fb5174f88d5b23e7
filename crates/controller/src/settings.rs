//! How to run.

use std::{net::SocketAddr, time::Duration};

use kube::Config;
use machinist_api::{
    Name,
    unregistered::{DEFAULT_TIMEOUT, Policy},
};

use crate::infrastructure::builtin::Builtin;

/// The names in `--controllers` that code outside their own folder depends on.
pub const MACHINE_CONTROLLER: &str = "machine";
pub(crate) const CLUSTER_CONTROLLER: &str = "cluster";
pub(crate) const UNREGISTERED_CONTROLLER: &str = "unregistered";

/// How to run.
#[non_exhaustive]
pub struct Settings {
    /// How to reach the management cluster. Its default namespace is where NodeTombstones are kept.
    pub config: Config,
    /// The only namespace to work in. All of them by default.
    pub namespace: Option<String>,
    /// The Cluster that stands for the management cluster itself. The Cluster controller creates it whenever it is absent.
    pub local_cluster: Option<Name>,
    /// The infrastructure kinds that are built in.
    pub builtins: Vec<Builtin>,
    /// Some of [`controller_names`](crate::controller_names), or empty for all. `unregistered` alone is a companion to
    /// another manager.
    pub controllers: Vec<String>,
    /// How long a Machine has to get a Node, unless its group says otherwise.
    pub unregistered_timeout: Duration,
    /// What is done with one that does not, unless its group says otherwise.
    pub unregistered_policy: Policy,
    /// How long a Node must be down on end before its provider's report of a failure counts.
    pub node_down_after: Duration,
    /// The time between two searches of the clouds for instances that have our tags and no Machine.
    pub sweep_interval: Duration,
    /// How long such an instance is kept. By default it is only reported.
    pub sweep_delete_after: Option<Duration>,
    /// Write nothing, and log what each policy would remove. Only a companion can do this.
    pub dry_run: bool,
    /// Act only while holding a Lease in the default namespace of `config`.
    pub leader_elect: bool,
    /// The name of that Lease. By default `machinist`, with the namespace after it if there is one.
    pub lease_name: Option<String>,
    /// Reconcile even if upstream's manager holds its Lease, because that is confined to other namespaces.
    pub ignore_upstream_lease: bool,
    /// Where to serve `/healthz` and `/readyz`.
    pub health_addr: Option<SocketAddr>,
    /// Where to serve `/metrics`. It may be the same address.
    pub metrics_addr: Option<SocketAddr>,
}

impl Settings {
    /// Settings with everything else left at its default.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            namespace: None,
            local_cluster: None,
            builtins: Vec::new(),
            controllers: Vec::new(),
            unregistered_timeout: DEFAULT_TIMEOUT,
            unregistered_policy: Policy::default(),
            node_down_after: Duration::from_mins(5),
            sweep_interval: Duration::from_mins(10),
            sweep_delete_after: None,
            dry_run: false,
            leader_elect: false,
            lease_name: None,
            ignore_upstream_lease: false,
            health_addr: None,
            metrics_addr: None,
        }
    }

    /// Refuses those that contradict each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.dry_run && !self.is_companion() {
            return Err("a dry run writes nothing, so it needs --controllers=unregistered".into());
        }
        if self.dry_run && self.leader_elect {
            return Err("a dry run writes nothing, not even a Lease, so leave out --leader-elect".into());
        }
        if self.lease_name.is_some() && !self.leader_elect {
            return Err("--lease-name needs leader election, which is off".into());
        }
        match (&self.namespace, &self.local_cluster) {
            (None, _) if self.ignore_upstream_lease => {
                Err("--ignore-upstream-lease needs --namespace, naming one that upstream does not watch"
                    .into())
            }
            (Some(namespace), Some(name)) if name.namespace != *namespace => {
                Err(format!("the local cluster {name} is outside the namespace {namespace}"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the Machine controller is on. No other uses the built-in actuators.
    pub fn runs_machines(&self) -> bool {
        self.runs(MACHINE_CONTROLLER)
    }

    pub(crate) fn runs(&self, controller: &str) -> bool {
        self.controllers.is_empty() || self.controllers.iter().any(|name| name == controller)
    }

    /// Each namespace that has a process of its own has its own Lease.
    pub(crate) fn lease_name(&self) -> String {
        let of_namespace = self.namespace.as_ref().map(|namespace| format!("machinist-{namespace}"));
        self.lease_name.clone().or(of_namespace).unwrap_or("machinist".into())
    }

    pub(crate) fn watches(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    /// Whether another manager runs the Machines and their groups.
    pub(crate) fn is_companion(&self) -> bool {
        !self.controllers.is_empty() && self.controllers.iter().all(|name| name == UNREGISTERED_CONTROLLER)
    }

    pub(crate) fn yields_to_upstream(&self) -> bool {
        !self.is_companion() && !self.ignore_upstream_lease
    }

    /// Empty for all of them.
    pub(crate) fn watched_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn enabled_builtins(&self) -> impl Iterator<Item = &Builtin> {
        self.builtins.iter().filter(|builtin| builtin.source.is_some())
    }
}
