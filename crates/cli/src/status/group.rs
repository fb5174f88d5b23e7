//! A MachineDeployment or any MachineSet, even one that a MachineDeployment owns. Commands treat them alike.

use kube::api::ObjectMeta;
use machinist_api::{
    MachineDeployment, MachineSet,
    condition::Condition,
    machine_set::{MachineSetSpec, MachineSetStatus},
};

use crate::target::Kind;

#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub kind: Kind,
    pub metadata: &'a ObjectMeta,
    pub spec: &'a MachineSetSpec,
    pub status: Option<&'a MachineSetStatus>,
    /// A MachineDeployment's `spec.paused`, which stops only its rollouts.
    pub is_rollout_paused: bool,
}

impl<'a> From<&'a MachineDeployment> for Group<'a> {
    fn from(deployment: &'a MachineDeployment) -> Self {
        Self {
            kind: Kind::MachineDeployment,
            metadata: &deployment.metadata,
            spec: &deployment.spec.group,
            status: deployment.status.as_ref().map(|status| &status.group),
            is_rollout_paused: deployment.spec.paused == Some(true),
        }
    }
}

impl<'a> From<&'a MachineSet> for Group<'a> {
    fn from(set: &'a MachineSet) -> Self {
        let (metadata, spec, status) = (&set.metadata, &set.spec, set.status.as_ref());
        Self { kind: Kind::MachineSet, metadata, spec, status, is_rollout_paused: false }
    }
}

impl<'a> Group<'a> {
    pub(crate) fn name(self) -> &'a str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn annotation(self, key: &str) -> Option<&'a str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The condition of this type, if its status is `True`.
    pub(crate) fn true_condition(self, type_: &str) -> Option<&'a Condition> {
        let conditions = &self.status?.conditions;
        conditions.get(type_).filter(|_| conditions.is_true(type_))
    }

    /// How many Machines are ready, and how many are wanted.
    pub(super) fn counts(self) -> (i32, i32) {
        (self.status.and_then(|it| it.ready_replicas).unwrap_or(0), self.spec.replicas.unwrap_or(0).max(0))
    }
}
