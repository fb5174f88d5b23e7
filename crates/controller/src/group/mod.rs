//! What MachineSets and MachineDeployments have in common.

pub(crate) mod backoff;
pub(crate) mod deletion_causes;
pub(crate) mod do_not_disrupt;
pub(crate) mod naming;
mod owned_machines;
mod owned_sets;
pub(crate) mod policies;
pub(crate) mod preflight;
pub(crate) mod propagate;
mod replicas;
pub(crate) mod revision;
mod scope;
pub(crate) mod spec;
pub(crate) mod status;

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_api::{
    MachineDeployment, MachineSet, Name, keys, machine_deployment,
    machine_set::{self, MachineSetSpec, MachineSetStatus},
};
use machinist_runtime::{
    api::KubeObject,
    cache::{Cache, Change},
    meta::MetaExt,
};
pub(crate) use owned_machines::OwnedMachines;
pub(crate) use owned_sets::{OwnedSet, OwnedSets, current_set};
#[cfg(test)]
pub(crate) use replicas::MachineHealth;
pub(crate) use replicas::{Hold, MAX_UNCOUNTED, Member, Replicas, uid_prefix};
pub(crate) use scope::Scope;
use serde::Serialize;

use crate::{
    context::Context,
    index::{InCluster, Key},
};

/// A group's reconcile usually writes a status, and in a rollout it lists the Machines.
const INTERVAL_PER_MEMBER: Duration = Duration::from_millis(20);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

/// A MachineSet or a MachineDeployment.
pub(crate) trait Group: InCluster + Resource<DynamicType = ()> + PartialEq + Serialize {
    const FINALIZER: &str;
    /// The label that holds the group's name on each of its Machines.
    const NAME_LABEL: &str;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>>;

    fn as_deployment(&self) -> Option<&MachineDeployment>;
    fn spec(&self) -> &MachineSetSpec;
    fn spec_mut(&mut self) -> &mut MachineSetSpec;
    fn status(&self) -> Option<&MachineSetStatus>;
    fn status_mut(&mut self) -> &mut MachineSetStatus;

    fn cluster_name(&self) -> Name {
        self.cluster()
    }

    /// `spec.replicas`, or `None` if the field is unset or negative.
    fn replicas(&self) -> Option<usize> {
        self.spec().replicas?.try_into().ok()
    }

    fn set_replicas(&mut self, replicas: usize) {
        self.spec_mut().replicas = Some(replicas.try_into().unwrap_or(i32::MAX));
    }

    fn min_reconcile_interval(&self) -> Duration {
        let machines = self.spec().replicas.max(self.status().and_then(|status| status.replicas));
        min_interval_for(machines.and_then(|count| count.try_into().ok()).unwrap_or(0), INTERVAL_PER_MEMBER)
    }

    /// The `surplus` annotation: the UID prefixes of the Machines that were last selected for a scale-down.
    fn stored_surplus(&self) -> &str {
        self.annotations().get(keys::group::SURPLUS).map_or("", String::as_str)
    }

    /// The cache index key of the objects that the group owns.
    fn as_owner(&self) -> Key {
        Key::Owner(self.uid().unwrap_or_default())
    }

    fn controls(&self, child: &impl Resource) -> bool {
        child.controller().is_some_and(|owner| Some(&owner.uid) == self.meta().uid.as_ref())
    }

    /// Whether `set` is this MachineSet itself, or a set of this MachineDeployment.
    fn includes(&self, set: &impl Resource) -> bool {
        match set.controller_name::<MachineDeployment>() {
            Some(_) => self.controls(set),
            None => set.uid() == self.uid(),
        }
    }

    fn adopt(&self, child: &mut impl Resource) {
        if let Some(mut owner) = self.controller_owner_ref(&()).filter(|_| child.controller().is_none()) {
            owner.block_owner_deletion = Some(true);
            child.owner_references_mut().retain(|earlier| earlier.uid != owner.uid);
            child.owner_references_mut().push(owner);
        }
    }
}

impl Group for MachineSet {
    const FINALIZER: &str = machine_set::FINALIZER;
    const NAME_LABEL: &str = keys::group::SET_NAME;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>> {
        &context.sets
    }

    fn as_deployment(&self) -> Option<&MachineDeployment> {
        None
    }

    fn spec(&self) -> &MachineSetSpec {
        &self.spec
    }

    fn spec_mut(&mut self) -> &mut MachineSetSpec {
        &mut self.spec
    }

    fn status(&self) -> Option<&MachineSetStatus> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut MachineSetStatus {
        self.status.get_or_insert_default()
    }
}

impl Group for MachineDeployment {
    const FINALIZER: &str = machine_deployment::FINALIZER;
    const NAME_LABEL: &str = keys::group::DEPLOYMENT_NAME;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>> {
        &context.deployments
    }

    fn as_deployment(&self) -> Option<&MachineDeployment> {
        Some(self)
    }

    fn spec(&self) -> &MachineSetSpec {
        &self.spec.group
    }

    fn spec_mut(&mut self) -> &mut MachineSetSpec {
        &mut self.spec.group
    }

    fn status(&self) -> Option<&MachineSetStatus> {
        self.status.as_ref().map(|status| &status.group)
    }

    fn status_mut(&mut self) -> &mut MachineSetStatus {
        &mut self.status.get_or_insert_default().group
    }
}

/// The minimum time between two reconciles that each read this many Machines. A reconcile for each change to each Machine
/// would take quadratic time.
pub(crate) fn min_interval_for(machines: usize, per_machine: Duration) -> Duration {
    per_machine.saturating_mul(machines.try_into().unwrap_or(u32::MAX)).min(MAX_INTERVAL)
}

/// Returns the changed object if it has no controller and the change may allow a group to adopt it.
pub(crate) fn adoptable<K: KubeObject>(change: &Change<K>) -> Option<&K> {
    let object = change.after.as_ref()?.valid()?;
    (object.controller().is_none() && !change.is_status_only()).then_some(object)
}
