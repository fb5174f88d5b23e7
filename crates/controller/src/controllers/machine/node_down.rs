//! The condition `NodeDown`: the Machine has had no Ready Node for a long time on end.
//!
//! The clock is this process's own. A restart, a pause and an outage each start it again, because nobody saw the Node
//! in that time.

use std::time::Instant;

use machinist_api::condition::{Truth, reasons, types};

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
    if let Some(left) = required.checked_sub(since.max(connection.identity().since).elapsed()) {
        scope.result.remove_condition(types::NODE_DOWN);
        scope.result.requeue_after(left);
    } else {
        let message = format!("it has had no Ready Node for more than {} s on end", required.as_secs());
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

/// Any Node that may be the Machine's counts in its favour, and so does one that cannot be decoded.
fn is_down(scope: &Scope<'_>, connection: &Connection) -> bool {
    let Some(id) = scope.machine.spec.provider_id.clone() else { return false };
    let bound = scope.status.node_ref.as_ref().map(|node| Key::Address(node.name.clone()));
    let is_its = |node: &Node| {
        node.spec.provider_id.as_ref().is_none_or(|its| *its == id) || node.is_annotated_for(&scope.machine)
    };
    let keys = bound.into_iter().chain([Key::ProviderId(id.clone())]);
    let mut nodes = keys.flat_map(|key| connection.nodes.find(&key)).filter(|node| is_its(node)).peekable();
    let may_be_hidden = nodes.peek().is_none() && !connection.nodes.undecodable().is_empty();
    !may_be_hidden && nodes.all(|node| node.readiness() != Some("True"))
}
