//! Deleting the Node of an instance that is gone.
//!
//! The Machine does this itself if it can. If it cannot, a NodeTombstone takes over.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
pub(crate) use machinist_api::tombstone::NodeTombstoneSpec as PendingDeletion;
use machinist_api::{Machine, Name, Time, condition::reasons};
use machinist_runtime::{
    api::{Decoded, Precondition},
    clock::elapsed,
    error::{Error, Result},
    meta::MetaExt,
};

pub(crate) use super::decision::Freshness;
use super::{
    NodeDeleter,
    decision::{self, Decision, Evidence},
};
use crate::{
    context::Context,
    index::{Key, cluster_of, node_keys_of},
    node::ownership::NodeMatch,
    reconcile::step::{Step, Wait, proceed},
    safeguard,
    workload::{ClusterAccessor, Connection, LEASE_READ_INTERVAL, Node, wait_for_connection},
};

/// How a pending deletion ended.
pub(crate) enum NodeResult {
    /// This call deleted the Node.
    Deleted(String),
    /// An earlier call did.
    AlreadyDeleted(String),
    NotFound,
    /// There is or may be a Node, and this is why it stays.
    Kept(String),
    /// A NodeTombstone has taken over, and this is why.
    HandedOver(String),
}

/// What one attempt at a pending deletion came to.
pub(crate) enum Attempt {
    Done(NodeResult),
    Waiting(Wait),
    /// Another Machine claims the Node and is being deleted too. It may be waiting for this Machine.
    Contested(Wait),
    /// Nothing has confirmed that the instance is gone, and the Node still heartbeats.
    Heartbeating(Wait),
    /// The Node may be deleted, but the call failed.
    DeleteFailed(Error),
}

impl Attempt {
    /// For a caller that treats every wait alike.
    pub(crate) fn into_step(self) -> Result<Step<NodeResult>> {
        match self {
            Self::Done(result) => Ok(Step::Done(result)),
            Self::Waiting(wait) | Self::Contested(wait) | Self::Heartbeating(wait) => Ok(Step::Waiting(wait)),
            Self::DeleteFailed(error) => Err(error),
        }
    }
}

/// What has been done about one debt, so that it is not done again while the cache catches up.
#[derive(Clone, Default)]
pub(crate) struct DeletionProgress {
    /// The name and UID of each Node.
    deleted: Vec<(String, Option<String>)>,
    has_listed: bool,
    /// When the instance was seen gone, more exactly than the debt has it.
    gone_at: Option<Timestamp>,
}

impl DeletionProgress {
    pub(crate) fn has_deleted_a_node(&self) -> bool {
        !self.deleted.is_empty()
    }

    /// A debt from an earlier second is an earlier pass's, or an earlier process's.
    fn start_clock(&mut self, pending: &PendingDeletion) {
        let now = Timestamp::now();
        let is_fresh = Time::from(now).since(pending.since).as_secs() <= 1;
        let seen = if is_fresh { now } else { pending.since.into() };
        self.gone_at = pending.confirmed.then(|| self.gone_at.unwrap_or(seen));
    }

    /// The cached Nodes that may be owed a deletion and have not had it.
    pub(super) fn outstanding(&self, connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
        let mut nodes = cached_nodes(connection, pending);
        nodes.retain(|node| self.deleted.iter().all(|(_, uid)| *uid != node.metadata.uid));
        nodes
    }
}

impl NodeDeleter {
    /// Deletes the Node, if the evidence allows it.
    pub(crate) async fn delete(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        freshness: Freshness,
        progress: &mut DeletionProgress,
    ) -> Result<Attempt> {
        progress.start_clock(pending);
        let mut nodes = progress.outstanding(connection, pending);
        if nodes.is_empty() {
            if progress.has_listed {
                let deleted =
                    progress.deleted.last().map(|(name, _)| NodeResult::AlreadyDeleted(name.clone()));
                return Ok(Attempt::Done(deleted.unwrap_or(NodeResult::NotFound)));
            }
            // A Node that registered a moment ago may not be cached yet, so only a live list can show that there is none.
            let is_candidate =
                |node: &Decoded<Node>| node.valid().is_none_or(|node| decision::may_be_owed(pending, node));
            nodes = connection.nodes.api.list_valid("", is_candidate).await?;
        }
        let evidence = self.gather(connection, pending, freshness, nodes).await?;
        let decision = decision::rule(pending, freshness, &evidence);
        tracing::debug!(machine = pending.machine_name, ?freshness, %decision, "decided about the Node");
        let wait = |reason, message, deadline: Option<Duration>| Wait {
            reason,
            message,
            deadline: deadline.map(|deadline| deadline.min(LEASE_READ_INTERVAL)),
        };
        Ok(match decision {
            Decision::Nothing => {
                progress.has_listed = true;
                remove_lease(connection, pending, None).await;
                Attempt::Done(NodeResult::NotFound)
            }
            Decision::Delete(node) => match delete_node_and_lease(connection, pending, &node).await {
                Ok(()) => Attempt::Done(self.record_deletion(&node, progress)),
                Err(error) => Attempt::DeleteFailed(error),
            },
            Decision::Spare(why) => Attempt::Done(NodeResult::Kept(why)),
            Decision::Contested(why) => Attempt::Contested(wait(reasons::DELETING_NODE, why, None)),
            Decision::Wait(why, deadline) => Attempt::Waiting(wait(reasons::DELETING_NODE, why, deadline)),
            Decision::Heartbeats(why, left) => {
                Attempt::Heartbeating(wait(reasons::WAITING_FOR_INFRASTRUCTURE_DELETION, why, Some(left)))
            }
        })
    }

    /// Like [`delete`](Self::delete), when there is no Machine that has checked the safeguards and the connection.
    pub(crate) async fn delete_without_machine(
        &self,
        accessor: &ClusterAccessor,
        pending: &PendingDeletion,
        progress: &mut DeletionProgress,
    ) -> Result<Step<NodeResult>> {
        proceed!(safeguard::check_cluster(&self.context, &pending.cluster())?);
        match accessor.connection_to(pending.cluster_uid.as_deref()) {
            Ok(connection) => {
                self.delete(&connection, pending, Freshness::MachineGone, progress).await?.into_step()
            }
            Err(outage) => {
                wait_for_connection(reasons::DELETING_NODE, &pending.cluster(), &outage).map(Step::Waiting)
            }
        }
    }

    fn record_deletion(&self, node: &Node, progress: &mut DeletionProgress) -> NodeResult {
        // A Node that registered late says nothing about how fast we were.
        if let Some(gone_at) = progress.gone_at.filter(|_| !progress.has_listed) {
            self.context.metrics.node_lag_seconds.observe(elapsed(gone_at, Timestamp::now()).as_secs_f64());
        }
        progress.has_listed = true;
        progress.deleted.push((node.name_any(), node.uid()));
        NodeResult::Deleted(node.name_any())
    }

    /// In the ordinary case this reads nothing, so that the Node's deletion is the very next call.
    async fn gather(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        freshness: Freshness,
        nodes: Vec<Arc<Node>>,
    ) -> Result<Evidence> {
        let context = &*self.context;
        if context.machines.outage().is_some() {
            return Err(Error::Stale);
        }
        let (mut machines, mut heartbeat) = (claimants(context, pending, &nodes), None);
        if let Some(node) = nodes.first().filter(|node| !decision::is_plain(pending, freshness, node)) {
            self.claims.wait(&pending.cluster(), &pending.machine_name);
            heartbeat = connection.heartbeat(&node.name_any()).await?;
            // One that cannot be decoded may claim the Node.
            let is_member = |it: &Decoded<Machine>| cluster_of(it) == Some(pending.cluster());
            if decision::is_known(pending, node) {
                context.machines.require_decoded(is_member)?;
                machines.extend(context.machines.find(&Key::Cluster(pending.cluster())));
            } else {
                // Only the absence of a claim speaks for this Node, and that is not taken from a cache.
                machines
                    .extend(context.machines.api.list_valid(&pending.cluster_namespace, is_member).await?);
            }
        }
        let connected_for = connection.identity().since.elapsed();
        Ok(Evidence { nodes, machines, heartbeat, connected_for, now: Timestamp::now() })
    }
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
    let mut nodes: Vec<_> = node_keys_of(pending).flat_map(|key| connection.nodes.find(&key)).collect();
    nodes.retain(|node| decision::may_be_owed(pending, node));
    nodes.sort_by_key(|node| node.name_any());
    nodes.dedup_by_key(|node| node.name_any());
    nodes
}

fn claimants(context: &Context, pending: &PendingDeletion, nodes: &[Arc<Node>]) -> Vec<Arc<Machine>> {
    let key = |node: &Arc<Node>| {
        node.spec.provider_id.clone().map_or(Key::Cluster(pending.cluster()), Key::ProviderId)
    };
    nodes.iter().flat_map(|node| context.machines.find(&key(node))).collect()
}

async fn delete_node_and_lease(
    connection: &Connection,
    pending: &PendingDeletion,
    node: &Node,
) -> Result<()> {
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
