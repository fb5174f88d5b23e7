//! Deleting the Node, once nothing can be running on it.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use machinist_api::{ProviderId, condition::reasons};

use super::{Fate, NodeFate, Pass};
use crate::{
    cache::{Decoded, Key, Outage, Pin},
    error::Result,
    machine::node::{Match, identify, other_claimants},
    meta::MetaExt,
    step::Step,
    workload::{Connection, Node},
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

pub(super) async fn delete(pass: &mut Pass<'_>, fate: &Fate) -> Result<Step<NodeFate>> {
    let Some(id) = pass.machine.spec.provider_id.clone().filter(|_| !matches!(fate, Fate::NotOurs(_))) else {
        return Ok(Step::Done(NodeFate::None));
    };
    if is_last_of_control_plane(pass) {
        return Ok(left("its API server went with the last control-plane Machine"));
    }
    let connection = match pass.link.connection() {
        Ok(connection) => connection,
        Err(outage) => return Ok(without_connection(pass, &outage)),
    };
    let node =
        match identify(&pass.machine, nodes_with(&id, pass, &connection).await?, &other_claimants(pass, &id))
        {
            Match::Ours(node) => node,
            Match::None => {
                return Ok(Step::Done(
                    pass.memory.deletion.deleted_node.clone().map_or(NodeFate::None, NodeFate::Deleted),
                ));
            }
            Match::NotOurs(why) => return Ok(left(why)),
            Match::Ambiguous(why) => return Ok(Step::wait(reasons::DELETING_NODE, why)),
        };

    // What no actuator vouches for, the Node itself must show: that it is ours, and that its instance has stopped.
    if let Fate::Unknown { id_was_reported } = fate {
        if !id_was_reported && !node.is_marked_for(&pass.machine) {
            return Ok(left(format!("Node {} was never bound to this Machine", node.name_any())));
        }
        if let Some(valid_for) = connection.heartbeat_valid_for(&node).await? {
            let message = format!(
                "no instance can be found through {}, yet Node {} still heartbeats; stop instance {id} by hand",
                pass.machine.spec.infrastructure_ref,
                node.name_any()
            );
            return Ok(Step::wait_at_most(valid_for, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION, message));
        }
    }

    if !node.is_deleting() {
        connection.nodes.delete(&node, Pin::Identity).await?;
    }
    pass.memory.deletion.deleted_node = Some(node.name_any());
    Ok(Step::Done(NodeFate::Deleted(node.name_any())))
}

/// A Node that registered a moment ago may not be cached yet, so "none" takes a real list.
async fn nodes_with(id: &ProviderId, pass: &Pass<'_>, connection: &Connection) -> Result<Vec<Arc<Node>>> {
    let cached = connection.nodes.find(&Key::ProviderId(id.clone()));
    if !cached.is_empty() || pass.memory.deletion.deleted_node.is_some() {
        return Ok(cached);
    }
    let has_id =
        |node: &Decoded<Node>| node.valid().is_some_and(|node| node.spec.provider_id.as_ref() == Some(id));
    Ok(connection.nodes.fetch_all("", has_id).await?.iter().filter_map(Decoded::valid).cloned().collect())
}

/// As upstream: no API server is left to delete that Node from.
fn is_last_of_control_plane(pass: &Pass<'_>) -> bool {
    pass.machine.is_control_plane() && {
        let machines = pass.context.machines.find(&Key::Cluster(pass.machine.cluster_name()));
        machines.iter().all(|other| !other.is_control_plane() || other.is_deleting())
    }
}

/// The Machine is the only record that its Node is owed a deletion, so it waits, unless its Cluster is going too.
fn without_connection(pass: &Pass<'_>, outage: &Outage) -> Step<NodeFate> {
    let cause = format!("cluster {} cannot be reached: {}", pass.machine.spec.cluster_name, outage.cause());
    let staying = pass.cluster.as_deref().filter(|cluster| !cluster.is_deleting());
    if let Some(cluster) = staying {
        let has_answered =
            cluster.status.as_ref().and_then(|status| status.initialization.control_plane_initialized);
        if has_answered != Some(true) && pass.status.node_ref.is_none() && outage.cause.is_some() {
            return left(format!("the Cluster has never been initialized, and {cause}"));
        }
    }
    let timeout = pass.machine.spec.deletion.node_deletion_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if staying.is_some() || timeout == 0 || outage.cause.is_none() {
        return Step::wait(
            reasons::DELETING_NODE,
            format!("{cause}; the Node is deleted as soon as it answers"),
        );
    }
    match Duration::from_secs(timeout.unsigned_abs().into()).checked_sub(outage.since.elapsed()) {
        Some(remaining) => Step::wait_at_most(remaining, reasons::DELETING_NODE, cause),
        None => left(cause),
    }
}

fn left(why: impl Into<String>) -> Step<NodeFate> {
    Step::Done(NodeFate::Left(why.into()))
}
