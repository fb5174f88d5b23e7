//! Tracks a kubelet's heartbeat, by observing changes to the Lease that has the Node's name.
//!
//! The Lease's `renewTime` is never read, because a kubelet's clock can be wrong by any amount.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp,
};
use kube::{Api, Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{Name, Time, keys::node::LEASE_NAMESPACE};
use machinist_runtime::{
    error::{Error, Result, is_not_found},
    meta::is_valid_name,
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::Connection;

/// The kubelet's default Lease duration.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(40);
/// How often a Lease is polled while a step waits for its renewals to stop. Leases are polled because the
/// RBAC role in a workload cluster is not required to allow watching them.
pub(crate) const LEASE_READ_INTERVAL: Duration = Duration::from_secs(5);
/// How long a Lease must be missing before the kubelet counts as stopped. A running kubelet recreates a
/// deleted Lease within ten seconds.
const MISSING_LEASE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the last read of a Lease is remembered. This is longer than any interval between two reads that
/// must be compared.
const READING_TTL: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Lease)]
#[serde(from = "StoredLease")]
pub(crate) struct NodeLease {
    metadata: ObjectMeta,
    spec: Spec,
    written_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredLease {
    metadata: StoredMetadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Deserialize)]
struct ManagedFields {
    time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    lease_duration_seconds: Option<i32>,
}

impl From<StoredLease> for NodeLease {
    fn from(StoredLease { metadata, spec }: StoredLease) -> Self {
        let StoredMetadata { name, uid, resource_version, owner_references, managed_fields } = metadata;
        // A client can store any time in the managed fields. One that is far ahead is not that of a write.
        let times = managed_fields.iter().filter_map(|entry| entry.time);
        let written_at =
            times.filter(|time| time.since(Time::now()) < Duration::from_hours(24)).max().map(Into::into);
        let namespace = Some(LEASE_NAMESPACE.into());
        let metadata =
            ObjectMeta { name, namespace, uid, resource_version, owner_references, ..ObjectMeta::default() };
        Self { metadata, spec, written_at }
    }
}

impl NodeLease {
    /// The time of the last write to the Lease, as the API server recorded it in the managed fields.
    pub(crate) fn written_at(&self) -> Option<Timestamp> {
        self.written_at
    }

    fn duration(&self) -> Duration {
        let seconds = self.spec.lease_duration_seconds;
        seconds.map_or(LEASE_DURATION, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
    }
}

/// What has been observed about the renewals of a Lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    /// The Lease is known to have changed at or after this time.
    pub changed_at: Option<Timestamp>,
    /// How long the Lease has been observed without a change.
    pub unchanged_for: Duration,
    /// How long the Lease stays valid without a renewal, as set by the kubelet.
    pub lease_duration: Duration,
}

impl Heartbeat {
    /// The time left until the Lease expires, if it is not renewed. `None` if it has expired.
    pub(crate) fn valid_for(self) -> Option<Duration> {
        self.lease_duration.checked_sub(self.unchanged_for).filter(|left| !left.is_zero())
    }

    /// How much longer to wait for a renewal before the kubelet counts as stopped. The wait starts again
    /// after an outage, because the kubelet may also have been unable to reach the API server.
    pub(crate) fn may_resume_for(self, connected_for: Duration) -> Option<Duration> {
        self.valid_for().max(self.lease_duration.min(LEASE_DURATION).checked_sub(connected_for))
    }
}

/// The last read of each Lease that was requested, by Lease name.
#[derive(Default)]
pub(crate) struct LeaseReadings(Mutex<HashMap<String, Reading>>);

#[derive(Clone)]
struct Reading {
    version: Option<String>,
    /// When this version was first seen.
    first_seen: Instant,
    /// When the latest read began.
    read_at: (Instant, Timestamp),
    changed_at: Option<Timestamp>,
}

impl LeaseReadings {
    /// Records the result of a read that began at `read_at`.
    pub(crate) fn record(&self, lease: &NodeLease, read_at: (Instant, Timestamp), now: Instant) -> Heartbeat {
        let (mut readings, version) = (self.0.lock(), lease.resource_version());
        readings.retain(|_, reading| now.duration_since(reading.read_at.0) < READING_TTL);
        let reading = match readings.remove(&lease.name_any()) {
            Some(last) if last.version == version => Reading { read_at, ..last },
            last => Reading { version, first_seen: now, read_at, changed_at: last.map(|it| it.read_at.1) },
        };
        let heartbeat = Heartbeat {
            changed_at: reading.changed_at.max(lease.written_at()),
            unchanged_for: read_at.0.duration_since(reading.first_seen),
            lease_duration: lease.duration(),
        };
        readings.insert(lease.name_any(), reading);
        heartbeat
    }

    /// Records that the Lease does not exist. If it existed at the last read, its deletion counts as its
    /// latest change.
    fn record_absence(&self, node: &str, now: Instant) -> Option<Heartbeat> {
        let mut readings = self.0.lock();
        let reading = readings.get_mut(node)?;
        if reading.version.take().is_some() {
            reading.first_seen = now;
        }
        let unchanged_for = now.duration_since(reading.first_seen);
        Some(Heartbeat {
            changed_at: reading.changed_at,
            unchanged_for,
            lease_duration: MISSING_LEASE_TIMEOUT,
        })
    }
}

impl Connection {
    /// Reads the Node's Lease from the API server. `ApiClient` is not used, because it drops the managed fields.
    pub(crate) async fn lease(&self, node: &str) -> Result<Option<NodeLease>> {
        if !is_valid_name(&Name::new(LEASE_NAMESPACE, node)) {
            return Ok(None);
        }
        match Api::<NodeLease>::namespaced(self.client.clone(), LEASE_NAMESPACE).get(node).await {
            Err(error) if is_not_found(&error) => Ok(None),
            // The name and the version are remembered, so their size must be limited.
            Ok(lease)
                if lease.name_any() != node || lease.resource_version().is_some_and(|it| it.len() > 256) =>
            {
                Err(Error::Failed(format!("cannot read Lease {node}: the answer is not that Lease")))
            }
            response => {
                response.map(Some).map_err(|error| Error::api(format_args!("read Lease {node}"), &error))
            }
        }
    }

    /// Reads the Node's Lease. Returns `None` if the Lease does not exist, and no recent read has seen it.
    pub(crate) async fn heartbeat(&self, node: &str) -> Result<Option<Heartbeat>> {
        let read_at = (Instant::now(), Timestamp::now());
        Ok(match self.lease(node).await? {
            Some(lease) => Some(self.lease_readings.record(&lease, read_at, Instant::now())),
            None => self.lease_readings.record_absence(node, Instant::now()),
        })
    }

    /// Whether the kubelet may still be running. This is true until the Node's Lease has been observed to
    /// expire.
    pub(crate) async fn may_heartbeat(&self, node: &str) -> Result<bool> {
        let heartbeat = self.heartbeat(node).await?;
        Ok(heartbeat.is_some_and(|it| it.may_resume_for(self.connected_since().elapsed()).is_some()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_expires_when_it_stops_changing_whatever_its_renew_time() {
        for renew_time in ["1970-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.000000Z"] {
            let (readings, start) = (LeaseReadings::default(), Instant::now());
            let read = |second: u64, version: &str| {
                let lease = json!({"metadata": {"name": "n", "resourceVersion": version}, "spec": {"renewTime": renew_time}});
                let since = Duration::from_secs(second);
                let (lease, now) = (serde_json::from_value(lease).unwrap(), start + since);
                let heartbeat = readings.record(&lease, (now, Timestamp::UNIX_EPOCH + since), now);
                (
                    heartbeat.valid_for().map(|left| left.as_secs()),
                    heartbeat.changed_at.map(Timestamp::as_second),
                )
            };
            assert_eq!(read(0, "1"), (Some(40), None));
            assert_eq!(read(30, "1"), (Some(10), None));
            assert_eq!(read(50, "2"), (Some(40), Some(30)));
            assert_eq!(read(90, "2"), (None, Some(30)));

            let left =
                |second| readings.record_absence("n", start + Duration::from_secs(second))?.valid_for();
            assert_eq!(
                [left(100), left(110), left(115)].map(|it| Some(it?.as_secs())),
                [Some(15), Some(5), None]
            );
        }
    }
}
