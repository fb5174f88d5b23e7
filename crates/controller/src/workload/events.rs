//! The changes in workload clusters that controllers can subscribe to.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;
use machinist_api::Name;
use machinist_runtime::{api::Decoded, cache::Change, listeners::Listeners};

use super::Node;
use crate::index::Key;

#[derive(Default)]
pub(crate) struct WorkloadEvents {
    /// The connection to this Cluster was made or lost, or any of its Nodes may have changed.
    pub connections: Listeners<Name>,
    /// A Node has changed in more than its heartbeat.
    pub nodes: Listeners<NodeChange>,
    /// Something that this Machine has subscribed to has changed.
    pub machines: Listeners<Name>,
}

pub(crate) struct NodeChange {
    pub cluster: Name,
    before: Option<Arc<Node>>,
    pub after: Option<Arc<Node>>,
}

impl WorkloadEvents {
    pub(super) fn node_changed(&self, cluster: &Name, change: &Change<Node>) {
        // A Node that cannot be decoded may belong to any Machine, so notify about the whole cluster.
        let is_undecodable = |node: &Option<Decoded<Node>>| matches!(node, Some(Decoded::Invalid(_)));
        if is_undecodable(&change.before) != is_undecodable(&change.after) {
            return self.connections.notify(cluster);
        }
        let [before, after] = [&change.before, &change.after].map(|node| node.as_ref()?.valid().cloned());
        if !before
            .as_ref()
            .zip(after.as_ref())
            .is_some_and(|(before, after)| before.differs_only_in_heartbeat(after))
        {
            self.nodes.notify(&NodeChange { cluster: cluster.clone(), before, after });
        }
    }
}

impl NodeChange {
    /// The Node's index keys, before and after the change.
    pub(crate) fn keys(&self) -> HashSet<Key> {
        self.before.iter().chain(&self.after).flat_map(|node| node.keys()).collect()
    }

    /// The Machines that the Node's annotations name, before and after the change.
    pub(crate) fn annotated_machines(&self) -> impl Iterator<Item = Name> {
        self.before.iter().chain(&self.after).filter_map(|node| node.annotated_machine_in(&self.cluster))
    }

    /// Whether the annotation with this key was added, changed or removed.
    pub(crate) fn affects_annotation(&self, key: &str) -> bool {
        let [before, after] = [&self.before, &self.after].map(|node| node.as_ref()?.annotations().get(key));
        before != after
    }

    /// Whether the Node was added or deleted, or may now belong to another Machine.
    pub(crate) fn affects_ownership(&self) -> bool {
        self.before.as_ref().map(|node| node.keys()) != self.after.as_ref().map(|node| node.keys())
    }
}
