//! Creating the NodeTombstone that takes over a Node deletion from its Machine.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{Name, NodeTombstone, Time};
use machinist_runtime::error::Result;

use super::deletion::PendingDeletion;
use crate::{context::Context, index::Key, workload::Connection};

/// Long enough for an outage over a weekend. It is limited because the provider ID may be reused in time.
pub(crate) const LIFETIME: Duration = Duration::from_hours(72);

/// Creates the NodeTombstone if it does not exist yet, and returns its name.
pub(crate) async fn store(context: &Context, pending: &PendingDeletion) -> Result<Name> {
    store_as(context, pending, &pending.machine_uid).await
}

/// Creates a NodeTombstone for each Node that was bound to the Machine under an earlier provider ID.
///
/// Such a Node may have its own instance, about which nothing is known. The NodeTombstone deletes the Node if
/// its heartbeats have stopped, and keeps the Node if they continue.
pub(crate) async fn store_for_earlier_nodes(
    context: &Context,
    connection: &Connection,
    current: &PendingDeletion,
) -> Result<()> {
    let mut nodes = connection.nodes.find(&Key::Machine(current.cluster().sibling(&current.machine_name)));
    nodes.retain(|node| {
        node.bound_machine_uid() == Some(&current.machine_uid)
            && node.spec.provider_id.is_some()
            && node.spec.provider_id != current.provider_id
    });
    for node in nodes {
        let earlier = PendingDeletion {
            provider_id: node.spec.provider_id.clone(),
            registers_as: None,
            node_name: Some(node.name_any()),
            node_uid: node.uid(),
            since: Time::now(),
            confirmed: false,
            ..current.clone()
        };
        store_as(context, &earlier, &node.uid().unwrap_or_default()).await?;
    }
    Ok(())
}

/// Whether the cache has the NodeTombstone that [`store`] would create.
pub(crate) fn exists(context: &Context, pending: &PendingDeletion) -> bool {
    let name = Name::new(context.client.default_namespace(), name_for(pending, &pending.machine_uid));
    context.tombstones.get(&name).is_some()
}

/// Whether the NodeTombstone is for the Machine's last instance, and not for an earlier Node.
pub(crate) fn is_for_last_instance(tombstone: &NodeTombstone) -> bool {
    tombstone.name_any() == name_for(&tombstone.spec, &tombstone.spec.machine_uid)
}

/// `uid` makes the name unique.
async fn store_as(context: &Context, pending: &PendingDeletion, uid: &str) -> Result<Name> {
    let mut tombstone = NodeTombstone::new(&name_for(pending, uid), pending.clone());
    tombstone.spec.expires = Timestamp::now().checked_add(LIFETIME).ok().map(Time::from);
    tombstone.metadata.namespace = Some(context.client.default_namespace().into());
    let name = Name::of(&tombstone);
    if context.tombstones.get(&name).is_none() {
        context.tombstones.api.create(&tombstone).await?;
    }
    Ok(name)
}

fn name_for(pending: &PendingDeletion, uid: &str) -> String {
    let prefix = format!("{:.200}", pending.machine_name);
    format!("{}-{uid:.8}", prefix.trim_end_matches('.'))
}
