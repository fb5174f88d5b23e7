//! A process's life: check, stand by, reconcile, hand over.

use std::{future::pending, sync::Arc};

use kube::Client;
use tokio_util::sync::CancellationToken;

use crate::{
    Context, Controller, Settings, access, client, cluster, crew, election::Election, fence::LeaderFence,
    monitor::Monitor, provider::GroupKind, text::one_line, upstream::Upstream,
};

/// Why the controller cannot start, or cannot go on, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

/// Reconciles until `shutdown` completes, then finishes the passes in flight. It fails at once if another takes over.
pub async fn run(settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), StartError> {
    let stop = CancellationToken::new();
    let mut serving = Box::pin(serve(settings, &stop));
    let outcome = tokio::select! {
        outcome = &mut serving => outcome,
        () = shutdown => {
            stop.cancel();
            serving.await
        }
    };
    outcome.map_err(|why| StartError(one_line(&why)))
}

struct Process<'a> {
    client: Client,
    is_v1beta1: bool,
    monitor: Monitor,
    fence: LeaderFence,
    upstream: Option<Upstream>,
    election: Option<Election>,
    stop: &'a CancellationToken,
}

async fn serve(settings: Settings, stop: &CancellationToken) -> Result<(), String> {
    let Some(process) = stop.run_until_cancelled(Process::prepare(&settings, stop)).await.transpose()? else {
        return Ok(());
    };
    let outcome = Box::pin(process.take_charge(settings)).await;
    let may_hold_lease = process.fence.check().is_ok();
    process.fence.revoke();
    stop.cancel();
    if let Some(election) = process.election.as_ref().filter(|_| may_hold_lease) {
        election.resign().await;
    }
    outcome
}

impl<'a> Process<'a> {
    async fn prepare(settings: &Settings, stop: &'a CancellationToken) -> Result<Self, String> {
        settings.check()?;
        let connect = |fence| client::to_management_cluster(settings.config.clone(), fence);
        let fence = LeaderFence::default();
        let (client, is_v1beta1) = access::check(connect(fence.clone())?, settings).await?;
        let election_client = settings.leader_elect.then(|| connect(LeaderFence::default())).transpose()?;
        Ok(Self {
            monitor: Monitor::start(settings).await?,
            upstream: settings.yields_to_upstream().then(|| Upstream::watch(client.clone())),
            election: election_client.map(|client| Election::new(client, settings, fence.clone())),
            client,
            is_v1beta1,
            fence,
            stop,
        })
    }

    async fn take_charge(&self, settings: Settings) -> Result<(), String> {
        let Some(tenure) = self.stop.run_until_cancelled(self.stand_by()).await else { return Ok(()) };
        let intrusion = async {
            match &self.upstream {
                Some(upstream) => upstream.arrival().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            why = intrusion => Err(why),
            why = tenure => Err(why),
            outcome = self.reconcile(settings) => outcome,
        }
    }

    /// Waits for its turn. What it returns keeps the Lease, and ends only if that is lost.
    async fn stand_by(&self) -> impl Future<Output = String> {
        let metrics = self.monitor.metrics();
        if let Some(upstream) = &self.upstream {
            let complain = |why: &str| {
                metrics.upstream_conflict.set(1);
                tracing::error!("{why}");
            };
            upstream.absence(complain).await;
            metrics.upstream_conflict.set(0);
        }
        let mut won = None;
        if let Some(election) = &self.election {
            won = Some((election, election.win(|| self.monitor.declare_ready()).await));
        }
        async move {
            match won {
                Some((election, lease)) => election.keep(lease).await,
                None => pending().await,
            }
        }
    }

    async fn reconcile(&self, mut settings: Settings) -> Result<(), String> {
        if let Some(name) = settings.local_cluster.as_ref().filter(|_| settings.runs(Controller::Cluster)) {
            cluster::local::ensure(&self.client, name).await?;
        }
        let builtins = settings.builtins.iter_mut();
        let notifications = builtins
            .filter_map(|it| Some((GroupKind::from(&it.resource), it.notifications.take()?)))
            .collect();
        let context = Context::new(
            self.client.clone(),
            settings,
            self.is_v1beta1,
            self.monitor.metrics().clone(),
            self.fence.clone(),
            self.stop.clone(),
        );
        crew::work(&Arc::new(context), notifications, &self.monitor).await;
        Ok(())
    }
}
