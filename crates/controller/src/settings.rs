//! How to run.

use std::{net::SocketAddr, time::Duration};

use kube::Config;
use machinist_api::{
    Name, Time,
    unregistered::{DEFAULT_TIMEOUT, Policy},
};

use crate::{Builtin, unregistered::Rules};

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
    /// All of them by default. [`Controller::Unregistered`] alone is a companion to another manager.
    pub controllers: Vec<Controller>,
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
            controllers: Controller::ALL.into(),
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

    pub(crate) fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    pub(crate) fn is_companion(&self) -> bool {
        only_accompany(&self.controllers)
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

/// A part of machinist that can be switched off.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Controller {
    /// Reconciles Clusters.
    Cluster,
    /// Reconciles Machines, and what they leave behind.
    Machine,
    /// Reconciles MachineSets.
    MachineSet,
    /// Reconciles MachineDeployments.
    MachineDeployment,
    /// Removes Machines that never join.
    Unregistered,
}

impl Controller {
    const ALL: [Self; 5] =
        [Self::Cluster, Self::Machine, Self::MachineSet, Self::MachineDeployment, Self::Unregistered];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Machine => "machine",
            Self::MachineSet => "machineset",
            Self::MachineDeployment => "machinedeployment",
            Self::Unregistered => "unregistered",
        }
    }

    /// As `--controllers` takes them.
    pub(crate) fn names(controllers: &[Self]) -> String {
        controllers.iter().copied().map(Self::name).collect::<Vec<_>>().join(",")
    }
}

fn only_accompany(controllers: &[Controller]) -> bool {
    controllers.iter().all(|controller| *controller == Controller::Unregistered)
}

/// What the reconcilers need to know of the settings.
pub(crate) struct Options {
    pub controllers: Vec<Controller>,
    pub local_cluster: Option<Name>,
    pub node_down_after: Duration,
    /// For a group that has no annotations.
    pub unregistered: Rules,
    pub sweep_interval: Duration,
    pub sweep_delete_after: Option<Duration>,
    pub is_dry_run: bool,
    /// The cluster serves nothing newer.
    pub is_v1beta1: bool,
    pub started: Time,
}

impl Options {
    pub(crate) fn runs(&self, controller: Controller) -> bool {
        self.controllers.contains(&controller)
    }

    /// Whether some other manager runs the Machines and their groups.
    pub(crate) fn is_companion(&self) -> bool {
        only_accompany(&self.controllers)
    }

    pub(crate) fn new(settings: &Settings, is_v1beta1: bool) -> Self {
        let (timeout, policy) = (settings.unregistered_timeout, settings.unregistered_policy);
        Self {
            controllers: settings.controllers.clone(),
            local_cluster: settings.local_cluster.clone(),
            node_down_after: settings.node_down_after,
            unregistered: Rules { timeout, policy, minimum: None },
            sweep_interval: settings.sweep_interval,
            sweep_delete_after: settings.sweep_delete_after,
            is_dry_run: settings.dry_run,
            is_v1beta1,
            started: Time::now(),
        }
    }
}
