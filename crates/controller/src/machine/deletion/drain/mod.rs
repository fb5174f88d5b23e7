//! Emptying the Node: cordon it, evict its Pods, and let its volumes detach.

mod eviction;
mod lookout;
#[cfg(test)]
mod model;
mod plan;
mod pods;
mod rules;
mod stage;
mod volumes;

use std::sync::Arc;

pub(in crate::machine) use lookout::Lookout;
use stage::{PODS, VOLUMES};

use super::{
    Pass,
    instance::{Sighting, is_forced},
    node, record,
};
use crate::{
    cache::Outage,
    claim::Match,
    debt::{self, Debt},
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
        || node::is_last_of_control_plane(pass);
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
    let site = match pass.connection() {
        Ok(connection) => match debt::locate(pass.context, &connection, debt) {
            Match::Ours(node) => Site::Node(connection, node),
            Match::Ambiguous(why) => Site::Twins(debt::cached_nodes(&connection, debt), connection, why),
            Match::None | Match::NotOurs(_) => return Ok(Step::Done(())),
        },
        Err(_) if pass.cluster_is_going() || !pass.may_have_joined() => return Ok(Step::Done(())),
        Err(outage) => {
            pass.lookout = None;
            Site::Unreachable(outage)
        }
    };
    // A Node that has been uncordoned may have filled up again.
    let is_open = matches!(&site, Site::Node(_, node) if !node.spec.unschedulable);
    let (drains, cluster) = (PODS.is_due(pass, is_open), debt.cluster());
    if drains {
        VOLUMES.reopen(pass);
        let outcome = match &site {
            Site::Node(connection, node) => pods::evacuate(pass, connection, node.clone()).await,
            Site::Twins(nodes, connection, why) => pods::await_vacancy(pass, connection, nodes, why).await,
            Site::Unreachable(outage) => unreachable(PODS.reason, &cluster, outage),
        };
        proceed!(PODS.conclude(pass, outcome)?);
    }
    if VOLUMES.is_due(pass, is_open || drains) {
        let outcome = match &site {
            Site::Node(connection, node) => volumes::await_detach(pass, connection, node).await,
            Site::Twins(..) => return Ok(Step::Done(())),
            Site::Unreachable(outage) => unreachable(VOLUMES.reason, &cluster, outage),
        };
        proceed!(VOLUMES.conclude(pass, outcome)?);
    }
    Ok(Step::Done(()))
}

enum Site {
    Node(Arc<Connection>, Arc<Node>),
    /// Several Nodes have the instance's ID, as the text explains.
    Twins(Vec<Arc<Node>>, Arc<Connection>, String),
    Unreachable(Outage),
}
