//! How to run.

use std::time::Duration;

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
    /// The Cluster that stands for the management cluster itself. The Cluster controller creates it if it is absent.
    pub local_cluster: Option<Name>,
    /// The infrastructure kinds that are built in.
    pub builtins: Vec<Builtin>,
    /// All of them by default. [`Controller::Unregistered`] alone is a companion to another manager.
    pub controllers: Vec<Controller>,
    /// How long a Machine has to get a Node, unless its group says otherwise.
    pub unregistered_timeout: Duration,
    /// What is done with one that does not, unless its group says otherwise.
    pub unregistered_policy: Policy,
    /// Write nothing, and log what each policy would remove. Only a companion can do this.
    pub dry_run: bool,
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
            dry_run: false,
        }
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
}

/// What the reconcilers need to know of the settings.
pub(crate) struct Options {
    pub controllers: Vec<Controller>,
    /// For a group that has no annotations.
    pub unregistered: Rules,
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
        self.controllers.iter().all(|controller| *controller == Controller::Unregistered)
    }
}

impl From<&Settings> for Options {
    fn from(settings: &Settings) -> Self {
        let (timeout, policy) = (settings.unregistered_timeout, settings.unregistered_policy);
        Self {
            controllers: settings.controllers.clone(),
            unregistered: Rules { timeout, policy, minimum: None },
            is_dry_run: settings.dry_run,
            is_v1beta1: false,
            started: Time::now(),
        }
    }
}
