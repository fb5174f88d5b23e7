//! The settings of the manager.

use std::{net::SocketAddr, time::Duration};

use kube::Config;
use machinist_api::{
    Name,
    notice::PREEMPTION_SCHEDULED,
    unregistered::{DEFAULT_TIMEOUT, Policy},
};

use crate::infrastructure::builtin::Builtin;

/// The name of the Machine controller in `--controllers`.
pub const MACHINE_CONTROLLER: &str = "machine";
pub(crate) const CLUSTER_CONTROLLER: &str = "cluster";
pub(crate) const SET_CONTROLLER: &str = "machineset";
pub(crate) const DEPLOYMENT_CONTROLLER: &str = "machinedeployment";
pub(crate) const UNREGISTERED_CONTROLLER: &str = "unregistered";

/// The settings of the manager. Most fields correspond to a flag of `machinist run`.
#[non_exhaustive]
pub struct Settings {
    /// The client configuration for the management cluster. NodeTombstones and LateNodeWatches are stored in its default
    /// namespace.
    pub config: Config,
    /// The only namespace to watch and reconcile. By default, all namespaces.
    pub namespace: Option<String>,
    /// The Cluster that represents the management cluster itself. The Cluster controller creates it whenever
    /// it does not exist.
    pub local_cluster: Option<Name>,
    /// The infrastructure kinds that are built in.
    pub builtins: Vec<Builtin>,
    /// The controllers to run, from [`controller_names`](crate::controller_names). Empty means all. With only
    /// `unregistered`, machinist is a companion to another manager.
    pub controllers: Vec<String>,
    /// How long to wait for a Machine's Node to register. A MachineDeployment or MachineSet can override
    /// this.
    pub unregistered_timeout: Duration,
    /// What to do with a Machine whose Node does not register in time. A MachineDeployment or MachineSet can
    /// override this.
    pub unregistered_policy: Policy,
    /// How long a Node must be down without interruption before machinist acts on a failure that the provider
    /// reports.
    pub node_down_after: Duration,
    /// The types of the Node conditions that announce an interruption when they are true.
    pub interruption_conditions: Vec<String>,
    /// How often to search the clouds for stray instances, which have machinist's tags but no Machine.
    pub sweep_interval: Duration,
    /// The time after which a stray instance is deleted. By default, stray instances are only reported.
    pub sweep_delete_after: Option<Duration>,
    /// Write nothing, and log what each policy would remove. Only a companion can do this.
    pub dry_run: bool,
    /// Whether to use leader election. The Lease is in the default namespace of `config`.
    pub leader_elect: bool,
    /// The name of the leader election Lease. By default `machinist`, or `machinist-NAMESPACE` if `namespace`
    /// is set.
    pub lease_name: Option<String>,
    /// Reconcile even if the Cluster API manager holds its Lease. This is safe only if that manager does not
    /// watch `namespace`.
    pub ignore_upstream_lease: bool,
    /// Where to serve `/healthz` and `/readyz`.
    pub health_addr: Option<SocketAddr>,
    /// Where to serve `/metrics`. This may be the same as `health_addr`.
    pub metrics_addr: Option<SocketAddr>,
}

impl Settings {
    /// The default settings, for the management cluster that `config` points to.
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
            interruption_conditions: vec![PREEMPTION_SCHEDULED.into()],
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

    /// Fails if the settings contradict each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.dry_run && !self.is_companion() {
            return Err("--dry-run needs --controllers=unregistered; no other controller supports it".into());
        }
        if self.dry_run && self.leader_elect {
            return Err("--dry-run cannot write a Lease; remove --leader-elect".into());
        }
        if self.lease_name.is_some() && !self.leader_elect {
            return Err("--lease-name needs leader election, which is off".into());
        }
        match (&self.namespace, &self.local_cluster) {
            (None, _) if self.ignore_upstream_lease => {
                Err("--ignore-upstream-lease needs --namespace; choose a namespace that the Cluster API \
                     manager does not watch"
                    .into())
            }
            (Some(namespace), Some(name)) if name.namespace != *namespace => {
                Err(format!("--local-cluster {name} is outside the namespace {namespace} set by --namespace"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the Machine controller is enabled. The built-in actuators are started only if it is. The
    /// MachineSet controller also uses them, for the capacity of a template.
    pub fn runs_machines(&self) -> bool {
        self.runs(MACHINE_CONTROLLER)
    }

    /// Whether a controller is enabled that deletes the Machines of groups, and so must obey DisruptionPolicies.
    pub(crate) fn runs_groups(&self) -> bool {
        self.runs(SET_CONTROLLER) || self.runs(DEPLOYMENT_CONTROLLER)
    }

    pub(crate) fn runs(&self, controller: &str) -> bool {
        self.controllers.is_empty() || self.controllers.iter().any(|name| name == controller)
    }

    /// The default name includes the watched namespace, so that processes for different namespaces can all be
    /// leaders.
    pub(crate) fn lease_name(&self) -> String {
        let of_namespace = self.namespace.as_ref().map(|namespace| format!("machinist-{namespace}"));
        self.lease_name.clone().or(of_namespace).unwrap_or("machinist".into())
    }

    pub(crate) fn watches(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    /// Whether only `unregistered` is enabled, so another manager reconciles the Machines and their groups.
    pub(crate) fn is_companion(&self) -> bool {
        !self.controllers.is_empty() && self.controllers.iter().all(|name| name == UNREGISTERED_CONTROLLER)
    }

    /// Whether this process must not reconcile while the Cluster API manager holds its Lease.
    pub(crate) fn checks_upstream_lease(&self) -> bool {
        !self.is_companion() && !self.ignore_upstream_lease
    }

    /// The namespace to watch. Empty means all namespaces.
    pub(crate) fn watched_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn enabled_builtins(&self) -> impl Iterator<Item = &Builtin> {
        self.builtins.iter().filter(|builtin| builtin.source.is_some())
    }
}
