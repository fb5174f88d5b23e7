//! Emptying the Node: cordon it, evict its Pods, and let its volumes detach.

mod eviction;
mod lookout;
#[cfg(test)]
mod model;
mod nodes;
mod plan;
mod pods;
mod rules;
mod stage;
mod survey;
mod volumes;

use std::sync::Arc;

use kube::ResourceExt;
pub(in crate::machine) use lookout::Lookout;
use nodes::{Claim, Nodes};
use stage::{PODS, VOLUMES};

use super::{Pass, instance::Observation, node, record, stopwatch};
use crate::{
    cache::Outage,
    deletion_step::{DeletionStep, is_forced},
    error::Result,
    step::{Step, proceed},
    workload::{Connection, unreachable},
};

pub(super) async fn run(pass: &mut Pass<'_>, observation: &Observation) -> Result<Step> {
    let a_person_asked =
        is_forced(&pass.machine) || pass.cluster_is_ending() || pass.is_last_of_control_plane();
    let has_nothing_to_drain = record::is_gone(pass)
        || !observation.can_destroy() && !node::can_owe(&node::debt(pass, &observation.report));
    if a_person_asked || has_nothing_to_drain {
        return Ok(Step::Done(()));
    }
    let outcome = match pass.connection() {
        Ok(connection) => drain(pass, &connection, observation).await,
        Err(outage) if pass.cluster_has_ended() || !may_have_joined(pass, observation) => {
            outage.reportable().map(|_| Step::Done(()))
        }
        Err(outage) => wait_out(pass, &outage),
    };
    if !matches!(outcome, Ok(Step::Done(()))) {
        pass.memory.deletion.lookout = pass.lookout.take();
    }
    outcome
}

/// A Node that cannot be seen may be there all the same.
pub(super) fn may_have_node(pass: &Pass<'_>, observation: &Observation) -> bool {
    pass.status.node_ref.is_some()
        || pass.memory.deletion.node_uid.is_some()
        || match pass.connection() {
            Ok(connection) => !Nodes::of(pass, &connection, observation).all.is_empty(),
            Err(_) => may_have_joined(pass, observation),
        }
}

/// An instance can join before its provider has reported its ID, but not before it has put a finalizer on its object.
fn may_have_joined(pass: &Pass<'_>, observation: &Observation) -> bool {
    let has_data = pass.machine.spec.bootstrap.data_secret_name.is_some();
    let kind = pass.context.providers.kind(&pass.machine.spec.infrastructure_ref).ok();
    let object = kind.and_then(|kind| kind.objects.get(&pass.object_name()));
    let is_untouched = object.is_some_and(|object| object.finalizers().is_empty());
    pass.may_have_joined()
        || observation.can_destroy() && has_data && !is_untouched && pass.cluster_is_initialized()
}

async fn drain(pass: &mut Pass<'_>, connection: &Arc<Connection>, observation: &Observation) -> Result<Step> {
    let mut nodes = Nodes::of(pass, connection, observation);
    // Going over an empty Node would restart the watch on the occupied one, whose first list wakes us.
    let watched = pass.lookout.as_ref().map(|lookout| lookout.node_uid());
    nodes.all.sort_by_key(|(node, _)| Some(node.uid()) != watched);

    if PODS.is_due(pass, true) {
        let outcome = empty(pass, connection, &nodes, observation).await;
        if nodes.all.is_empty() && matches!(outcome, Ok(Step::Done(()))) {
            return outcome;
        }
        proceed!(PODS.conclude(pass, outcome)?);
    }
    nodes.all.retain(|(_, claim)| matches!(claim, Claim::Own));
    if VOLUMES.is_due(pass, true) && !nodes.all.is_empty() {
        stopwatch::begin(pass, DeletionStep::Volumes);
        let outcome = detach(pass, connection, &nodes).await;
        proceed!(VOLUMES.conclude(pass, outcome)?);
    }
    Ok(Step::Done(()))
}

async fn empty(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    nodes: &Nodes,
    observation: &Observation,
) -> Result<Step> {
    for (node, claim) in &nodes.all {
        stopwatch::begin(pass, DeletionStep::Drain);
        proceed!(match claim {
            Claim::Own => pods::evacuate(pass, connection, node.clone()).await?,
            Claim::Possible(why) => pods::await_vacancy(pass, connection, node, why).await?,
        });
    }
    if observation.can_destroy() {
        nodes.check_complete(pass, connection, observation).await?;
    }
    Ok(Step::Done(()))
}

async fn detach(pass: &mut Pass<'_>, connection: &Arc<Connection>, nodes: &Nodes) -> Result<Step> {
    for (node, _) in &nodes.all {
        proceed!(volumes::await_detach(pass, connection, node).await?);
    }
    Ok(Step::Done(()))
}

/// Each stage that has yet to finish waits for the cluster, or for its own timeout.
fn wait_out(pass: &mut Pass<'_>, outage: &Outage) -> Result<Step> {
    pass.lookout = None;
    for (stage, step) in [(PODS, DeletionStep::Drain), (VOLUMES, DeletionStep::Volumes)] {
        if stage.is_due(pass, false) {
            stopwatch::begin(pass, step);
            let outcome = unreachable(stage.reason, &pass.machine.cluster_name(), outage);
            proceed!(stage.conclude(pass, outcome)?);
        }
    }
    Ok(Step::Done(()))
}
