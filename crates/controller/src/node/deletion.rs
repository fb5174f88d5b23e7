//! Deleting the Node of an instance that is gone.
//!
//! The Machine controller normally does this before it removes the Machine's finalizer. If the Node cannot be
//! deleted in time, a NodeTombstone takes over.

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
    text::join_first_few,
};

pub(crate) use super::decision::InstanceEnd;
use super::{
    NodeDeleter,
    candidates::{cached_nodes, claimants},
    decision::{self, Decision, Evidence},
    drain_changes,
    lease::delete_lease,
};
use crate::{
    context::Context,
    index::{Key, cluster_of},
    reconcile::step::{Step, Wait, proceed},
    safeguard,
    workload::{ClusterAccessor, Connection, LEASE_READ_INTERVAL, ListRequest, Node, wait_for_connection},
};

/// How a pending deletion ended.
pub(crate) enum NodeResult {
    /// This call deleted the Node.
    Deleted(String),
    /// An earlier call deleted the Node.
    AlreadyDeleted(String),
    NotFound,
    /// A Node exists or may exist, and it is not deleted. Holds the reason.
    Kept(String),
    /// A NodeTombstone has taken over. Holds the reason.
    HandedOver(String),
}

/// The result of one attempt to delete the Node.
pub(crate) enum Attempt {
    Done(NodeResult),
    Waiting(Wait),
    /// Another Machine claims the Node and is being deleted too. It may be waiting for this Machine.
    Contested(Wait),
    /// The instance is not confirmed gone, and the Node still heartbeats.
    Heartbeating(Wait),
    /// The decision was to delete the Node, but the API call failed.
    DeleteFailed(Error),
}

impl Attempt {
    /// Converts the result for a caller that handles all waits in the same way.
    pub(crate) fn into_step(self) -> Result<Step<NodeResult>> {
        match self {
            Self::Done(result) => Ok(Step::Done(result)),
            Self::Waiting(wait) | Self::Contested(wait) | Self::Heartbeating(wait) => Ok(Step::Waiting(wait)),
            Self::DeleteFailed(error) => Err(error),
        }
    }

    /// Of the attempts on several Nodes, the one with the highest rank counts.
    fn rank(&self) -> u8 {
        match self {
            Self::Done(NodeResult::Kept(_)) => 1,
            Self::Done(_) => 0,
            Self::Contested(_) => 2,
            Self::Waiting(_) | Self::Heartbeating(_) => 3,
            Self::DeleteFailed(_) => 4,
        }
    }
}

/// What has been done for one pending deletion, so that it is not repeated while the cache catches up.
#[derive(Default)]
pub(crate) struct DeletionProgress {
    /// The name and UID of each Node that was deleted.
    deleted: Vec<(String, Option<String>)>,
    /// Whether an attempt has deleted a Node or has found that there is none. The API server is not listed
    /// again after that.
    has_searched: bool,
    node_list: ListRequest,
    /// The Node names whose volumes have been freed.
    freed: Vec<String>,
    /// When the instance was seen gone, for the `node_lag_seconds` metric. `PendingDeletion::since` has only
    /// whole seconds.
    gone_at: Option<Timestamp>,
}

impl DeletionProgress {
    /// For an instance whose first Node has been dealt with.
    pub(crate) fn for_late_node() -> Self {
        Self { has_searched: true, ..Self::default() }
    }

    pub(crate) fn has_deleted_a_node(&self) -> bool {
        !self.deleted.is_empty()
    }

    /// Whether a late Node of the instance is now the caller's concern. It is not if a NodeTombstone has taken
    /// over, or if every Node was kept.
    pub(crate) fn leaves_instance_unwatched(&self, result: &NodeResult) -> bool {
        match result {
            NodeResult::HandedOver(_) => false,
            NodeResult::Kept(_) => self.has_deleted_a_node(),
            NodeResult::Deleted(_) | NodeResult::AlreadyDeleted(_) | NodeResult::NotFound => true,
        }
    }

    /// The names of the deleted Nodes, for a message.
    pub(crate) fn deleted_names(&self) -> Option<String> {
        self.has_deleted_a_node()
            .then(|| join_first_few(self.deleted.iter().map(|(name, _)| name.clone()), " and "))
    }

    /// Sets `gone_at`. If `since` is more than a second old, an earlier reconcile or process saw the instance
    /// gone, and `since` is the best time available.
    fn record_gone_at(&mut self, pending: &PendingDeletion) {
        let now = Timestamp::now();
        let is_fresh = Time::from(now).since(pending.since).as_secs() <= 1;
        let seen = if is_fresh { now } else { pending.since.into() };
        self.gone_at = pending.confirmed.then(|| self.gone_at.unwrap_or(seen));
    }

    /// The candidate Nodes that still exist. A Node that registered a moment ago may not be cached yet, so only the API
    /// server can show that there is none.
    async fn find_nodes(
        &mut self,
        connection: &Connection,
        pending: &PendingDeletion,
    ) -> Result<Vec<Arc<Node>>> {
        let cached = self.remaining_nodes(connection, pending);
        if !cached.is_empty() || self.has_searched {
            return Ok(cached);
        }
        let machine = pending.cluster().sibling(&pending.machine_name);
        let mut nodes =
            connection.require_valid_nodes(connection.uncached_nodes(&mut self.node_list, machine).await?)?;
        nodes.retain(|node| decision::is_candidate(pending, node));
        if nodes.is_empty() {
            nodes = self.remaining_nodes(connection, pending);
        }
        if nodes.is_empty() {
            self.has_searched = true;
            delete_lease(connection, pending, None).await;
        }
        Ok(nodes)
    }

    /// The candidate Nodes in the cache, without the Nodes that were already deleted.
    fn remaining_nodes(&self, connection: &Connection, pending: &PendingDeletion) -> Vec<Arc<Node>> {
        let mut nodes = cached_nodes(connection, pending);
        nodes.retain(|node| self.deleted.iter().all(|(_, uid)| *uid != node.metadata.uid));
        nodes
    }
}

impl NodeDeleter {
    /// Deletes the instance's Nodes, if the evidence allows it, and frees their volumes.
    pub(crate) async fn delete(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        instance_end: InstanceEnd,
        progress: &mut DeletionProgress,
    ) -> Result<Attempt> {
        progress.record_gone_at(pending);
        let (nodes, mut decisions) = (progress.find_nodes(connection, pending).await?, Vec::new());
        let deleted = progress.deleted.iter().map(|(name, _)| name.clone());
        let names: Vec<_> = nodes.iter().map(|node| node.name_any()).chain(deleted).collect();
        for node in nodes {
            let evidence = self.gather_evidence(connection, pending, instance_end, node, &names).await?;
            let decision = decision::decide(pending, instance_end, &evidence);
            tracing::debug!(machine = pending.machine_name, node = evidence.node.name_any(), ?instance_end, %decision, "decided about the Node");
            decisions.push((evidence.node, decision));
        }
        // One heartbeat shows that the instance may still run, so all its Nodes stay.
        if decisions.iter().any(|(_, decision)| matches!(decision, Decision::Heartbeating(..))) {
            decisions.retain(|(_, decision)| matches!(decision, Decision::Heartbeating(..)));
        }
        let mut attempts = Vec::new();
        for (node, decision) in decisions {
            attempts.push(self.carry_out(connection, pending, node, decision, progress).await?);
        }
        let attempt = match (attempts.into_iter().max_by_key(Attempt::rank), progress.deleted_names()) {
            (Some(Attempt::Done(NodeResult::Deleted(_))), Some(names)) => {
                Attempt::Done(NodeResult::Deleted(names))
            }
            (Some(attempt), _) => attempt,
            (None, names) => Attempt::Done(names.map_or(NodeResult::NotFound, NodeResult::AlreadyDeleted)),
        };
        Ok(self
            .free_all_volumes(connection, pending, progress)
            .await
            .map_or_else(Attempt::DeleteFailed, |()| attempt))
    }

    async fn carry_out(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        mut node: Arc<Node>,
        decision: Decision,
        progress: &mut DeletionProgress,
    ) -> Result<Attempt> {
        let wait = |reason, message: String, deadline: Option<Duration>| Wait {
            deadline: deadline.map(|deadline| deadline.min(LEASE_READ_INTERVAL)),
            ..Wait::new(reason, message)
        };
        Ok(match decision {
            Decision::Delete => match delete_node_and_lease(connection, pending, &node).await {
                Ok(()) => Attempt::Done(self.record_deletion(&node, progress)),
                Err(error) => Attempt::DeleteFailed(error),
            },
            Decision::Keep(why) => {
                if node.bound_machine_uid() == Some(&pending.machine_uid) {
                    connection.nodes.update(&mut node, drain_changes::undo).await?;
                }
                Attempt::Done(NodeResult::Kept(why))
            }
            Decision::Contested(why) => Attempt::Contested(wait(reasons::DELETING_NODE, why, None)),
            Decision::Wait(why, deadline) => Attempt::Waiting(wait(reasons::DELETING_NODE, why, deadline)),
            Decision::Heartbeating(why, left) => {
                Attempt::Heartbeating(wait(reasons::WAITING_FOR_INFRASTRUCTURE_DELETION, why, Some(left)))
            }
        })
    }

    /// Frees the volumes of each deleted Node. The bound Node counts even if something else has deleted it.
    async fn free_all_volumes(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        progress: &mut DeletionProgress,
    ) -> Result<()> {
        let (mut names, uids): (Vec<_>, Vec<_>) = progress.deleted.iter().cloned().unzip();
        names.extend(
            pending.node_name.clone().filter(|name| connection.nodes.get(&Name::new("", name)).is_none()),
        );
        for name in names.into_iter().filter(|_| pending.confirmed) {
            if !progress.freed.contains(&name) {
                self.free_volumes(connection, pending, &name, &uids).await?;
                progress.freed.push(name);
            }
        }
        Ok(())
    }

    /// Like [`delete`](Self::delete), but first checks the safeguards and the connection. For callers that
    /// run after the Machine is gone.
    pub(crate) async fn delete_without_machine(
        &self,
        accessor: &ClusterAccessor,
        pending: &PendingDeletion,
        progress: &mut DeletionProgress,
    ) -> Result<Step<NodeResult>> {
        proceed!(safeguard::check_cluster(&self.context, &pending.cluster())?);
        match accessor.connection_to(pending.cluster_uid.as_deref()) {
            Ok(connection) => {
                self.delete(&connection, pending, InstanceEnd::MachineGone, progress).await?.into_step()
            }
            Err(outage) => {
                wait_for_connection(reasons::DELETING_NODE, &pending.cluster(), &outage).map(Step::Waiting)
            }
        }
    }

    fn record_deletion(&self, node: &Node, progress: &mut DeletionProgress) -> NodeResult {
        // A Node that registered late would distort the metric, so only the first Node counts.
        if let Some(gone_at) = progress.gone_at.filter(|_| !progress.has_searched) {
            self.context.metrics.node_lag_seconds.observe(elapsed(gone_at, Timestamp::now()).as_secs_f64());
        }
        progress.has_searched = true;
        progress.deleted.push((node.name_any(), node.uid()));
        NodeResult::Deleted(node.name_any())
    }

    /// Collects what the decision needs. On the fast path this reads only caches, so that the next API call
    /// is the Node's deletion.
    async fn gather_evidence(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        instance_end: InstanceEnd,
        node: Arc<Node>,
        candidate_names: &[String],
    ) -> Result<Evidence> {
        let context = &*self.context;
        if context.machines.outage().is_some() {
            return Err(Error::Stale);
        }
        let (mut machines, mut heartbeat) = (claimants(context, pending, &node), None);
        let may_be_another_host = decision::may_be_another_host(pending, &node, candidate_names);
        if may_be_another_host || !decision::is_fast_path(pending, instance_end, &node) {
            self.claims.add(&pending.cluster(), &pending.machine_name);
            heartbeat = connection.heartbeat(&node.name_any()).await?;
            // A Machine that cannot be decoded may claim the Node, so both branches fail if there is one.
            let is_in_cluster = |it: &Decoded<Machine>| cluster_of(it) == Some(pending.cluster());
            if decision::is_known_node(pending, &node) {
                context.machines.require_decoded(is_in_cluster)?;
                machines.extend(context.machines.find(&Key::Cluster(pending.cluster())));
            } else {
                // An unknown Node is deleted only because no other Machine claims it. A stale cache could
                // hide such a Machine, so ask the API server.
                machines.extend(
                    context.machines.api.list_valid(&pending.cluster_namespace, is_in_cluster).await?,
                );
            }
        }
        let connected_for = connection.connected_since().elapsed();
        Ok(Evidence { node, may_be_another_host, machines, heartbeat, connected_for, now: Timestamp::now() })
    }
}

/// Whether the Cluster has been deleted, and a new Cluster with its name can be reached. Call this if the
/// instance's own cluster cannot be reached.
pub(crate) fn is_cluster_replaced(
    context: &Context,
    accessor: &ClusterAccessor,
    pending: &PendingDeletion,
) -> bool {
    let created = context.clusters.get(&pending.cluster()).and_then(|it| it.creation_timestamp());
    created.is_some_and(|it| Time::from(it) > pending.since) && accessor.connection().is_ok()
}

async fn delete_node_and_lease(
    connection: &Connection,
    pending: &PendingDeletion,
    node: &Node,
) -> Result<()> {
    // The Lease is found by the Node's name. If that name is stored nowhere, a crash after the Node's
    // deletion would leave the Lease behind, so the Lease is deleted first.
    let is_name_stored = [&pending.node_name, &pending.registers_as].contains(&&node.metadata.name);
    if !is_name_stored {
        delete_lease(connection, pending, Some(node)).await;
    }
    if !node.is_deleting() {
        // A provider ID cannot be changed once it is set, so only a Node without one can get a new owner.
        let precondition =
            if node.spec.provider_id.is_some() { Precondition::Uid } else { Precondition::ResourceVersion };
        connection.nodes.delete(node, precondition).await?;
    }
    if is_name_stored {
        delete_lease(connection, pending, Some(node)).await;
    }
    Ok(())
}
