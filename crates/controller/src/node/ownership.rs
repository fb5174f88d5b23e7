//! Whose a Node is. Names and addresses play no part: they get reused.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, ProviderId,
    condition::types,
    machine::{MachineStatus, REPORTED_ID},
};
use machinist_runtime::text::join_first_few;

use crate::workload::Node;

/// What the Nodes that have a Machine's provider ID are to it.
#[derive(Debug, PartialEq)]
pub(crate) enum NodeMatch {
    None,
    Ours(Arc<Node>),
    /// There is one, and it is not this Machine's to touch.
    NotOurs(String),
    /// There is no telling.
    Ambiguous(String),
}

/// `is_rival` says whether one of `others` has a claim on a Node that overrides ours.
pub(crate) fn identify(
    nodes: &[Arc<Node>],
    is_control_plane: bool,
    others: &[Arc<Machine>],
    is_rival: impl Fn(&Machine, &Node) -> bool,
) -> NodeMatch {
    let node = match nodes {
        [] => return NodeMatch::None,
        [node] => node,
        several => {
            let names = join_first_few(several.iter().map(|node| node.name_any()), " and ");
            return NodeMatch::Ambiguous(format!(
                "Nodes {names} have the same provider ID; delete the wrong one"
            ));
        }
    };
    let name = node.name_any();
    if node.is_control_plane() && !is_control_plane {
        return NodeMatch::NotOurs(format!(
            "Node {name} is part of the control plane, and this Machine is not"
        ));
    }
    let rivals = others.iter().filter(|other| may_have_instance(other) && is_rival(other, node));
    match rivals.map(|rival| rival.name_any()).min() {
        Some(rival) => NodeMatch::NotOurs(format!("Machine {rival} also claims Node {name}")),
        None => NodeMatch::Ours(node.clone()),
    }
}

pub(crate) fn may_have_instance(machine: &Machine) -> bool {
    !machine.status.as_ref().is_some_and(|status| status.conditions.is_true(types::INSTANCE_REMOVED))
}

/// The Machine's provider ID, if its own actuator reported it. One that was typed or copied aims at nothing.
pub(crate) fn reported_id(machine: &Machine) -> Option<&ProviderId> {
    let (uid, id) = machine.annotations().get(REPORTED_ID)?.split_once(' ')?;
    let reported = ProviderId::new(id).filter(|_| machine.metadata.uid.as_deref() == Some(uid))?;
    machine.spec.provider_id.as_ref().filter(|id| **id == reported)
}

/// Notes an ID as the actuator's word, in the write that stores it, so that no crash can part the two.
pub(crate) fn set_reported_id(machine: &mut Machine, id: &ProviderId) {
    let note = format!("{} {id}", machine.uid().unwrap_or_default());
    machine.annotations_mut().insert(REPORTED_ID.into(), note);
    machine.spec.provider_id = Some(id.clone());
}

/// The ID by which a Machine protects a Node from others. That takes less proof than destroying one.
pub(crate) fn claimed_id(machine: &Machine) -> Option<&ProviderId> {
    let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
    machine.spec.provider_id.as_ref().filter(|_| is_provisioned).or_else(|| reported_id(machine))
}
