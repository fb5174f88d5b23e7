//! The `NodeDown` condition: the Machine has had no Ready Node for a long time, without interruption.
//!
//! The timer is kept in memory. A restart, a pause or an outage resets it, because the controller did not see
//! the Node during that time.

use std::time::Instant;

use machinist_api::{
    Machine,
    condition::{Condition, Truth, reasons, types},
};
use machinist_runtime::meta::MetaExt;

use super::Scope;
use crate::{
    index::Key,
    reconcile::result::ConditionValue,
    workload::{Connection, Node},
};

pub(super) fn track(scope: &mut Scope<'_>) {
    let Some(connection) = scope.connection().ok().filter(|connection| is_down(scope, connection)) else {
        return reset(scope);
    };
    let since = *scope.state.node_down_since.get_or_insert_with(Instant::now);
    let required = scope.context.settings.node_down_after;
    if let Some(left) = required.checked_sub(since.max(connection.connected_since()).elapsed()) {
        scope.result.remove_condition(types::NODE_DOWN);
        scope.result.requeue_after(left);
    } else {
        let message = format!("the Machine has had no Ready Node for more than {} s", required.as_secs());
        scope.result.set_condition(
            types::NODE_DOWN,
            ConditionValue::new(Truth::True, reasons::NODE_STAYS_DOWN, message),
        );
    }
}

pub(super) fn reset(scope: &mut Scope<'_>) {
    scope.state.node_down_since = None;
    scope.result.remove_condition(types::NODE_DOWN);
}

/// The condition to warn about after a status write. A new Node is unhealthy until it has started, so that is reported
/// only if it stays down.
pub(super) fn new_problem<'a>(before: &Machine, after: &'a Machine) -> Option<&'a Condition> {
    let was_healthy = before.has_joined() && before.node_problem().is_none();
    let stays_down =
        before.condition(types::NODE_DOWN).is_none() && after.condition(types::NODE_DOWN).is_some();
    after.node_problem().filter(|_| !after.is_deleting() && (was_healthy || stays_down))
}

/// Whether none of the Nodes that may belong to the Machine is Ready. If no such Node is found, a Node that
/// cannot be decoded could be the Machine's, so the Machine does not count as down.
fn is_down(scope: &Scope<'_>, connection: &Connection) -> bool {
    let Some(id) = scope.machine.spec.provider_id.clone() else { return false };
    let bound = scope.status.node_ref.as_ref().map(|node| Key::Address(node.name.clone()));
    let may_be_ours = |node: &Node| {
        node.spec.provider_id.as_ref().is_none_or(|node_id| *node_id == id)
            || node.is_annotated_for(&scope.machine)
    };
    let keys = bound.into_iter().chain([Key::ProviderId(id.clone())]);
    let mut nodes =
        keys.flat_map(|key| connection.nodes.find(&key)).filter(|node| may_be_ours(node)).peekable();
    let may_be_hidden = nodes.peek().is_none() && !connection.nodes.undecodable().is_empty();
    !may_be_hidden && nodes.all(|node| node.readiness() != Some("True"))
}
