//! A group's sets and Machines, whichever controller runs them.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{Machine, MachineDeployment, MachineSet, Time};
use machinist_runtime::{api::Decoded, error::Result, meta::MetaExt};

use super::clock;
use crate::{
    context::Context,
    group::{Census, Group, revision},
    index::Key,
    reconcile::step::Step,
    safeguard,
};

/// A MachineSet that has a MachineDeployment is no group of its own, and its family is empty.
pub(super) struct Family {
    /// Each with the Machines that it controls and counts.
    pub sets: Vec<(Arc<MachineSet>, Vec<Arc<Machine>>)>,
}

impl Family {
    pub(super) fn cached(context: &Context, group: &impl Group) -> Self {
        let sets = context.sets.find(&Key::Cluster(group.cluster_name())).into_iter();
        let sets = sets.filter(|set| is_part_of(group, &**set));
        Self::new(sets.map(|set| (Census::cached(context, &set), set)))
    }

    pub(super) async fn fetch(context: &Context, group: &impl Group) -> Result<Self> {
        let (namespace, mut sets) = (group.namespace().unwrap_or_default(), Vec::new());
        for set in context.sets.api.list(&namespace, |set: &Decoded<_>| is_part_of(group, set)).await? {
            let set = context.sets.api.require_valid(set)?;
            sets.push((Census::fetch(context, &set).await?, set));
        }
        Ok(Self::new(sets.into_iter()))
    }

    fn new(sets: impl Iterator<Item = (Census, Arc<MachineSet>)>) -> Self {
        let controlled = |(mut census, set): (Census, Arc<MachineSet>)| {
            census.members.retain(|machine| set.controls(&**machine));
            (set, census.members)
        };
        Self { sets: sets.map(controlled).collect() }
    }

    pub(super) fn machines(&self) -> Vec<Arc<Machine>> {
        self.sets.iter().flat_map(|(_, machines)| machines).cloned().collect()
    }

    /// Judged by the sets, and not by a status that may be behind. A removal that hangs is no rollout.
    pub(super) fn is_rolling_out(&self, group: &impl Group, now: Time) -> bool {
        let Some(deployment) = group.as_deployment() else { return false };
        let mut in_use = self.sets.iter().filter(|(set, machines)| {
            set.replicas() != Some(0) || machines.iter().any(|it| !it.is_deleting() || it.has_joined())
        });
        let is_outdated = |set: &MachineSet| !revision::serves(set, deployment, now);
        in_use.next().is_some_and(|(set, _)| is_outdated(set) || in_use.next().is_some())
    }

    /// Whether the sets ask for no more than `replicas`, and their controller has seen that.
    pub(super) fn has_followed(&self, replicas: usize) -> bool {
        let sets = || self.sets.iter().map(|(set, _)| set);
        let is_observed = |set: &Arc<MachineSet>| {
            let observed = set.status().and_then(|status| status.observed_generation);
            observed.is_none() || observed >= set.metadata.generation
        };
        sets().filter_map(|set| set.replicas()).sum::<usize>() <= replicas && sets().all(is_observed)
    }

    /// Holds if one of them now lives in another management cluster.
    pub(super) fn not_moved(&self) -> Step {
        let of_set = |(set, machines): &(Arc<MachineSet>, Vec<Arc<Machine>>)| {
            let steps = machines.iter().map(|machine| safeguard::not_moved(&**machine));
            steps.chain([safeguard::not_moved(&**set)]).find(|step| matches!(step, Step::Waiting(_)))
        };
        self.sets.iter().find_map(of_set).unwrap_or(Step::Done(()))
    }
}

/// When the group was last unpaused. None while it is paused, or on its way out.
pub(super) fn unpaused(group: &impl Group) -> Option<Time> {
    let is_halted =
        group.is_deleting() || group.as_deployment().is_some_and(|it| it.spec.paused == Some(true));
    clock::unpaused(group, group.status().map(|status| &status.conditions)).filter(|_| !is_halted)
}

pub(super) fn is_group(group: &impl Group) -> bool {
    group.controller_name::<MachineDeployment>().is_none()
}

/// Whether the Machine is in some group's family.
pub(super) fn includes(context: &Context, machine: &Machine) -> bool {
    revision::controller::<MachineSet>(context, machine).is_some_and(|set| {
        let has_group =
            is_group(&*set) || revision::controller::<MachineDeployment>(context, &*set).is_some();
        has_group && Census::counts(context, &set, machine)
    })
}

fn is_part_of(group: &impl Group, set: &impl Resource) -> bool {
    match set.controller_name::<MachineDeployment>() {
        Some(_) => group.controls(set),
        None => set.uid() == group.uid(),
    }
}
