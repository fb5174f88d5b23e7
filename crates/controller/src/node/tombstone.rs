//! Creating the NodeTombstone that takes over a Node deletion from its Machine.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_api::{Name, NodeTombstone, Time};
use machinist_runtime::error::Result;

use super::deletion::PendingDeletion;
use crate::context::Context;

/// Long enough for an outage over a weekend. It is limited because the provider ID may be reused in time.
const LIFETIME: Duration = Duration::from_hours(72);

/// Creates the NodeTombstone if it does not exist yet, and returns its name.
pub(crate) async fn store(context: &Context, pending: &PendingDeletion) -> Result<Name> {
    store_as(context, pending, &pending.machine_uid).await
}

/// Like [`store`], for a Machine that needs several NodeTombstones. `uid` makes the name unique.
pub(crate) async fn store_as(context: &Context, pending: &PendingDeletion, uid: &str) -> Result<Name> {
    let prefix: String = pending.machine_name.chars().take(200).collect();
    let name = format!("{}-{uid:.8}", prefix.trim_end_matches('.'));
    let mut tombstone = NodeTombstone::new(&name, pending.clone());
    tombstone.spec.expires = Timestamp::now().checked_add(LIFETIME).ok().map(Time::from);
    tombstone.metadata.namespace = Some(context.client.default_namespace().into());
    let name = Name::of(&tombstone);
    if context.tombstones.get(&name).is_none() {
        context.tombstones.api.create(&tombstone).await?;
    }
    Ok(name)
}
