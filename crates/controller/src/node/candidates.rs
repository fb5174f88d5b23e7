//! Finds in the caches the Nodes that may be an instance's, and the Machines that may claim them.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::Machine;
use machinist_runtime::meta::MetaExt;

use super::{decision, deletion::PendingDeletion};
use crate::{
    context::Context,
    index::{Key, node_keys_of},
    workload::{Connection, Node},
};

/// A Node that has an instance's provider ID or name.
pub(crate) struct Located {
    pub node: Arc<Node>,
    /// Why the Node cannot be treated as the instance's, if there is a reason.
    pub other_claim: Option<String>,
    /// Whether the controller saw the Node while the instance was running.
    pub is_known: bool,
}

/// Finds the Nodes of an instance that still runs, by the same rules that a deletion uses.
pub(crate) fn locate(context: &Context, connection: &Connection, pending: &PendingDeletion) -> Vec<Located> {
    let located = |node: Arc<Node>| Located {
        other_claim: decision::other_claim(pending, &node, &claimants(context, pending, &node)),
        is_known: decision::is_known_node(pending, &node),
        node,
    };
    cached_nodes(connection, pending).into_iter().map(located).collect()
}

/// The candidate Nodes that the controller did not see while the instance was running.
pub(crate) fn late_nodes(connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
    let mut nodes = cached_nodes(connection, pending);
    nodes.retain(|node| !node.is_deleting() && !decision::is_known_node(pending, node));
    nodes
}

/// The candidate Nodes in the cache, sorted by name.
pub(super) fn cached_nodes(connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
    let mut nodes: Vec<_> = node_keys_of(pending).flat_map(|key| connection.nodes.find(&key)).collect();
    nodes.retain(|node| decision::is_candidate(pending, node));
    nodes.sort_by_key(|node| node.name_any());
    nodes.dedup_by_key(|node| node.name_any());
    nodes
}

/// The cached Machines that may claim the Node.
pub(super) fn claimants(context: &Context, pending: &PendingDeletion, node: &Node) -> Vec<Arc<Machine>> {
    context
        .machines
        .find(&node.spec.provider_id.clone().map_or(Key::Cluster(pending.cluster()), Key::ProviderId))
}
