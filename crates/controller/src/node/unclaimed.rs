//! Nodes that no Machine claims, and which Machines they may belong to all the same.
//!
//! None of this proves anything. It is only ever a reason to leave an instance running.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use kube::ResourceExt;
use machinist_api::{Machine, ProviderId};
use machinist_runtime::meta::MetaExt;

use crate::{
    index::{Key, addresses_of},
    workload::Node,
};

pub(crate) struct UnclaimedNodes {
    by_clue: HashMap<String, Vec<Arc<Node>>>,
    /// The oldest first, so that a status names the same Node while others register.
    workers: Vec<Arc<Node>>,
}

impl UnclaimedNodes {
    pub(crate) fn new(mut nodes: Vec<Arc<Node>>) -> Self {
        nodes.sort_by_key(|node| (node.created(), node.name_any()));
        let mut by_clue = HashMap::<_, Vec<_>>::new();
        for node in &nodes {
            for clue in node.keys().iter().filter_map(clue) {
                by_clue.entry(clue).or_default().push(node.clone());
            }
        }
        nodes.retain(|node| !node.is_control_plane());
        Self { by_clue, workers: nodes }
    }

    /// Each with the reason, the likeliest first. A Node may come more than once.
    pub(crate) fn possible_nodes_of(&self, machine: &Machine) -> impl Iterator<Item = (Arc<Node>, String)> {
        let addresses = machine.status.as_ref().map(|status| &*status.addresses).unwrap_or_default();
        let keys = addresses_of(machine, addresses).into_iter();
        let clues =
            keys.chain(machine.spec.provider_id.clone().map(Key::ProviderId)).filter_map(|key| clue(&key));
        let namesakes = clues.flat_map(move |clue| {
            let nodes = self.by_clue.get(&clue).into_iter().flatten();
            nodes.map(move |node| (node.clone(), explain_namesake(machine, node, &clue)))
        });
        let older =
            self.workers.partition_point(|node| machine.has_joined() || node.created() < machine.created());
        let newer = self.workers.iter().skip(older);
        namesakes.chain(newer.filter_map(|node| Some((node.clone(), explain_newer(machine, node)?))))
    }
}

fn explain_namesake(machine: &Machine, node: &Node, clue: &str) -> String {
    let [of_node, of_machine] = [&node.spec.provider_id, &machine.spec.provider_id]
        .map(|id| id.as_ref().map_or("none", ProviderId::as_str));
    format!(
        "Node {} and Machine {} both go by {clue}, but their provider IDs are {of_node} and {of_machine}",
        node.name_any(),
        machine.name_any(),
    )
}

/// None if the two have IDs to compare, or the Node is marked for another Machine.
fn explain_newer(machine: &Machine, node: &Node) -> Option<String> {
    let (node_name, name) = (node.name_any(), machine.name_any());
    if node.is_annotated_for_other_namespace(machine)
        || node.annotated_machine().is_some() && !node.is_annotated_for(machine)
    {
        None
    } else if node.spec.provider_id.is_none() {
        Some(format!("Node {node_name} has no provider ID, and registered after Machine {name} was made"))
    } else if machine.spec.provider_id.is_none() {
        Some(format!(
            "Machine {name} has no provider ID yet, and Node {node_name}, which no Machine claims, registered after it was made"
        ))
    } else {
        None
    }
}

/// A name, an address or a provider ID, without what two spellings of it might differ in.
fn clue(key: &Key) -> Option<String> {
    let clue = match key {
        Key::Address(address) if address.parse::<IpAddr>().is_ok() => Some(&**address),
        Key::Address(name) => name.split('.').next(),
        Key::ProviderId(id) => id.as_str().rsplit('/').find(|part| !part.is_empty()),
        Key::Machine(machine) => machine.name.split('.').next(),
        _ => None,
    };
    clue.map(|clue| clue.trim().to_ascii_lowercase()).filter(|clue| !clue.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_that_may_be_the_machines_is_suspected_and_no_other() {
        let (before, after) = ("2026-01-01T00:00:00Z", "2026-01-01T00:02:00Z");
        let addresses =
            [("InternalIP", "10.0.0.1"), ("InternalDNS", "ip-1.internal"), ("ExternalIP", "192.0.2.1")];
        let machine = json!({
            "metadata": {"name": "m", "creationTimestamp": "2026-01-01T00:01:00Z"},
            "spec": {"clusterName": "c", "bootstrap": {}, "providerID": "cloud://zone/Vm-1",
                "infrastructureRef": {"apiGroup": "g", "kind": "K", "name": "server"}},
            "status": {"addresses": addresses.map(|(type_, address)| json!({"type": type_, "address": address}))},
        });
        let machine: Machine = serde_json::from_value(machine).unwrap();
        for (case, name, id, address, created, is_suspected) in [
            ("its name", "m", None, "", before, true),
            ("its object's name", "SERVER.example", Some("k3s://other"), "", before, true),
            ("its host name", "ip-1", Some("other://2"), "", before, true),
            ("its address", "n", Some("other://2"), "10.0.0.1", before, true),
            ("its ID, spelled otherwise", "n", Some("cloud:///vm-1/"), "", before, true),
            ("named after its ID", "vm-1", None, "", before, true),
            ("newer, and without an ID", "n", None, "", after, true),
            ("older, and without an ID", "n", None, "", before, false),
            ("another's", "n", Some("cloud://zone/vm-2"), "10.0.0.2", after, false),
            ("behind the same gateway", "n", Some("other://2"), "192.0.2.1", after, false),
        ] {
            let node = json!({
                "metadata": {"name": name, "creationTimestamp": created},
                "spec": {"providerID": id},
                "status": {"addresses": [{"type": "InternalIP", "address": address}]},
            });
            let nodes = UnclaimedNodes::new(vec![Arc::new(serde_json::from_value(node).unwrap())]);
            assert_eq!(nodes.possible_nodes_of(&machine).next().is_some(), is_suspected, "{case}");

            let mut without_id = machine.clone();
            without_id.spec.provider_id = None;
            let is_suspected = nodes.possible_nodes_of(&without_id).next().is_some();
            assert!(is_suspected || created == before, "{case}, for a Machine without an ID");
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
