//! Leader election with a Lease. Each process measures the expiry of the Lease with its own clock, so clock
//! skew does not matter.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use machinist_api::Name;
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
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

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
pub struct Election {
    client: Client,
    lease: Name,
    identity: String,
    config: ElectionConfig,
    fence: LeaderFence,
    others: OtherLeaders,
}

impl Election {
    /// `client` must be used only for the election, and must not check `fence`. Otherwise the fence, or other
    /// requests, could block a renewal.
    pub fn new(client: Client, config: ElectionConfig, fence: LeaderFence) -> Self {
        let host = hostname::get().unwrap_or_default();
        let lease = Name::new(client.default_namespace(), &config.lease_name);
        Self {
            others: OtherLeaders { client: client.clone(), own_lease: lease.clone(), config: config.clone() },
            lease,
            client,
            identity: format!("{}_{:08x}", host.display(), fastrand::u32(..)),
            config,
            fence,
        }
    }

    /// Waits until this process is the leader. Calls `on_standby` when it finds that another process is the
    /// leader.
    pub async fn acquire(&self, on_standby: impl Fn()) -> Lease {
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
                    Ok(lease) => return lease,
                    Err(cause) => tracing::info!(lease = %self.lease, cause, "cannot acquire the Lease"),
                }
                expires_at = Instant::now() + RETRY_PERIOD;
            }
            let _ = timeout_at(expires_at, changed.notified()).await;
        }
    }

    /// Renews the Lease until this process must stop leading, and returns the reason.
    pub async fn keep_leading(&self, lease: Lease) -> String {
        tokio::select! {
            reason = self.renew(lease) => reason,
            reason = self.others.wait_until_found() => reason,
        }
    }

    async fn renew(&self, lease: Lease) -> String {
        let (mut latest, mut last_error) = (Some(lease), String::from(NO_ERROR_SEEN));
        loop {
            let renewal = async {
                sleep(RETRY_PERIOD).await;
                let lease = match latest.take() {
                    Some(lease) => lease,
                    None => self.read().await?,
                };
                if let Some(holder) = self.other_holder(&lease) {
                    return Ok(Some(holder.to_owned()));
                }
                self.fence.check().map_err(|_| last_error.clone())?;
                latest = Some(self.try_acquire_or_renew(lease).await?);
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
    pub async fn release(&self) {
        // The first attempt can conflict with a renewal that was still in flight.
        for _ in 0..2 {
            let Ok(mut lease) = self.read().await else { return };
            if holder(&lease) != Some(&self.identity) {
                return;
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.write(&lease).await {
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
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(DURATION_SECONDS.into()));
        self.write(&lease).await.inspect(|_| self.fence.grant(began, RENEW_DEADLINE))
    }

    /// Reads the Lease. Returns an empty Lease if it does not exist.
    async fn read(&self) -> Result<Lease, String> {
        with_timeout(async {
            match self.api().get(&self.lease.name).await {
                Err(error) if is_not_found(&error) => Ok(Lease::default()),
                response => response,
            }
        })
        .await
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, String> {
        let (api, params) = (self.api(), PostParams::default());
        match lease.resource_version() {
            Some(_) => with_timeout(api.replace(&self.lease.name, &params, lease)).await,
            None => with_timeout(api.create(&params, lease)).await,
        }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }
}

async fn with_timeout(call: impl Future<Output = kube::Result<Lease>>) -> Result<Lease, String> {
    let response = timeout(REQUEST_TIMEOUT, call).await;
    response.map_err(|_| format!("no answer within {REQUEST_TIMEOUT:?}"))?.map_err(|error| describe(&error))
}
