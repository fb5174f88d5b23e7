//! Leader election on a Lease. Each process times the Lease by its own clock, so clocks need not agree.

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

/// How long its holder acts after setting out to renew it. The rest of its duration is for calls on their way.
const TERM: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(3);

/// Which Lease to hold, and what to write on it.
#[derive(Clone)]
pub struct ElectionConfig {
    /// The name of the Lease, in the client's default namespace.
    pub lease_name: String,
    /// The key and value of a label that the Leases of all copies of this program have.
    pub label: (&'static str, &'static str),
    /// Describe what this process runs.
    pub annotations: Vec<(String, String)>,
    /// Whether the holder of another Lease with that label works on the same objects as this process.
    pub overlaps: Arc<dyn Fn(&Lease) -> bool + Send + Sync>,
}

/// One process's part in an election.
pub struct Election {
    client: Client,
    lease: Name,
    identity: String,
    config: ElectionConfig,
    fence: LeaderFence,
    others: OtherLeaders,
}

impl Election {
    /// `client` must be its own: neither the mandate nor a queue of other calls may hold up a renewal.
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

    /// Ends when this process leads. `on_standby` is called when another is found to.
    pub async fn win(&self, on_standby: impl Fn()) -> Lease {
        loop {
            self.others.absence(&on_standby).await;
            let lease = self.win_own(&on_standby).await;
            // Of two that take their Leases together, at least one sees the other's now.
            if timeout(CALL_DEADLINE, self.others.find()).await.is_ok_and(|other| other.is_none()) {
                tracing::info!(lease = %self.lease, identity = self.identity, "leading");
                return lease;
            }
            self.resign().await;
            sleep(RENEWAL.mul_f64(fastrand::f64())).await;
        }
    }

    async fn win_own(&self, on_standby: impl Fn()) -> Lease {
        let watch = LeaseWatch::start(&self.client, &self.lease.namespace, &self.lease.name);
        let LeaseWatch { leases, changed, .. } = &watch;
        leases.wait_for_sync().await;

        let (mut version, mut rival, mut vacant_at) = (None, None, Instant::now());
        loop {
            let lease = leases.get_valid(&self.lease);
            // A Lease that is deleted under its holder has not been given up, so the wait goes on.
            if let Some(lease) = lease.as_ref().filter(|lease| lease.resource_version() != version) {
                let leader = self.rival(lease).map(String::from);
                vacant_at = Instant::now() + leader.as_ref().map_or(Duration::ZERO, |_| duration(lease));
                if leader.is_some() && leader != rival {
                    tracing::info!(lease = %self.lease, leader, "standing by");
                    on_standby();
                }
                (version, rival) = (lease.resource_version(), leader);
            }
            if vacant_at <= Instant::now() {
                match self.claim(lease.map(Arc::unwrap_or_clone).unwrap_or_default()).await {
                    Ok(lease) => return lease,
                    Err(cause) => tracing::info!(lease = %self.lease, cause, "cannot take the Lease"),
                }
                vacant_at = Instant::now() + RENEWAL;
            }
            let _ = timeout_at(vacant_at, changed.notified()).await;
        }
    }

    /// Leads for as long as it may, and then says why it may not.
    pub async fn keep(&self, lease: Lease) -> String {
        tokio::select! {
            why = self.renew(lease) => why,
            why = self.others.arrival() => why,
        }
    }

    async fn renew(&self, lease: Lease) -> String {
        let (mut known, mut trouble) = (Some(lease), String::from("this process stood still"));
        loop {
            let renewal = async {
                sleep(RENEWAL).await;
                let lease = match known.take() {
                    Some(lease) => lease,
                    None => self.read().await?,
                };
                if let Some(rival) = self.rival(&lease) {
                    return Ok(Some(rival.to_owned()));
                }
                self.fence.check().map_err(|_| trouble.clone())?;
                known = Some(self.claim(lease).await?);
                Ok(None)
            };
            match timeout(self.fence.remaining(), renewal).await {
                Ok(Ok(None)) => trouble = "this process stood still".into(),
                Ok(Ok(Some(rival))) => return format!("lost Lease {} to {rival:?}", self.lease),
                Ok(Err(cause)) => trouble = cause,
                Err(_) => return format!("could not renew Lease {} within {TERM:?}: {trouble}", self.lease),
            }
        }
    }

    /// Lets a standby take over at once, if the Lease is ours.
    pub async fn resign(&self) {
        // A renewal that was on its way can spoil the first try.
        for _ in 0..2 {
            let Ok(mut lease) = self.read().await else { return };
            if holder(&lease) != Some(&self.identity) {
                return;
            }
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.write(&lease).await {
                Ok(_) => return tracing::info!(lease = %self.lease, "handed over"),
                Err(cause) => tracing::warn!(lease = %self.lease, cause, "cannot hand over"),
            }
        }
    }

    fn rival<'a>(&self, lease: &'a Lease) -> Option<&'a str> {
        holder(lease).filter(|holder| *holder != self.identity)
    }

    /// It works only on the version of the Lease that was seen.
    async fn claim(&self, mut lease: Lease) -> Result<Lease, String> {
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
        self.write(&lease).await.inspect(|_| self.fence.grant(began, TERM))
    }

    /// An empty one if there is none.
    async fn read(&self) -> Result<Lease, String> {
        promptly(async {
            match self.api().get(&self.lease.name).await {
                Err(error) if is_not_found(&error) => Ok(Lease::default()),
                answer => answer,
            }
        })
        .await
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, String> {
        let (api, params) = (self.api(), PostParams::default());
        match lease.resource_version() {
            Some(_) => promptly(api.replace(&self.lease.name, &params, lease)).await,
            None => promptly(api.create(&params, lease)).await,
        }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }
}

async fn promptly(call: impl Future<Output = kube::Result<Lease>>) -> Result<Lease, String> {
    let answer = timeout(CALL_DEADLINE, call).await;
    answer.map_err(|_| format!("no answer within {CALL_DEADLINE:?}"))?.map_err(|error| describe(&error))
}
