//! Emptying the Node: cordon it, evict its Pods, and let its volumes detach.

mod eviction;
#[cfg(test)]
mod model;
mod nodes;
mod plan;
mod pods;
mod rules;
mod stage;
mod state;
mod survey;
mod volumes;

use std::sync::Arc;

use kube::ResourceExt;
use machinist_runtime::{cache::Outage, error::Result};
use nodes::{Claim, Nodes};
use stage::{PODS, VOLUMES};

use super::{Scope, instance::Observation, node, record, stopwatch};
use crate::{
    deletion_step::{DeletionStep, is_forced},
    reconcile::step::{Step, proceed},
    workload::{Connection, wait_for_connection},
};

pub(in crate::controllers::machine) use state::DrainState;

pub(super) async fn run(scope: &mut Scope<'_>, observation: &Observation) -> Result<Step> {
    let a_person_asked =
        is_forced(&scope.machine) || scope.cluster_is_ending() || scope.is_last_of_control_plane();
    let has_nothing_to_drain =
        record::is_gone(scope) || !observation.can_destroy() && !node::can_owe(&observation.node);
    if a_person_asked || has_nothing_to_drain {
        return Ok(Step::Done(()));
    }
    let outcome = match scope.connection() {
        Ok(connection) => drain(scope, &connection, observation).await,
        Err(outage) if scope.cluster_has_ended() || !may_have_joined(scope, observation) => {
            outage.cause_or_stale().map(|_| Step::Done(()))
        }
        Err(outage) => wait_out(scope, &outage),
    };
    if !matches!(outcome, Ok(Step::Done(()))) {
        scope.state.deletion.drain = scope.drain.take();
    }
    outcome
}

/// A Node that cannot be seen may be there all the same.
pub(super) fn may_have_node(scope: &Scope<'_>, observation: &Observation) -> bool {
    scope.status.node_ref.is_some()
        || scope.state.deletion.node_uid.is_some()
        || match scope.connection() {
            Ok(connection) => !Nodes::of(scope, &connection, observation).all.is_empty(),
            Err(_) => may_have_joined(scope, observation),
        }
}

/// An instance can join before its provider has reported its ID, but not before it has put a finalizer on its object.
fn may_have_joined(scope: &Scope<'_>, observation: &Observation) -> bool {
    let has_data = scope.machine.spec.bootstrap.data_secret_name.is_some();
    let kind = scope.context.providers.kind(&scope.machine.spec.infrastructure_ref).ok();
    let object = kind.and_then(|kind| kind.objects.get(&scope.object_name()));
    let is_untouched = object.is_some_and(|object| object.finalizers().is_empty());
    scope.may_have_joined()
        || observation.can_destroy() && has_data && !is_untouched && scope.cluster_is_initialized()
}

async fn drain(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    observation: &Observation,
) -> Result<Step> {
    let mut nodes = Nodes::of(scope, connection, observation);
    // Going over an empty Node would restart the watch on the occupied one, whose first list wakes us.
    let watched = scope.drain.as_ref().map(|drain| drain.node_uid());
    nodes.all.sort_by_key(|(node, _)| Some(node.uid()) != watched);

    if PODS.is_due(scope, true) {
        let outcome = empty(scope, connection, &nodes, observation).await;
        if nodes.all.is_empty() && matches!(outcome, Ok(Step::Done(()))) {
            return outcome;
        }
        proceed!(PODS.conclude(scope, outcome)?);
    }
    nodes.all.retain(|(_, claim)| matches!(claim, Claim::Own));
    if VOLUMES.is_due(scope, true) && !nodes.all.is_empty() {
        stopwatch::begin(scope, DeletionStep::Volumes);
        let outcome = detach(scope, connection, &nodes).await;
        proceed!(VOLUMES.conclude(scope, outcome)?);
    }
    Ok(Step::Done(()))
}

async fn empty(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    nodes: &Nodes,
    observation: &Observation,
) -> Result<Step> {
    for (node, claim) in &nodes.all {
        stopwatch::begin(scope, DeletionStep::Drain);
        proceed!(match claim {
            Claim::Own => pods::evacuate(scope, connection, node.clone()).await?,
            Claim::Possible(why) => pods::await_vacancy(scope, connection, node, why).await?,
        });
    }
    if observation.can_destroy() {
        nodes.check_complete(scope, connection, observation).await?;
    }
    Ok(Step::Done(()))
}

async fn detach(scope: &mut Scope<'_>, connection: &Arc<Connection>, nodes: &Nodes) -> Result<Step> {
    for (node, _) in &nodes.all {
        proceed!(volumes::await_detach(scope, connection, node).await?);
    }
    Ok(Step::Done(()))
}

/// Each stage that has yet to finish waits for the cluster, or for its own timeout.
fn wait_out(scope: &mut Scope<'_>, outage: &Outage) -> Result<Step> {
    scope.drain = None;
    for (stage, step) in [(PODS, DeletionStep::Drain), (VOLUMES, DeletionStep::Volumes)] {
        if stage.is_due(scope, false) {
            stopwatch::begin(scope, step);
            let outcome =
                wait_for_connection(stage.reason, &scope.machine.cluster_name(), outage).map(Step::Waiting);
            proceed!(stage.conclude(scope, outcome)?);
        }
    }
    Ok(Step::Done(()))
}
