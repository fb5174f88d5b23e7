//! Nodes that have an unbound Machine's name or address, and not its provider ID. They are only ever reported.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine,
    machine::{AddressType, MachineStatus},
};

use super::Pass;
use crate::{
    cache::Key,
    workload::{Node, identifying_addresses},
};

pub(super) fn keys(machine: &Machine, status: &MachineStatus) -> Vec<Key> {
    if status.node_ref.is_some() || machine.spec.provider_id.is_none() {
        return Vec::new();
    }
    // Many hosts can share an external address.
    let addresses =
        status.addresses.iter().filter(|it| it.type_ != AddressType::ExternalIP).map(|it| &*it.address);
    let names = machine.metadata.name.as_deref().into_iter().chain([&*machine.spec.infrastructure_ref.name]);
    identifying_addresses(addresses.chain(names)).collect()
}

pub(super) fn find(pass: &Pass<'_>, is_wanted: impl Fn(&Node) -> bool) -> Option<Arc<Node>> {
    let connection = pass.connection().ok()?;
    let nodes = keys(&pass.machine, &pass.status).into_iter().flat_map(|key| connection.nodes.find(&key));
    let others =
        nodes.filter(|node| node.spec.provider_id != pass.machine.spec.provider_id && is_wanted(node));
    others.min_by_key(|node| node.name_any())
}

/// Says so if there is a Node without an ID that may be the instance's.
pub(super) fn unproven(pass: &Pass<'_>) -> Option<String> {
    let node = find(pass, |node| node.spec.provider_id.is_none())?.name_any();
    Some(format!(
        "Node {node} has this Machine's name or address, but no provider ID to prove it the instance's"
    ))
}
