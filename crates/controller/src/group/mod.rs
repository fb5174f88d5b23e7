//! What MachineSets and MachineDeployments have in common.

mod census;
pub(crate) mod inherit;
pub(crate) mod naming;
pub(crate) mod revision;
mod roster;
mod scope;
pub(crate) mod spec;
pub(crate) mod status;

#[cfg(test)]
pub(crate) use roster::Health;

use std::{sync::Arc, time::Duration};

pub(crate) use census::Census;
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
pub(crate) use roster::{Member, Roster, STRAGGLERS};
pub(crate) use scope::Scope;
use serde::Serialize;

use crate::{
    context::Context,
    index::{InCluster, Key},
};

const REST_FOR_EACH_MACHINE: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_secs(2);

pub(crate) trait Group: InCluster + Resource<DynamicType = ()> + PartialEq + Serialize {
    const FINALIZER: &str;
    /// The label by which its Machines name it.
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

    /// None until it has been filled in, and if it is negative.
    fn replicas(&self) -> Option<usize> {
        self.spec().replicas?.try_into().ok()
    }

    fn set_replicas(&mut self, replicas: usize) {
        self.spec_mut().replicas = Some(replicas.try_into().unwrap_or(i32::MAX));
    }

    /// A pass looks at every Machine, so one for each change to any of them would cost the square of their number.
    fn min_reconcile_interval(&self) -> Duration {
        let machines = self.spec().replicas.max(self.status().and_then(|status| status.replicas));
        let machines = machines.and_then(|count| count.try_into().ok());
        REST_FOR_EACH_MACHINE.saturating_mul(machines.unwrap_or(0)).min(LONGEST_REST)
    }

    /// Which Machines were last chosen to pay for a scale-down.
    fn stored_surplus(&self) -> &str {
        self.annotations().get(keys::group::SURPLUS).map_or("", String::as_str)
    }

    /// What its children are found by.
    fn as_owner(&self) -> Key {
        Key::Owner(self.uid().unwrap_or_default())
    }

    fn controls(&self, child: &impl Resource) -> bool {
        child.controller().is_some_and(|owner| Some(&owner.uid) == self.meta().uid.as_ref())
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

/// The changed object, if it has no controller and the change may let a group adopt it.
pub(crate) fn adoptable<K: KubeObject>(change: &Change<K>) -> Option<&K> {
    let object = change.after.as_ref()?.valid()?;
    (object.controller().is_none() && !change.is_status_only()).then_some(object)
}
