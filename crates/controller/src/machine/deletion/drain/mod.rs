//! Emptying the Node: cordon it, evict its Pods, and let its volumes detach.

mod eviction;
mod lookout;
#[cfg(test)]
mod model;
mod plan;
mod pods;
mod rules;
mod stage;
mod survey;
mod volumes;

use std::sync::Arc;

pub(in crate::machine) use lookout::Lookout;
use stage::{PODS, VOLUMES};

use super::{Pass, instance::Sighting, node, record, stopwatch};
use crate::{
    cache::Outage,
    claim::Match,
    debt::{self, Debt},
    deletion_step::{DeletionStep, is_forced},
    error::Result,
    step::{Step, proceed},
    workload::{Connection, Node, unreachable},
};

pub(super) async fn run(pass: &mut Pass<'_>, sighting: &Sighting) -> Result<Step> {
    let debt = node::debt(pass, &sighting.report);
    let is_moot = is_forced(&pass.machine)
        || !sighting.may_run()
        || record::is_gone(pass)
        || !node::can_owe(&debt)
        || pass.cluster_is_deleting()
        || pass.is_last_of_control_plane();
    if is_moot {
        return Ok(Step::Done(()));
    }
    let outcome = stages(pass, &debt).await;
    if !matches!(outcome, Ok(Step::Done(()))) {
        pass.memory.deletion.lookout = pass.lookout.take();
    }
    outcome
}

async fn stages(pass: &mut Pass<'_>, debt: &Debt) -> Result<Step> {
    let whereabouts = match pass.connection() {
        Ok(connection) => match debt::locate(pass.context, &connection, debt) {
            Match::Ours(node) => Whereabouts::Node(connection, node),
            Match::Ambiguous(why) => {
                Whereabouts::Contested(debt::cached_nodes(&connection, debt), connection, why)
            }
            Match::None | Match::NotOurs(_) => return Ok(Step::Done(())),
        },
        Err(outage) if pass.cluster_is_going() || !pass.may_have_joined() => {
            return outage.reportable().map(|_| Step::Done(()));
        }
        Err(outage) => {
            pass.lookout = None;
            Whereabouts::Unreachable(outage)
        }
    };
    let (is_visible, cluster) = (!matches!(whereabouts, Whereabouts::Unreachable(_)), debt.cluster());
    if PODS.is_due(pass, is_visible) {
        stopwatch::begin(pass, DeletionStep::Drain);
        let outcome = match &whereabouts {
            Whereabouts::Node(connection, node) => pods::evacuate(pass, connection, node.clone()).await,
            Whereabouts::Contested(nodes, connection, why) => {
                pods::await_vacancy(pass, connection, nodes, why).await
            }
            Whereabouts::Unreachable(outage) => unreachable(PODS.reason, &cluster, outage),
        };
        proceed!(PODS.conclude(pass, outcome)?);
    }
    if VOLUMES.is_due(pass, is_visible) {
        stopwatch::begin(pass, DeletionStep::Volumes);
        let outcome = match &whereabouts {
            Whereabouts::Node(connection, node) => volumes::await_detach(pass, connection, node).await,
            Whereabouts::Contested(..) => return Ok(Step::Done(())),
            Whereabouts::Unreachable(outage) => unreachable(VOLUMES.reason, &cluster, outage),
        };
        proceed!(VOLUMES.conclude(pass, outcome)?);
    }
    Ok(Step::Done(()))
}

enum Whereabouts {
    Node(Arc<Connection>, Arc<Node>),
    /// Nodes that may be the instance's and may be another's, as the text explains.
    Contested(Vec<Arc<Node>>, Arc<Connection>, String),
    Unreachable(Outage),
}
