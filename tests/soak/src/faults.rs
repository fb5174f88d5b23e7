//! What goes wrong with the controller, its API server and its clusters.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use fastrand::Rng;
use machinist_sandbox::{ControlPlane, Daemon};
use machinist_testkit::{Api, Gateway, Line, is_refusal, kinds::LEASE};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{lives::up_to, replicas::Replicas};

/// Longer than a Lease lasts.
const FREEZE: Duration = Duration::from_secs(17);
const TICK: Duration = Duration::from_millis(250);

/// How often each thing has gone wrong.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<Mutex<BTreeMap<&'static str, usize>>>);

impl Tally {
    pub(crate) fn count(&self, fault: &'static str) {
        *self.0.lock().entry(fault).or_default() += 1;
    }

    pub(crate) fn totals(&self) -> BTreeMap<&'static str, usize> {
        self.0.lock().clone()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// `kill -9`. The other copy waits for the Lease to run out.
    Kill,
    /// The same, and the Lease is cleared, so that the next leader meets the last one's calls on their way.
    KillAndSucceed,
    Handover,
    /// The leader stands still until another has taken over, and then goes on.
    Freeze,
    ApiServerRestart,
    Outage(Line),
}

impl Fault {
    /// They are dealt in this order, so that a short run has one of each sort, and from then on shuffled.
    pub(crate) const DECK: [Self; 10] = [
        Self::KillAndSucceed,
        Self::Outage(Line::Cut),
        Self::ApiServerRestart,
        Self::Handover,
        Self::Kill,
        Self::Outage(Line::Hung),
        Self::KillAndSucceed,
        Self::Freeze,
        Self::KillAndSucceed,
        Self::KillAndSucceed,
    ];

    /// The last `calm` lifetimes keep one leader, to show a leak. Their second half has no outage either, because the
    /// end of one wakes every Machine, and would hide one that had been forgotten.
    pub(crate) fn may_strike(self, lifetimes_left: usize, calm: usize) -> bool {
        lifetimes_left > if matches!(self, Self::Outage(_)) { calm / 2 } else { calm }
    }
}

/// What faults strike.
pub(crate) struct Targets<'a> {
    pub api: Api,
    pub plane: &'a ControlPlane,
    /// The controller's own, and its port.
    pub api_server: (Option<Daemon>, u16),
    pub replicas: Replicas,
    pub gateways: Vec<Arc<Gateway>>,
    pub tally: Tally,
}

impl Targets<'_> {
    /// Waits until there is a leader.
    pub(crate) async fn leader(&mut self) -> Result<u32> {
        loop {
            self.api_server.0.iter_mut().try_for_each(Daemon::check)?;
            if let Some(leader) = self.replicas.tend()? {
                return Ok(leader.id());
            }
            sleep(TICK).await;
        }
    }

    /// Lets time pass, with the controller running.
    pub(crate) async fn idle(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            self.replicas.tend()?;
            sleep(TICK).await;
        }
        Ok(())
    }

    pub(crate) async fn strike(&mut self, fault: Fault, dice: &mut Rng) -> Result<()> {
        match fault {
            Fault::Kill => self.signal(Signal::KILL, "kill -9").await.map(drop),
            Fault::KillAndSucceed => {
                self.signal(Signal::KILL, "kill -9").await?;
                match self.api.patch(LEASE, "machinist", json!({"spec": {"holderIdentity": null}})).await {
                    Err(error) if !is_refusal(&error, 404) => Err(error),
                    _ => Ok(()),
                }
            }
            Fault::Handover => self.signal(Signal::TERM, "leaders that handed over").await.map(drop),
            Fault::Freeze => {
                let frozen = self.signal(Signal::STOP, "leaders that froze").await?;
                sleep(FREEZE).await;
                self.replicas.find(frozen).context("the frozen leader has gone")?.signal(Signal::CONT)
            }
            Fault::ApiServerRestart => {
                self.tally.count("API server restarts");
                self.api_server.0 = None;
                self.api_server.0 = Some(self.plane.another_api_server(self.api_server.1)?);
                Ok(())
            }
            Fault::Outage(line) => {
                self.tally.count("workload-cluster outages");
                let gateway = dice.choice(&self.gateways).cloned().context("there is no cluster")?;
                gateway.set(line);
                self.idle(up_to(20_000, dice)).await?;
                gateway.set(Line::Up);
                Ok(())
            }
        }
    }

    async fn signal(&mut self, signal: Signal, name: &'static str) -> Result<u32> {
        loop {
            let leader = self.leader().await?;
            // It may have lost its Lease, and ended, just now.
            if self.replicas.find(leader).is_some_and(|leader| leader.signal(signal).is_ok()) {
                self.tally.count(name);
                return Ok(leader);
            }
        }
    }
}
