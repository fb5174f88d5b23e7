//! A Node that is owed a deletion, because its instance is gone.
//!
//! The Machine [settles](settle) that itself if it can. If not, a [tombstone] carries the debt on. For a while
//! afterwards a [vigil] looks out for a Node that registers late.

mod decision;
#[cfg(test)]
mod model;
pub(crate) mod tombstone;
pub(crate) mod vigil;

use std::sync::Arc;

pub(crate) use decision::Freshness;
use decision::{Decision, Evidence};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
pub(crate) use machinist_api::tombstone::NodeTombstoneSpec as PendingDeletion;
use machinist_api::{Machine, Name, Time, condition::reasons};

use crate::{
    Context,
    cache::{Decoded, Key, Precondition},
    claim::NodeMatch,
    clock::elapsed,
    error::{Error, Result},
    meta::MetaExt,
    router::cluster_of,
    step::{Step, Wait},
    workload::{Connection, LEASE_READ_INTERVAL, Node},
};

/// How a debt ended.
pub(crate) enum NodeResult {
    Deleted(String),
    None,
    /// There is or may be one, and this is why it stays.
    Left(String),
    /// A tombstone has taken over, as this explains.
    Deferred(String),
}

/// What has been done about one debt, so that it is not done again while the cache catches up.
#[derive(Clone, Default)]
pub(crate) struct DeletionProgress {
    /// The name and UID of each Node.
    deleted: Vec<(String, Option<String>)>,
    has_listed: bool,
    /// When the instance was seen gone, more exactly than the debt has it.
    gone_at: Option<Timestamp>,
    /// The last ruling was to delete, whether or not that then worked.
    pub is_cleared: bool,
    /// The last ruling was to wait for a rival to go, which may be waiting for us.
    pub is_contested: bool,
}

impl DeletionProgress {
    pub(crate) fn deletions(&self) -> usize {
        self.deleted.len()
    }

    /// A debt from an earlier second is an earlier pass's, or an earlier process's.
    fn start_clock(&mut self, pending: &PendingDeletion) {
        let now = Timestamp::now();
        let is_fresh = Time::from(now).since(pending.since).as_secs() <= 1;
        let seen = if is_fresh { now } else { pending.since.into() };
        self.gone_at = pending.confirmed.then(|| self.gone_at.unwrap_or(seen));
    }

    /// The cached Nodes that may be owed a deletion and have not had it.
    fn outstanding(&self, connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
        let mut nodes = cached_nodes(connection, pending);
        nodes.retain(|node| self.deleted.iter().all(|(_, uid)| *uid != node.metadata.uid));
        nodes
    }
}

/// Deletes the Node, if the evidence allows it. A wait for the Node to fall silent has the instance's reason.
pub(crate) async fn settle(
    context: &Context,
    connection: &Connection,
    pending: &PendingDeletion,
    freshness: Freshness,
    progress: &mut DeletionProgress,
) -> Result<Step<NodeResult>> {
    progress.start_clock(pending);
    let mut nodes = progress.outstanding(connection, pending);
    if nodes.is_empty() {
        if progress.has_listed {
            return Ok(Step::Done(
                progress
                    .deleted
                    .last()
                    .map_or(NodeResult::None, |(name, _)| NodeResult::Deleted(name.clone())),
            ));
        }
        // A Node that registered a moment ago may not be cached yet, so "none" takes a real list.
        let is_candidate =
            |node: &Decoded<Node>| node.valid().is_none_or(|node| decision::may_be_owed(pending, node));
        nodes = connection.nodes.fetch_valid("", is_candidate).await?;
    }
    let evidence = gather(context, connection, pending, freshness, nodes).await?;
    let decision = decision::rule(pending, freshness, &evidence);
    progress.is_cleared = matches!(decision, Decision::Delete(_));
    progress.is_contested = matches!(decision, Decision::Contested(_));
    let (reason, message, deadline) = match decision {
        Decision::Nothing => {
            progress.has_listed = true;
            remove_lease(connection, pending, None).await;
            return Ok(Step::Done(NodeResult::None));
        }
        Decision::Delete(node) => {
            delete(connection, pending, &node).await?;
            // A Node that registered late says nothing of how prompt we were.
            if let Some(gone_at) = progress.gone_at.filter(|_| !progress.has_listed) {
                context.metrics.node_lag_seconds.observe(elapsed(gone_at, Timestamp::now()).as_secs_f64());
            }
            progress.has_listed = true;
            progress.deleted.push((node.name_any(), node.uid()));
            return Ok(Step::Done(NodeResult::Deleted(node.name_any())));
        }
        Decision::Spare(why) => return Ok(Step::Done(NodeResult::Left(why))),
        Decision::Contested(why) => (reasons::DELETING_NODE, why, None),
        Decision::Wait(why, deadline) => (reasons::DELETING_NODE, why, deadline),
        Decision::Heartbeats(why, lapse) => (reasons::WAITING_FOR_INFRASTRUCTURE_DELETION, why, Some(lapse)),
    };
    Ok(Step::Waiting(Wait { reason, message, deadline: deadline.map(|it| it.min(LEASE_READ_INTERVAL)) }))
}

/// The Node of an instance that still runs, by the same rules of identity.
pub(crate) fn locate(context: &Context, connection: &Connection, pending: &PendingDeletion) -> NodeMatch {
    let nodes = cached_nodes(connection, pending);
    match decision::whose(pending, &nodes, &claimants(context, pending, &nodes)) {
        // We may not touch it, but its Pods may well be on this instance.
        NodeMatch::NotOurs(why) if nodes.iter().any(|node| decision::is_known(pending, node)) => {
            NodeMatch::Ambiguous(why)
        }
        other => other,
    }
}

pub(crate) fn cached_nodes(connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
    let mut nodes: Vec<_> = keys(pending).flat_map(|key| connection.nodes.find(&key)).collect();
    nodes.retain(|node| decision::may_be_owed(pending, node));
    nodes.sort_by_key(|node| node.name_any());
    nodes.dedup_by_key(|node| node.name_any());
    nodes
}

/// What a Node that concerns the debt can be found by. None at all means that nothing can be owed.
pub(crate) fn keys(pending: &PendingDeletion) -> impl Iterator<Item = Key> {
    let names = pending.registers_as.iter().chain(&pending.node_name).cloned().map(Key::Address);
    names.chain(pending.provider_id.clone().map(Key::ProviderId))
}

/// In the ordinary case this reads nothing, so that the Node's deletion is the very next call.
async fn gather(
    context: &Context,
    connection: &Connection,
    pending: &PendingDeletion,
    freshness: Freshness,
    nodes: Vec<Arc<Node>>,
) -> Result<Evidence> {
    if context.machines.outage().is_some() {
        return Err(Error::Stale);
    }
    let (mut machines, mut heartbeat) = (claimants(context, pending, &nodes), None);
    if let Some(node) = nodes.first().filter(|node| !decision::is_plain(pending, freshness, node)) {
        context.router.await_claims(&pending.cluster(), &pending.machine_name);
        heartbeat = connection.heartbeat(&node.name_any()).await?;
        // One that cannot be decoded may claim the Node.
        let is_member = |it: &Decoded<Machine>| cluster_of(it) == Some(pending.cluster());
        if decision::is_known(pending, node) {
            context.machines.require_decoded(is_member)?;
            machines.extend(context.machines.find(&Key::Cluster(pending.cluster())));
        } else {
            // Only the absence of a claim speaks for this Node, and that is not taken from a cache.
            machines.extend(context.machines.fetch_valid(&pending.cluster_namespace, is_member).await?);
        }
    }
    let connected_for = connection.identity().since.elapsed();
    Ok(Evidence { nodes, machines, heartbeat, connected_for, now: Timestamp::now() })
}

fn claimants(context: &Context, pending: &PendingDeletion, nodes: &[Arc<Node>]) -> Vec<Arc<Machine>> {
    let key = |node: &Arc<Node>| {
        node.spec.provider_id.clone().map_or(Key::Cluster(pending.cluster()), Key::ProviderId)
    };
    nodes.iter().flat_map(|node| context.machines.find(&key(node))).collect()
}

async fn delete(connection: &Connection, pending: &PendingDeletion, node: &Node) -> Result<()> {
    // After a crash, the name of a Node that was never bound would be lost, and with it the way to its Lease.
    let is_name_stored = [&pending.node_name, &pending.registers_as].contains(&&node.metadata.name);
    if !is_name_stored {
        remove_lease(connection, pending, Some(node)).await;
    }
    if !node.is_deleting() {
        // A provider ID can be set once and never changed, so only a Node without one can change hands.
        let precondition =
            if node.spec.provider_id.is_some() { Precondition::Uid } else { Precondition::ResourceVersion };
        connection.nodes.delete(node, precondition).await?;
    }
    if is_name_stored {
        remove_lease(connection, pending, Some(node)).await;
    }
    Ok(())
}

/// A Lease goes with the Node that owns it, but one made before its Node, or after, has no owner.
/// It is only litter, so a failure holds nothing up.
async fn remove_lease(connection: &Connection, pending: &PendingDeletion, deleted: Option<&Node>) {
    let Some(name) =
        deleted.map(ResourceExt::name_any).or(pending.node_name.clone()).or(pending.registers_as.clone())
    else {
        return;
    };
    let holder = connection.nodes.get(&Name::new("", &name));
    if holder.is_some_and(|holder| holder.uid() != deleted.and_then(ResourceExt::uid)) {
        return;
    }
    let removal = async {
        let Some(lease) = connection.lease(&name).await? else { return Ok(()) };
        let is_in_use = decision::is_after_end(pending, lease.written_at());
        if lease.owner_references().is_empty() && !is_in_use {
            connection.leases.delete(&lease, Precondition::ResourceVersion).await?;
        }
        Ok::<_, Error>(())
    };
    if let Err(Error::Failed(cause)) = removal.await {
        tracing::warn!(node = name, cause, "the Node's Lease may be left");
    }
}
