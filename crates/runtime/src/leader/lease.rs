//! Reads and watches the leader election Lease of machinist, or of the Cluster API manager.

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

/// How long a standby must see the Lease unchanged before it may acquire the Lease.
pub const DURATION_SECONDS: u8 = 15;

/// A watch on the Leases that have one name. Dropping this value stops the watch.
pub struct LeaseWatch {
    /// The watched Leases.
    pub leases: Arc<Cache<Lease>>,
    /// Notified when a Lease may have changed, and when the watch fails.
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

/// The `holderIdentity` of the Lease, or `None` if nobody holds it.
pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The time until the Lease expires, according to its `renewTime` and with `leeway` added. Returns `None` if
/// the Lease has expired or has no holder.
pub fn held_for(lease: &Lease, leeway: Duration) -> Option<Duration> {
    holder(lease)?;
    let spec = lease.spec.as_ref()?;
    let renewed = spec.renew_time.as_ref().or(spec.acquire_time.as_ref())?.0;
    remaining(renewed, duration(lease) + leeway, Timestamp::now())
}

/// The `leaseDurationSeconds` of the Lease, or the default.
pub fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    Duration::from_secs(seconds.unwrap_or(DURATION_SECONDS.into()))
}
