//! Which Node belongs to which Machine, and whether a Node may be deleted.
//!
//! Every Node is deleted through [`NodeDeleter`], and `decision.rs` decides for all callers. A caller
//! describes the Node with a [`PendingDeletion`](deletion::PendingDeletion). A Machine "claims" a Node if the
//! Machine's provider ID or the Node's annotations link the two.

pub(crate) mod candidates;
mod claims;
mod decision;
pub(crate) mod deletion;
pub(crate) mod drain_changes;
pub(crate) mod late;
mod lease;
#[cfg(test)]
mod model;
pub(crate) mod notice;
pub(crate) mod ownership;
pub(crate) mod tombstone;
pub(crate) mod unclaimed;
mod volumes;

use std::sync::Arc;

use claims::ClaimWaiters;

use crate::{context::Context, index::cluster_of};

/// Deletes the Nodes of instances that are gone.
pub(crate) struct NodeDeleter {
    context: Arc<Context>,
    pub claims: ClaimWaiters,
}

impl NodeDeleter {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        let deleter = Arc::new(Self { context, claims: ClaimWaiters::default() });
        let Context { machines, workloads, .. } = &*deleter.context;
        machines.changes.subscribe(&deleter, |deleter, change| {
            change.versions().find_map(cluster_of).inspect(|cluster| deleter.claims.notify(cluster));
        });
        workloads.events.nodes.subscribe(&deleter, |deleter, change| {
            if change.affects_ownership() {
                deleter.claims.notify(&change.cluster);
            }
        });
        deleter
    }
}
