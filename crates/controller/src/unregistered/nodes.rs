//! Whether a Machine really has no Node. One that runs Pods unmatched would be destroyed without a drain.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use kube::ResourceExt;
use machinist_api::{Machine, Name, ProviderId, condition::reasons, machine::CLUSTER_UID};

use super::survey::Source;
use crate::{
    Context,
    cache::{Cached, Key, Outage},
    error::Result,
    meta::MetaExt,
    step::Step,
    workload::{Connection, Link, Node, addresses_of, unreachable},
};

/// A current view of a cluster's Nodes.
pub(super) struct Nodes {
    ids: HashSet<ProviderId>,
    /// Those that are no standing Machine's, by each of their clues.
    unclaimed: HashMap<String, Arc<Node>>,
    /// The newest worker that has no provider ID.
    anonymous: Option<Arc<Node>>,
}

impl Nodes {
    pub(super) async fn read(
        context: &Context,
        link: &Link,
        cluster: &Name,
        source: Source,
    ) -> Result<Step<Self>> {
        let connection = match connection(context, link, cluster) {
            Ok(connection) => connection,
            Err(outage) => return unreachable(reasons::CONNECTION_DOWN, cluster, &outage),
        };
        let nodes = match source {
            Source::Cache => connection.nodes.all().collect(),
            Source::Live => connection.nodes.fetch_all("", |_| true).await?,
        };
        let mut nodes: Vec<_> =
            nodes.into_iter().map(|node| connection.nodes.require_valid(node)).collect::<Result<_>>()?;
        let ids = nodes.iter().filter_map(|node| node.spec.provider_id.clone()).collect();
        let is_claimed = |id: &ProviderId| {
            context.machines.find(&Key::ProviderId(id.clone())).iter().any(|machine| !machine.is_deleting())
        };
        nodes.retain(|node| !node.spec.provider_id.as_ref().is_some_and(is_claimed));
        Ok(Step::Done(Self::of_unclaimed(ids, nodes)))
    }

    fn of_unclaimed(ids: HashSet<ProviderId>, mut nodes: Vec<Arc<Node>>) -> Self {
        nodes.sort_by_key(|node| (node.created(), node.name_any()));
        let by_clue = nodes.iter().flat_map(|node| {
            let keys = node.keys().into_iter().chain(node.mark().map(|machine| Key::Address(machine.name)));
            keys.filter_map(|key| clue(&key)).map(move |clue| (clue, node.clone()))
        });
        let anonymous =
            nodes.iter().rfind(|node| node.spec.provider_id.is_none() && !node.is_control_plane());
        Self { ids, unclaimed: by_clue.collect(), anonymous: anonymous.cloned() }
    }

    /// The Machine's provider ID as its Node spells it, if it has a Node.
    pub(super) fn id_for(&self, machine: &Machine) -> Option<&ProviderId> {
        self.ids.get(machine.spec.provider_id.as_ref()?)
    }

    /// Says which Node may be this Machine's after all, if any may.
    pub(super) fn suspect(&self, machine: &Machine) -> Option<String> {
        let addresses = machine.status.as_ref().map(|status| &*status.addresses).unwrap_or_default();
        let (name, keys) = (machine.name_any(), addresses_of(machine, addresses).into_iter());
        let mut clues =
            keys.chain(machine.spec.provider_id.clone().map(Key::ProviderId)).filter_map(|key| clue(&key));
        if let Some((node, clue)) = clues.find_map(|clue| Some((self.unclaimed.get(&clue)?, clue))) {
            let spelled = |id: Option<&ProviderId>| id.map_or("none".into(), ProviderId::to_string);
            return Some(format!(
                "Node {} and Machine {name} both go by {clue}, but their provider IDs are {} and {}",
                node.name_any(),
                spelled(node.spec.provider_id.as_ref()),
                spelled(machine.spec.provider_id.as_ref()),
            ));
        }
        let node = self.anonymous.as_ref().filter(|node| node.created() >= machine.created())?;
        Some(format!(
            "Node {} has no provider ID, and registered after Machine {name} was made",
            node.name_any()
        ))
    }
}

/// Only to a cluster that other Machines have joined, if any have. In any other, every Node would seem to be missing.
fn connection(context: &Context, link: &Link, cluster: &Name) -> Result<Arc<Connection>, Outage> {
    let machines = context.machines.find(&Key::Cluster(cluster.clone()));
    let joined = machines.iter().filter(|machine| machine.has_joined() && !machine.is_deleting());
    let homes: Vec<_> = joined.filter_map(|machine| machine.annotations().get(CLUSTER_UID)).collect();
    let found = link.connection()?.contact().cluster_uid;
    let home = homes.iter().find(|home| ***home == found).or(homes.iter().min());
    link.connection_to(home.map(|home| home.as_str()))
}

/// A name, an address or a provider ID, without what two spellings of it might differ in.
fn clue(key: &Key) -> Option<String> {
    let clue = match key {
        Key::Address(address) if address.parse::<IpAddr>().is_ok() => Some(&**address),
        Key::Address(name) => name.split('.').next(),
        Key::ProviderId(id) => id.as_str().rsplit('/').find(|part| !part.is_empty()),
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
            let nodes =
                Nodes::of_unclaimed(HashSet::new(), vec![Arc::new(serde_json::from_value(node).unwrap())]);
            assert_eq!(nodes.suspect(&machine).is_some(), is_suspected, "{case}");
        }
    }
}
