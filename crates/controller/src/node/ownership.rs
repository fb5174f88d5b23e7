//! Which Machine a Node belongs to. Names and addresses are not used for this, because they get reused.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, ProviderId,
    condition::types,
    machine::{MachineStatus, REPORTED_ID},
};

use crate::workload::Node;

/// Returns why the Node cannot be a Machine's, although it has the Machine's provider ID. `is_claimed_by` says whether
/// one of the `others` has a claim on the Node that overrides this Machine's claim.
pub(crate) fn other_claim(
    node: &Node,
    is_control_plane: bool,
    others: &[Arc<Machine>],
    is_claimed_by: impl Fn(&Machine) -> bool,
) -> Option<String> {
    let name = node.name_any();
    if node.is_control_plane() && !is_control_plane {
        return Some(format!("Node {name} is part of the control plane, and this Machine is not"));
    }
    let claimants = others.iter().filter(|other| may_have_instance(other) && is_claimed_by(other));
    claimants
        .map(|claimant| claimant.name_any())
        .min()
        .map(|claimant| format!("Machine {claimant} also claims Node {name}"))
}

/// True unless the Machine's status says that its instance is gone.
pub(crate) fn may_have_instance(machine: &Machine) -> bool {
    !machine.status.as_ref().is_some_and(|status| status.conditions.is_true(types::INSTANCE_REMOVED))
}

/// The Machine's provider ID, if the Machine's own actuator reported it. An ID that a person typed or copied
/// into the spec must never select a Node to delete.
pub(crate) fn reported_id(machine: &Machine) -> Option<&ProviderId> {
    let (uid, id) = machine.annotations().get(REPORTED_ID)?.split_once(' ')?;
    let reported = ProviderId::new(id).filter(|_| machine.metadata.uid.as_deref() == Some(uid))?;
    machine.spec.provider_id.as_ref().filter(|id| **id == reported)
}

/// Sets the provider ID, and the annotation that says that the actuator reported it. Both go into one write,
/// so a crash cannot store one without the other.
pub(crate) fn set_reported_id(machine: &mut Machine, id: &ProviderId) {
    let value = format!("{} {id}", machine.uid().unwrap_or_default());
    machine.annotations_mut().insert(REPORTED_ID.into(), value);
    machine.spec.provider_id = Some(id.clone());
}

/// The provider ID with which a Machine claims a Node, and so protects it from other Machines. Protecting a
/// Node needs less proof than deleting one, so this accepts more than [`reported_id`].
pub(crate) fn claimed_id(machine: &Machine) -> Option<&ProviderId> {
    let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
    machine.spec.provider_id.as_ref().filter(|_| is_provisioned).or_else(|| reported_id(machine))
}
