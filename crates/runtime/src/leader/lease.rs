//! Reading and watching the Lease of a leader, be that one of us or upstream's manager.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Client, runtime::watcher};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{ApiClient, by_name},
    cache::Cache,
    clock::remaining,
};

/// How long a Lease must be seen unchanged before another may take it.
pub const DURATION_SECONDS: u8 = 15;

/// The Leases of one name.
pub struct LeaseWatch {
    pub leases: Arc<Cache<Lease>>,
    pub changed: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

impl LeaseWatch {
    /// Watches `namespace`, or all namespaces if it is empty.
    pub fn start(client: &Client, namespace: &str, name: &str) -> Self {
        let (leases, changed) = (Cache::new(ApiClient::new(client)), Arc::new(Notify::new()));
        leases.on_any_change(&changed, Notify::notify_one);
        let config = watcher::Config::default().fields(&by_name(name));
        Self { _task: leases.spawn_watch(namespace, config), leases, changed }
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// For how much longer it counts as held, by the time that its holder wrote on it, and with so much leeway.
pub fn held_for(lease: &Lease, leeway: Duration) -> Option<Duration> {
    holder(lease)?;
    let spec = lease.spec.as_ref()?;
    let renewed = spec.renew_time.as_ref().or(spec.acquire_time.as_ref())?.0;
    remaining(renewed, duration(lease) + leeway, Timestamp::now())
}

pub fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    Duration::from_secs(seconds.unwrap_or(DURATION_SECONDS.into()))
}
