//! The mass-failure brake. If most Nodes go silent together, the fault is probably between them and the API server, and
//! their instances still run the workloads.

use std::collections::{BTreeMap, BTreeSet};

use machinist_api::{
    Machine,
    condition::{Truth, reasons},
};
use machinist_runtime::{meta::MetaExt, text::join_first_few};

use super::Update;
use crate::{controllers::replacement::snapshot::Snapshot, reconcile::result::ConditionValue};

/// With fewer silent Nodes than this the brake is off, so that a small group is still repaired.
const MIN_SILENT: usize = 3;

pub(super) struct Brake {
    /// The name of the Cluster, if the brake is on for all of it.
    cluster: Option<String>,
    /// The failure domains in which it is on.
    domains: BTreeSet<String>,
    /// Whether the Cluster has enough Machines for the brake to come on.
    pub is_possible: bool,
}

#[derive(Default)]
struct Count {
    machines: usize,
    silent: usize,
}

impl Count {
    fn add(&mut self, is_silent: bool) {
        self.machines += 1;
        self.silent += usize::from(is_silent);
    }

    fn is_mass_failure(&self) -> bool {
        self.silent >= MIN_SILENT && self.silent * 2 > self.machines
    }
}

impl Brake {
    /// Machines that never joined do not count, because an autoscaler adds them during a partition, and that
    /// must not turn the brake off. Deleting Machines do not count either, because their Nodes are expected
    /// to go silent.
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let (mut all, mut by_domain) = (Count::default(), BTreeMap::<_, Count>::new());
        for (observed, _) in
            snapshot.machines().filter(|(it, _)| it.machine.has_joined() && !it.machine.is_deleting())
        {
            all.add(observed.is_silent());
            if let Some(domain) = failure_domain(&observed.machine) {
                by_domain.entry(domain).or_default().add(observed.is_silent());
            }
        }
        by_domain.retain(|_, count| count.is_mass_failure());
        Self {
            cluster: snapshot.cluster.metadata.name.clone().filter(|_| all.is_mass_failure()),
            domains: by_domain.into_keys().map(String::from).collect(),
            is_possible: all.machines >= MIN_SILENT,
        }
    }

    /// A message, if the brake is on in the Machine's Cluster or in its failure domain.
    pub(super) fn around(&self, machine: &Machine) -> Option<String> {
        self.message(
            failure_domain(machine).filter(|domain| self.domains.contains(*domain)).map(String::from),
        )
    }

    pub(super) fn condition(&self) -> Update {
        let message = self.message(self.domains.iter().cloned());
        message.map_or(Update::Remove, |it| {
            Update::Set(ConditionValue::new(Truth::True, reasons::MASS_FAILURE, it))
        })
    }

    /// The message has no counts, because each change to it would be a write to every Machine that it holds.
    fn message(&self, domains: impl IntoIterator<Item = String>) -> Option<String> {
        let place = match (&self.cluster, join_first_few(domains, ", ")) {
            (Some(cluster), _) => format!("Cluster {cluster}"),
            (None, none) if none.is_empty() => return None,
            (None, domains) => format!("the failure domain {domains}"),
        };
        Some(format!(
            "more than half of the Machines of {place} have silent Nodes, which looks like a network fault, so they \
             are not repaired unless their instances are confirmed stopped or a person asks"
        ))
    }
}

fn failure_domain(machine: &Machine) -> Option<&str> {
    machine
        .status
        .as_ref()
        .and_then(|it| it.failure_domain.as_deref())
        .or(machine.spec.failure_domain.as_deref())
}
