//! The MachineSets and Machines of a group. They may be managed by machinist or by Cluster API's manager.

use machinist_api::{Machine, MachineDeployment, MachineSet, Time};
use machinist_runtime::{api::Decoded, error::Result, meta::MetaExt};

use super::{snapshot::ReadFrom, timeout_start};
use crate::{
    context::Context,
    group::{Group, OwnedMachines, OwnedSet, OwnedSets, revision},
    index::Key,
    reconcile::step::Step,
    safeguard,
};

/// Reads the group's sets, without the Machines that they have not adopted yet. For a MachineSet that has a
/// MachineDeployment the result is empty, because its Machines are handled with the MachineDeployment.
pub(super) async fn read(context: &Context, group: &impl Group, from: ReadFrom) -> Result<OwnedSets> {
    let belongs = |set: &Decoded<MachineSet>| group.includes(set);
    let mut owned = match from {
        ReadFrom::Cache => OwnedSets::cached(context, &[Key::Cluster(group.cluster_name())], belongs),
        ReadFrom::ApiServer => OwnedSets::fetch(context, group, belongs).await?,
    };
    for OwnedSet { set, machines } in &mut owned.sets {
        machines.members.retain(|machine| set.controls(&**machine));
    }
    Ok(owned)
}

/// Decided from the sets, because the group's status may be out of date. A set that has only deleting
/// Machines that never joined is ignored, so a stuck deletion does not count as a rollout.
pub(super) fn is_rolling_out(owned: &OwnedSets, group: &impl Group, now: Time) -> bool {
    let Some(deployment) = group.as_deployment() else { return false };
    let mut in_use = owned.sets.iter().filter(|OwnedSet { set, machines }| {
        set.replicas() != Some(0) || machines.members.iter().any(|it| !it.is_deleting() || it.has_joined())
    });
    let is_outdated = |set: &MachineSet| !revision::can_be_current(set, deployment, now);
    in_use.next().is_some_and(|first| is_outdated(&first.set) || in_use.next().is_some())
}

/// Whether the sets want at most `replicas` Machines in total, and their controller has observed that.
pub(super) fn are_scaled_down_to(owned: &OwnedSets, replicas: usize) -> bool {
    let sets = || owned.sets.iter().map(|it| &*it.set);
    let is_observed = |set: &MachineSet| {
        let observed = set.status().and_then(|status| status.observed_generation);
        observed.is_none() || observed >= set.metadata.generation
    };
    sets().filter_map(Group::replicas).sum::<usize>() <= replicas && sets().all(is_observed)
}

/// Waits if one of the sets or Machines has been moved to another management cluster.
pub(super) fn not_moved(owned: &OwnedSets) -> Step {
    let of_set = |OwnedSet { set, machines }: &OwnedSet| {
        let steps = machines.members.iter().map(|machine| safeguard::not_moved(&**machine));
        steps.chain([safeguard::not_moved(&**set)]).find(|step| matches!(step, Step::Waiting(_)))
    };
    owned.sets.iter().find_map(of_set).unwrap_or(Step::Done(()))
}

/// When the group was last unpaused. Returns `None` while it is paused or being deleted.
pub(super) fn unpaused(group: &impl Group) -> Option<Time> {
    let is_stopped =
        group.is_deleting() || group.as_deployment().is_some_and(|it| it.spec.paused == Some(true));
    timeout_start::unpaused(group, group.status().map(|status| &status.conditions)).filter(|_| !is_stopped)
}

/// Whether `group` is a MachineDeployment, or a MachineSet that has no MachineDeployment.
pub(super) fn is_top_level(group: &impl Group) -> bool {
    group.controller_name::<MachineDeployment>().is_none()
}

/// Whether [`read`] returns the Machine for some group.
pub(super) fn is_in_a_group(context: &Context, machine: &Machine) -> bool {
    revision::controller::<MachineSet>(context, machine).is_some_and(|set| {
        let has_group =
            is_top_level(&*set) || revision::controller::<MachineDeployment>(context, &*set).is_some();
        has_group && OwnedMachines::counts(context, &set, machine)
    })
}
