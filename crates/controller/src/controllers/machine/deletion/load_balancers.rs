//! Takes the Node out of its load balancers, even if the drain is skipped. A drain does it with the cordon.

use kube::{Resource, ResourceExt};
use machinist_runtime::error::{Error, Result};

use super::{Scope, drain, instance::Observation, removal_state};
use crate::{
    controllers::machine::node_metadata,
    node::drain_changes,
    reconcile::step::{Step, proceed},
    workload::Node,
};

/// A failure is reported with an Event, and does not block the deletion.
pub(super) async fn leave(scope: &mut Scope<'_>, observation: &Observation) -> Result<Step> {
    let is_needed = observation.may_destroy_instance()
        && !removal_state::instance_is_gone(scope)
        && !scope.control_plane_may_be_gone();
    let Some(connection) = scope.connection().ok().filter(|_| is_needed) else { return Ok(Step::Done(())) };
    let nodes = match drain::own_nodes(scope, &connection, observation).await {
        Err(Error::Failed(why)) => {
            report(scope, "the Node", &why);
            Vec::new()
        }
        nodes => nodes?,
    };
    for mut node in nodes {
        if !drain_changes::is_in_load_balancers(&node) {
            continue;
        }
        proceed!(scope.confirm_safeguards().await?);
        let edit = |node: &mut Node| {
            drain_changes::exclude_from_load_balancers(node);
            node_metadata::annotate_with_machine(node, &scope.machine);
        };
        match connection.nodes.update(&mut node, edit).await {
            Err(Error::Failed(why)) => report(scope, &format!("Node {}", node.name_any()), &why),
            result => result?,
        }
    }
    Ok(Step::Done(()))
}

fn report(scope: &Scope<'_>, node: &str, why: &str) {
    let message = format!("{node} may still get traffic while its instance stops: {why}");
    scope.context.events.warning(scope.machine.object_ref(&()), "NodeStillInLoadBalancers", &message);
}
