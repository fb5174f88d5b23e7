//! Nodes that have an unbound Machine's name or address, and not its provider ID. They are only ever reported.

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

/// Says so if there is a Node without an ID that may be the instance's.
pub(super) fn unproven(scope: &Scope<'_>) -> Option<String> {
    let node = find(scope, |node| node.spec.provider_id.is_none())?.name_any();
    Some(format!(
        "Node {node} has this Machine's name or address, but no provider ID to prove it the instance's"
    ))
}
