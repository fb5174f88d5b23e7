//! Nodes that have the name or an address of a Machine without a Node, but not its provider ID. These Nodes
//! are only named in messages. They are never bound or deleted because of this similarity.

use std::sync::Arc;

use kube::ResourceExt;

use super::Scope;
use crate::{index::addresses_while_unbound, workload::Node};

pub(super) fn find(scope: &Scope<'_>, is_wanted: impl Fn(&Node) -> bool) -> Option<Arc<Node>> {
    let connection = scope.connection().ok()?;
    let nodes = addresses_while_unbound(&scope.machine, &scope.status)
        .into_iter()
        .flat_map(|key| connection.nodes.find(&key));
    let others =
        nodes.filter(|node| node.spec.provider_id != scope.machine.spec.provider_id && is_wanted(node));
    others.min_by_key(|node| node.name_any())
}

/// Returns a message if a similar Node has no provider ID, and so may belong to the instance.
pub(super) fn describe_one_without_id(scope: &Scope<'_>) -> Option<String> {
    let node = find(scope, |node| node.spec.provider_id.is_none())?.name_any();
    Some(format!(
        "Node {node} has this Machine's name or address, but has no provider ID to prove that it is \
         this Machine's Node"
    ))
}
