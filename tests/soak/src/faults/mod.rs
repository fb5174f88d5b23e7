//! The faults that the soak injects into the controller, its API server and its workload clusters.

mod lasting;
mod webhook;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use fastrand::Rng;
pub(crate) use lasting::LastingFaults;
use machinist_sandbox::{ControlPlane, Daemon};
use machinist_testkit::{JsonClient, ProxyState, Tasks, if_found, kinds::LEASE};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
pub(crate) use webhook::Webhook;

use crate::{random::random_duration, replicas::Replicas, scenarios::CLUSTERS};

/// Longer than a Lease lasts.
const FREEZE: Duration = Duration::from_secs(17);
/// Longer than a health check's timeout, together with the wait for a mass failure.
const SHORTEST_PARTITION: Duration = Duration::from_secs(25);
const TICK: Duration = Duration::from_millis(250);

/// How often each fault has been injected.
#[derive(Clone, Default)]
pub(crate) struct FaultCounts(Arc<Mutex<BTreeMap<&'static str, usize>>>);

impl FaultCounts {
    pub(crate) fn count(&self, fault: &'static str) {
        *self.0.lock().entry(fault).or_default() += 1;
    }

    pub(crate) fn totals(&self) -> BTreeMap<&'static str, usize> {
        self.0.lock().clone()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// `kill -9` of the leader. The other replica waits for the Lease to expire.
    Kill,
    /// `kill -9` of the leader, and the Lease is cleared, so the next leader starts while the calls of the
    /// previous leader are still in flight.
    KillAndClearLease,
    Handover,
    /// The leader gets SIGSTOP, and SIGCONT after its Lease has expired.
    Freeze,
    ApiServerRestart,
    Outage(ProxyState),
    Partition,
    Throttling,
    SlowWebhook,
}

impl Fault {
    /// The first round of faults has this order, so that a short run has one of each type. Later rounds are
    /// shuffled.
    pub(crate) const SEQUENCE: [Self; 13] = [
        Self::KillAndClearLease,
        Self::Outage(ProxyState::Cut),
        Self::ApiServerRestart,
        Self::Throttling,
        Self::Handover,
        Self::Kill,
        Self::SlowWebhook,
        Self::Outage(ProxyState::HungThenCut),
        Self::Freeze,
        Self::Partition,
        Self::KillAndClearLease,
        Self::KillAndClearLease,
        Self::KillAndClearLease,
    ];

    /// The last `calm` lifetimes keep one leader, so that a memory leak can show. The last `calm / 2` lifetimes
    /// have none of these faults, because the end of an outage enqueues every Machine, and would hide one that the
    /// controller had forgotten.
    pub(crate) fn is_allowed(self, lifetimes_left: usize, calm: usize) -> bool {
        match self {
            Self::Outage(_) | Self::Partition | Self::Throttling | Self::SlowWebhook => {
                lifetimes_left > calm / 2
            }
            _ => lifetimes_left > calm,
        }
    }
}

/// The things that faults are injected into.
pub(crate) struct FaultTargets<'a> {
    pub api: JsonClient,
    pub plane: &'a ControlPlane,
    /// The API server that only the controller uses, and its port.
    pub api_server: (Option<Daemon>, u16),
    pub replicas: Replicas,
    pub lasting: LastingFaults,
    /// The lasting faults that have not ended.
    pub running: TaskTracker,
    pub tasks: &'a Tasks,
    pub fault_counts: FaultCounts,
}

impl FaultTargets<'_> {
    /// Waits until there is a leader.
    pub(crate) async fn leader(&mut self) -> Result<u32> {
        loop {
            self.api_server.0.iter_mut().try_for_each(Daemon::check)?;
            if let Some(leader) = self.replicas.restart_exited()? {
                return Ok(leader.id());
            }
            sleep(TICK).await;
        }
    }

    /// Waits for `time`, and meanwhile restarts any replica that exits.
    pub(crate) async fn idle(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            self.replicas.restart_exited()?;
            sleep(TICK).await;
        }
        Ok(())
    }

    pub(crate) async fn inject(&mut self, fault: Fault, rng: &mut Rng) -> Result<()> {
        match fault {
            Fault::Kill => self.signal(Signal::KILL, "kill -9").await.map(drop),
            Fault::KillAndClearLease => {
                self.signal(Signal::KILL, "kill -9").await?;
                if_found(self.api.patch(LEASE, "machinist", json!({"spec": {"holderIdentity": null}})).await)
                    .map(drop)
            }
            Fault::Handover => self.signal(Signal::TERM, "leaders that handed over").await.map(drop),
            Fault::Freeze => {
                let frozen = self.signal(Signal::STOP, "leaders that froze").await?;
                sleep(FREEZE).await;
                self.replicas.signal(frozen, Signal::CONT)
            }
            Fault::ApiServerRestart => {
                self.fault_counts.count("API server restarts");
                self.api_server.0 = None;
                self.api_server.0 = Some(self.plane.another_api_server(self.api_server.1)?);
                Ok(())
            }
            Fault::Outage(state) => {
                self.fault_counts.count("workload-cluster outages");
                let proxies = self.lasting.proxies.clone();
                let (proxy, _) = rng.choice(&*proxies).context("there is no cluster")?;
                proxy.set(state);
                self.idle(random_duration(20_000, rng)).await?;
                proxy.set(ProxyState::Up);
                Ok(())
            }
            Fault::Partition => {
                let cluster = rng.choice(CLUSTERS).unwrap_or_default();
                let time = SHORTEST_PARTITION + random_duration(30_000, rng);
                self.start("partitions of all kubelets", self.lasting.clone().partition(cluster, time));
                Ok(())
            }
            Fault::Throttling => {
                self.start(
                    "periods of throttling",
                    self.lasting.clone().throttle(random_duration(20_000, rng)),
                );
                Ok(())
            }
            Fault::SlowWebhook => {
                self.start(
                    "slow webhooks",
                    self.lasting.clone().slow_down_writes(random_duration(20_000, rng)),
                );
                Ok(())
            }
        }
    }

    fn start(&self, name: &'static str, fault: impl Future<Output = Result<()>> + Send + 'static) {
        self.fault_counts.count(name);
        self.tasks.spawn(self.running.track_future(fault));
    }

    async fn signal(&mut self, signal: Signal, name: &'static str) -> Result<u32> {
        loop {
            let leader = self.leader().await?;
            // The leader may have just lost its Lease and exited.
            if self.replicas.signal(leader, signal).is_ok() {
                self.fault_counts.count(name);
                return Ok(leader);
            }
        }
    }
}
