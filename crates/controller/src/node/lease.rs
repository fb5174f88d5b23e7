//! Deletes the Lease that a Node would leave behind.

use kube::ResourceExt;
use machinist_api::Name;
use machinist_runtime::{api::Precondition, error::Error};

use super::{decision, deletion::PendingDeletion};
use crate::workload::{Connection, Node};

/// Deletes the Node's Lease if it has no owner. The garbage collector deletes a Lease together with the Node
/// that owns it, but a Lease that was created while the Node did not exist has no owner. A leftover Lease is
/// harmless, so a failure is only logged.
pub(super) async fn delete_lease(connection: &Connection, pending: &PendingDeletion, deleted: Option<&Node>) {
    let Some(name) =
        deleted.map(ResourceExt::name_any).or(pending.node_name.clone()).or(pending.registers_as.clone())
    else {
        return;
    };
    let cached_node = connection.nodes.get(&Name::new("", &name));
    if cached_node.is_some_and(|cached_node| cached_node.uid() != deleted.and_then(ResourceExt::uid)) {
        return;
    }
    let removal = async {
        let Some(lease) = connection.lease(&name).await? else { return Ok(()) };
        let is_in_use = decision::is_after_instance_gone(pending, lease.written_at());
        if lease.owner_references().is_empty() && !is_in_use {
            connection.leases.delete(&lease, Precondition::ResourceVersion).await?;
        }
        Ok::<_, Error>(())
    };
    if let Err(Error::Failed(cause)) = removal.await {
        tracing::warn!(node = name, cause, "could not delete the Node's Lease");
    }
}
