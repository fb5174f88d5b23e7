//! Leader election with a Lease. Each process measures the expiry of the Lease with its own clock, so clock
//! skew does not matter.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    fence::{LeaderFence, Moment},
    lease::{DURATION_SECONDS, LeaseWatch, duration, holder},
    other_leaders::OtherLeaders,
};
use crate::error::{describe, is_not_found};

/// How long the leader may write after it starts a successful renewal. This is shorter than the Lease's
/// duration, so that requests in flight can finish before another process takes over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// A webhook that hung once may hang again, so the Lease keeps its longer duration for this long.
const EXTENSION_LIFETIME: Duration = Duration::from_mins(10);

/// The cause that is reported if the renew deadline passes although no request has failed.
const NO_ERROR_SEEN: &str = "this process was suspended, or a request was too slow";

/// Which Lease to hold, and what to write on it.
#[derive(Clone)]
pub struct ElectionConfig {
    /// The name of the Lease, in the client's default namespace.
    pub lease_name: String,
    /// The key and value of a label that the Leases of all copies of this program have.
    pub label: (&'static str, &'static str),
    /// Annotations for the Lease that describe what this process runs.
    pub annotations: Vec<(String, String)>,
    /// Whether the holder of another Lease with that label works on the same objects as this process.
    pub overlaps: Arc<dyn Fn(&Lease) -> bool + Send + Sync>,
}

/// The leader election client of this process.
pub(super) struct Election {
    client: Client,
    lease: Name,
    identity: String,
    config: ElectionConfig,
    pub fence: LeaderFence,
    others: OtherLeaders,
    /// If admission is slow, this is added to the Lease's duration, the renew deadline and the request timeout.
    extension: Mutex<Extension>,
}

struct Extension {
    time: Duration,
    last_slow_write: Instant,
}

impl Extension {
    /// Records how long a write took. Returns how much longer than usual the fence may stay open after it.
    fn update(&mut self, took: Duration) -> Duration {
        let stored = self.time;
        if took >= REQUEST_TIMEOUT {
            // The fence counts from the start of one write, and must last until the end of the next.
            *self = Self {
                time: stored.max(Duration::from_secs(3 * took.as_secs())),
                last_slow_write: Instant::now(),
            };
        } else if self.last_slow_write.elapsed() > EXTENSION_LIFETIME {
            self.time = Duration::ZERO;
        }
        // The next write may store a shorter duration, even if its response is lost.
        stored.min(self.time)
    }
}

impl Election {
    pub(super) fn new(client: Client, config: ElectionConfig, fence: LeaderFence) -> Self {
        let host = hostname::get().unwrap_or_default();
        let lease = Name::new(client.default_namespace(), &config.lease_name);
        Self {
            others: OtherLeaders { client: client.clone(), own_lease: lease.clone(), config: config.clone() },
            lease,
            client,
            identity: format!("{}_{:08x}", host.display(), fastrand::u32(..)),
            config,
            fence,
            extension: Mutex::new(Extension { time: Duration::ZERO, last_slow_write: Instant::now() }),
        }
    }

    /// Waits until this process is the leader. Calls `on_standby` when it finds that another process is the
    /// leader.
    pub(super) async fn acquire(&self, on_standby: impl Fn()) -> Lease {
        loop {
            self.others.wait_until_none(&on_standby).await;
            let lease = self.acquire_own_lease(&on_standby).await;
            // Check again. If two processes acquired different Leases at the same time, at least one of them
            // now sees the other's Lease.
            if timeout(REQUEST_TIMEOUT, self.others.find()).await.is_ok_and(|other| other.is_none()) {
                tracing::info!(lease = %self.lease, identity = self.identity, "leading");
                return lease;
            }
            self.release().await;
            sleep(RETRY_PERIOD.mul_f64(fastrand::f64())).await;
        }
    }

    async fn acquire_own_lease(&self, on_standby: impl Fn()) -> Lease {
        let watch = LeaseWatch::start(&self.client, &self.lease.namespace, &self.lease.name);
        let LeaseWatch { leases, changed, .. } = &watch;
        leases.wait_for_sync().await;

        let (mut version, mut last_leader, mut expires_at) = (None, None, Instant::now());
        loop {
            let lease = leases.get_valid(&self.lease);
            // Deleting a Lease does not stop its holder, so a deletion does not shorten the wait.
            if let Some(lease) = lease.as_ref().filter(|lease| lease.resource_version() != version) {
                let leader = self.other_holder(lease).map(String::from);
                expires_at = Instant::now() + leader.as_ref().map_or(Duration::ZERO, |_| duration(lease));
                if leader.is_some() && leader != last_leader {
                    tracing::info!(lease = %self.lease, leader, "standing by");
                    on_standby();
                }
                (version, last_leader) = (lease.resource_version(), leader);
            }
            if expires_at <= Instant::now() {
                match self.try_acquire_or_renew(lease.map(Arc::unwrap_or_clone).unwrap_or_default()).await {
                    Ok(lease) if duration(&lease) >= self.lease_duration() => return lease,
                    Ok(_) => {
                        tracing::warn!(lease = %self.lease, "writes are slow, so the Lease needs a longer duration");
                    }
                    Err(cause) => tracing::info!(lease = %self.lease, cause, "cannot acquire the Lease"),
                }
                expires_at = Instant::now() + RETRY_PERIOD;
            }
            let _ = timeout_at(expires_at, changed.notified()).await;
        }
    }

    /// Renews the Lease until this process must stop leading, and returns the reason.
    pub(super) async fn keep_leading(&self, lease: Lease) -> String {
        tokio::select! {
            reason = self.renew(lease) => reason,
            reason = self.others.wait_until_found() => reason,
        }
    }

    async fn renew(&self, lease: Lease) -> String {
        let (mut latest, mut last_error) = (Some(lease), String::from(NO_ERROR_SEEN));
        loop {
            let renewal = async {
                sleep(if latest.is_some() { RETRY_PERIOD } else { RETRY_AFTER_FAILURE }).await;
                let lease = match latest.take() {
                    Some(lease) => lease,
                    None => self.read().await?,
                };
                if let Some(holder) = self.other_holder(&lease) {
                    return Ok(Some(holder.to_owned()));
                }
                self.fence.check().map_err(|_| last_error.clone())?;
                latest = Some(self.with_timeout(self.try_acquire_or_renew(lease)).await?);
                Ok(None)
            };
            match timeout(self.fence.remaining(), renewal).await {
                Ok(Ok(None)) => last_error = NO_ERROR_SEEN.into(),
                Ok(Ok(Some(holder))) => return format!("lost Lease {} to {holder:?}", self.lease),
                Ok(Err(cause)) => last_error = cause,
                Err(_) => {
                    return format!(
                        "could not renew Lease {} within {RENEW_DEADLINE:?}: {last_error}",
                        self.lease
                    );
                }
            }
        }
    }

    /// Releases the Lease if this process holds it, so that a standby can take over at once.
    pub(super) async fn release(&self) {
        // The first attempt can conflict with a renewal that was still in flight.
        for _ in 0..2 {
            let Ok(mut lease) = self.read().await else { return };
            if holder(&lease) != Some(&self.identity) {
                return;
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.with_timeout(self.write(&lease)).await {
                Ok(_) => return tracing::info!(lease = %self.lease, "released the Lease"),
                Err(cause) => tracing::warn!(lease = %self.lease, cause, "cannot release the Lease"),
            }
        }
    }

    fn other_holder<'a>(&self, lease: &'a Lease) -> Option<&'a str> {
        holder(lease).filter(|holder| *holder != self.identity)
    }

    /// Acquires or renews the Lease, and extends the fence. Fails if the Lease has changed since it was read.
    async fn try_acquire_or_renew(&self, mut lease: Lease) -> Result<Lease, String> {
        let (began, now) = (Moment::now(), Some(MicroTime(Timestamp::now())));
        lease.metadata.name = Some(self.lease.name.clone());
        lease.labels_mut().insert(self.config.label.0.into(), self.config.label.1.into());
        lease.annotations_mut().extend(self.config.annotations.clone());
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) =
            (now, self.lease_duration().as_secs().try_into().ok());
        let written = self.write(&lease).await?;
        self.fence.grant(began, RENEW_DEADLINE + self.extension.lock().update(began.elapsed()));
        Ok(written)
    }

    fn lease_duration(&self) -> Duration {
        Duration::from_secs(DURATION_SECONDS.into()) + self.extension.lock().time
    }

    /// Reads the Lease. Returns an empty Lease if it does not exist.
    async fn read(&self) -> Result<Lease, String> {
        self.with_timeout(async {
            match self.api().get(&self.lease.name).await {
                Err(error) if is_not_found(&error) => Ok(Lease::default()),
                response => response.map_err(|error| describe(&error)),
            }
        })
        .await
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, String> {
        let (api, params) = (self.api(), PostParams::default());
        let response = match lease.resource_version() {
            Some(_) => api.replace(&self.lease.name, &params, lease).await,
            None => api.create(&params, lease).await,
        };
        response.map_err(|error| describe(&error))
    }

    async fn with_timeout(&self, call: impl Future<Output = Result<Lease, String>>) -> Result<Lease, String> {
        let limit = REQUEST_TIMEOUT + self.extension.lock().time;
        timeout(limit, call).await.map_err(|_| format!("no answer within {limit:?}"))?
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_fence_is_extended_only_as_far_as_both_this_write_and_the_next_extend_the_lease() {
        let mut extension = Extension { time: Duration::ZERO, last_slow_write: Instant::now() };
        let mut write =
            |seconds| (extension.update(Duration::from_secs(seconds)).as_secs(), extension.time.as_secs());
        assert_eq!([write(0), write(10), write(5), write(0)], [(0, 0), (0, 30), (30, 30), (30, 30)]);
        sleep(2 * EXTENSION_LIFETIME).await;
        assert_eq!(write(0), (0, 0));
    }
}
