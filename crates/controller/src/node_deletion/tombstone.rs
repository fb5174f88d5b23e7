//! The NodeTombstone reconciler: a debt that has outlived its Machine.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use machinist_api::{
    Name, NodeTombstone, Time,
    condition::{reasons, types},
    tombstone::NodeTombstoneStatus,
};

use super::{DeletionProgress, Freshness, NodeResult, PendingDeletion};
use crate::{
    Context,
    cache::{Cached, Key, Precondition},
    error::Result,
    meta::is_valid_name,
    queue::{Next, Reconciler},
    result::ReconcileResult,
    safeguard,
    step::{Step, proceed},
    workload::{ClusterAccessor, unreachable},
};

/// Long enough for an outage over a weekend. The longer it is, the less an ID says about a Node.
const LIFETIME: Duration = Duration::from_hours(72);

/// Stores the debt, if it is not stored yet, and returns the tombstone's name.
pub(crate) async fn store(context: &Context, pending: &PendingDeletion) -> Result<Name> {
    store_as(context, pending, &pending.machine_uid).await
}

/// The same for a Machine's further Node. `uid` tells the tombstones apart.
pub(crate) async fn store_as(context: &Context, pending: &PendingDeletion, uid: &str) -> Result<Name> {
    let stem: String = pending.machine_name.chars().take(200).collect();
    let name = format!("{}-{uid:.8}", stem.trim_end_matches('.'));
    let mut tombstone = NodeTombstone::new(&name, pending.clone());
    tombstone.spec.expires = Timestamp::now().checked_add(LIFETIME).ok().map(Time::from);
    tombstone.metadata.namespace = Some(context.client.default_namespace().into());
    context.tombstones.ensure(&tombstone).await.map(|()| Name::of(&tombstone))
}

/// One try at a debt that has no Machine to look to the safeguards and the connection.
pub(super) async fn collect(
    context: &Context,
    accessor: &ClusterAccessor,
    pending: &PendingDeletion,
    progress: &mut DeletionProgress,
) -> Result<Step<NodeResult>> {
    proceed!(safeguard::check_cluster(context, &pending.cluster())?);
    match accessor.connection_to(pending.cluster_uid.as_deref()) {
        Ok(connection) => {
            super::settle(context, &connection, pending, Freshness::MachineGone, progress).await
        }
        Err(outage) => unreachable(reasons::DELETING_NODE, &pending.cluster(), &outage),
    }
}

pub(crate) struct Tombstones(pub Arc<Context>);

impl Reconciler for Tombstones {
    type Object = NodeTombstone;
    /// Holding the link keeps the connection open, even after the Cluster or its Secret has gone.
    type Memory = (Option<Arc<ClusterAccessor>>, DeletionProgress);

    fn lane(tombstone: &NodeTombstone) -> Option<Name> {
        Some(tombstone.spec.cluster())
    }

    async fn reconcile(
        &self,
        mut tombstone: Arc<NodeTombstone>,
        (accessor, progress): &mut Self::Memory,
    ) -> Result<Next> {
        let (context, pending) = (&*self.0, &tombstone.spec);
        // Shards may share a namespace for their tombstones.
        if !context.works_in(&pending.cluster_namespace) || !is_valid_name(&pending.cluster()) {
            return Ok(Next::default());
        }
        let mut status = tombstone.status.clone().unwrap_or_default();
        let lifetime = pending.expires.map_or(Duration::MAX, |expires| expires.since(Time::now()));
        if lifetime.is_zero() {
            return self.close(&tombstone, "Expired", &last_words(&status)).await;
        }
        let accessor = accessor.insert(context.workloads.accessor(&pending.cluster()));
        let outcome = match collect(context, accessor, pending, progress).await {
            Ok(Step::Done(NodeResult::Deleted(node))) => {
                return self
                    .close(&tombstone, reasons::NODE_DELETED, &format!("Node {node} was deleted"))
                    .await;
            }
            Ok(Step::Done(NodeResult::None)) => {
                return self.close(&tombstone, reasons::NODE_DELETED, "there was no Node to delete").await;
            }
            Ok(Step::Done(NodeResult::Left(why) | NodeResult::Deferred(why))) => {
                return self.close(&tombstone, "NodeSpared", &why).await;
            }
            Ok(Step::Waiting(wait)) => Ok(Step::Waiting(wait)),
            Err(error) => Err(error),
        };

        let mut result = ReconcileResult::new(status.conditions);
        result.deletion_is_done(outcome)?;
        result.requeue_after(lifetime);
        status.conditions = result.conditions(tombstone.metadata.generation, Time::now());
        context.tombstones.update_status(&mut tombstone, |it| it.status = Some(status)).await?;
        Ok(result.into_action())
    }
}

impl Tombstones {
    async fn close(&self, tombstone: &NodeTombstone, reason: &str, outcome: &str) -> Result<Next> {
        let (context, pending) = (&*self.0, &tombstone.spec);
        let node = pending.node_name.as_ref().map(|node| format!(" (Node {node})")).unwrap_or_default();
        let summary =
            format!("for Machine {}{node} of Cluster {}: {outcome}", pending.machine_name, pending.cluster());
        context.tombstones.delete(tombstone, Precondition::Uid).await?;
        if reason == reasons::NODE_DELETED {
            context.events.normal(tombstone.object_ref(&()), reason, &summary);
        } else {
            context.events.warning(tombstone.object_ref(&()), reason, &summary);
        }
        Ok(Next::default())
    }
}

fn last_words(status: &NodeTombstoneStatus) -> String {
    let held = status.conditions.get(types::DELETING);
    let held = held.map(|condition| format!("; it had waited {}", condition.message)).unwrap_or_default();
    format!("any Node is left, to be deleted by hand{held}")
}

impl Cached for NodeTombstone {
    fn keys(&self) -> Vec<Key> {
        super::keys(&self.spec).chain([Key::Cluster(self.spec.cluster())]).collect()
    }
}
