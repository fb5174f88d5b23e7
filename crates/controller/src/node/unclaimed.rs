//! Nodes that no Machine claims, and the Machines that they may still belong to.
//!
//! A match here is only a guess. It is a reason to leave an instance running, and never a reason to delete
//! anything.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use kube::ResourceExt;
use machinist_api::{Machine, ProviderId};
use machinist_runtime::meta::MetaExt;

use crate::{
    index::{Key, addresses_of},
    workload::Node,
};

pub(crate) struct UnclaimedNodes {
    /// The Nodes by their [normalized](normalize) names, addresses and provider IDs.
    by_identifier: HashMap<String, Vec<Arc<Node>>>,
    /// Sorted from oldest to newest, so that a status keeps naming the same Node while more Nodes register.
    workers: Vec<Arc<Node>>,
}

impl UnclaimedNodes {
    pub(crate) fn new(mut nodes: Vec<Arc<Node>>) -> Self {
        nodes.sort_by_key(|node| (node.created(), node.name_any()));
        let mut by_identifier = HashMap::<_, Vec<_>>::new();
        for node in &nodes {
            for identifier in node.keys().iter().filter_map(normalize) {
                by_identifier.entry(identifier).or_default().push(node.clone());
            }
        }
        nodes.retain(|node| !node.is_control_plane());
        Self { by_identifier, workers: nodes }
    }

    /// The Nodes that may belong to `machine`, each with the reason, most likely first. A Node may be
    /// returned more than once.
    pub(crate) fn possible_nodes_of(&self, machine: &Machine) -> impl Iterator<Item = (Arc<Node>, String)> {
        let addresses = machine.status.as_ref().map(|status| &*status.addresses).unwrap_or_default();
        let keys = addresses_of(machine, addresses).into_iter();
        let identifiers = keys
            .chain(machine.spec.provider_id.clone().map(Key::ProviderId))
            .filter_map(|key| normalize(&key));
        let matching = identifiers.flat_map(move |identifier| {
            let nodes = self.by_identifier.get(&identifier).into_iter().flatten();
            nodes.map(move |node| (node.clone(), explain_match(machine, node, &identifier)))
        });
        let older =
            self.workers.partition_point(|node| machine.has_joined() || node.created() < machine.created());
        let newer = self.workers.iter().skip(older);
        matching.chain(newer.filter_map(|node| Some((node.clone(), explain_newer(machine, node)?))))
    }
}

fn explain_match(machine: &Machine, node: &Node, identifier: &str) -> String {
    let [node_id, machine_id] = [&node.spec.provider_id, &machine.spec.provider_id]
        .map(|id| id.as_ref().map_or("none", ProviderId::as_str));
    format!(
        "Node {} and Machine {} are both known as {identifier}, but their provider IDs are {node_id} and \
         {machine_id}",
        node.name_any(),
        machine.name_any(),
    )
}

/// Explains why a Node that is newer than the Machine may belong to it. `None` if both have a provider ID, or
/// if the Node's annotations name another Machine.
fn explain_newer(machine: &Machine, node: &Node) -> Option<String> {
    let (node_name, name) = (node.name_any(), machine.name_any());
    if node.is_annotated_for_other_namespace(machine)
        || node.annotated_machine().is_some() && !node.is_annotated_for(machine)
    {
        None
    } else if node.spec.provider_id.is_none() {
        Some(format!("Node {node_name} has no provider ID, and registered after Machine {name} was created"))
    } else if machine.spec.provider_id.is_none() {
        Some(format!(
            "Machine {name} has no provider ID yet, and Node {node_name}, which no Machine claims, \
             registered after the Machine was created"
        ))
    } else {
        None
    }
}

/// Reduces a name, an address or a provider ID to the part that different spellings of it have in common.
fn normalize(key: &Key) -> Option<String> {
    let identifier = match key {
        Key::Address(address) if address.parse::<IpAddr>().is_ok() => Some(&**address),
        Key::Address(name) => name.split('.').next(),
        Key::ProviderId(id) => id.as_str().rsplit('/').find(|part| !part.is_empty()),
        Key::Machine(machine) => machine.name.split('.').next(),
        _ => None,
    };
    identifier
        .map(|identifier| identifier.trim().to_ascii_lowercase())
        .filter(|identifier| !identifier.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_exactly_the_nodes_that_may_belong_to_the_machine() {
        let (before, after) = ("2026-01-01T00:00:00Z", "2026-01-01T00:02:00Z");
        let addresses =
            [("InternalIP", "10.0.0.1"), ("InternalDNS", "ip-1.internal"), ("ExternalIP", "192.0.2.1")];
        let machine = json!({
            "metadata": {"name": "m", "creationTimestamp": "2026-01-01T00:01:00Z"},
            "spec": {"clusterName": "c", "bootstrap": {}, "providerID": "cloud://zone/Vm-1",
                "infrastructureRef": {"apiGroup": "g", "kind": "K", "name": "server"}},
            "status": {
                "addresses": addresses.map(|(type_, address)| json!({"type": type_, "address": address})),
            },
        });
        let machine: Machine = serde_json::from_value(machine).unwrap();
        for (case, name, id, address, created, is_possible) in [
            ("its name", "m", None, "", before, true),
            ("its object's name", "SERVER.example", Some("k3s://other"), "", before, true),
            ("its host name", "ip-1", Some("other://2"), "", before, true),
            ("its address", "n", Some("other://2"), "10.0.0.1", before, true),
            ("its ID, spelled differently", "n", Some("cloud:///vm-1/"), "", before, true),
            ("named after its ID", "vm-1", None, "", before, true),
            ("newer, and without an ID", "n", None, "", after, true),
            ("older, and without an ID", "n", None, "", before, false),
            ("another instance's", "n", Some("cloud://zone/vm-2"), "10.0.0.2", after, false),
            ("behind the same gateway", "n", Some("other://2"), "192.0.2.1", after, false),
        ] {
            let node = json!({
                "metadata": {"name": name, "creationTimestamp": created},
                "spec": {"providerID": id},
                "status": {"addresses": [{"type": "InternalIP", "address": address}]},
            });
            let nodes = UnclaimedNodes::new(vec![Arc::new(serde_json::from_value(node).unwrap())]);
            assert_eq!(nodes.possible_nodes_of(&machine).next().is_some(), is_possible, "{case}");

            let mut without_id = machine.clone();
            without_id.spec.provider_id = None;
            let is_possible = nodes.possible_nodes_of(&without_id).next().is_some();
            assert!(is_possible || created == before, "{case}, for a Machine without an ID");
        }
    }

    #[test]
    fn the_first_node_that_registered_after_the_machine_is_named_first() {
        let metadata = |name: &str, minute: u8| {
            let created = format!("2026-01-01T00:0{minute}:00Z");
            json!({"name": name, "creationTimestamp": created})
        };
        let machine = json!({
            "metadata": metadata("m", 1),
            "spec": {"clusterName": "c", "bootstrap": {},
                "infrastructureRef": {"apiGroup": "g", "kind": "K", "name": "server"}},
        });
        let machine: Machine = serde_json::from_value(machine).unwrap();
        let nodes = [("last", 3), ("earlier", 0), ("first", 2)].map(|(name, minute)| {
            Arc::new(serde_json::from_value(json!({"metadata": metadata(name, minute), "spec": {}})).unwrap())
        });
        let nodes = UnclaimedNodes::new(nodes.into());
        let named: Vec<_> = nodes.possible_nodes_of(&machine).map(|(node, _)| node.name_any()).collect();
        assert_eq!(named, ["first", "last"]);
    }
}
