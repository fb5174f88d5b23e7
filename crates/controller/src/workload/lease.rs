//! A kubelet's heartbeat: the Lease that has its Node's name.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use machinist_api::{Name, keys};

use super::Connection;
use crate::{cache::Cached, clock, error::Result};

/// The kubelet's default.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(40);

impl Cached for Lease {}

/// By the kubelet's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    pub at: Timestamp,
    pub lasts: Duration,
}

impl Heartbeat {
    pub(crate) fn of(lease: &Lease) -> Option<Self> {
        let spec = lease.spec.as_ref()?;
        let lasts =
            spec.lease_duration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
        Some(Self { at: spec.renew_time.as_ref()?.0, lasts: lasts.unwrap_or(LEASE_DURATION) })
    }

    /// None if it has lapsed.
    pub(crate) fn valid_for(self, now: Timestamp) -> Option<Duration> {
        clock::remaining(self.at, self.lasts, now)
    }

    /// How much longer its kubelet could be silent and alive. While we could not reach the cluster, perhaps it
    /// could not either.
    pub(crate) fn may_resume_for(self, connected_for: Duration, now: Timestamp) -> Option<Duration> {
        self.valid_for(now).max(self.lasts.min(LEASE_DURATION).checked_sub(connected_for))
    }
}

impl Connection {
    pub(crate) async fn lease(&self, node: &str) -> Result<Option<Arc<Lease>>> {
        self.leases.fetch(&Name::new(keys::node::LEASE_NAMESPACE, node)).await
    }

    pub(crate) async fn heartbeat(&self, node: &str) -> Result<Option<Heartbeat>> {
        Ok(self.lease(node).await?.as_deref().and_then(Heartbeat::of))
    }
}
