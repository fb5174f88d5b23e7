//! A process's life: check, stand by, reconcile, hand over.

mod gauges;
mod health;
mod preflight;
mod reconcilers;
mod upstream;

use std::{future::pending, sync::Arc};

use health::HealthState;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};
use machinist_api::keys::leader;
use machinist_runtime::{
    client,
    leader::{Election, ElectionConfig, LeaderFence},
    text::one_line,
};
pub use preflight::for_served_version;
use tokio_util::sync::CancellationToken;
use upstream::Upstream;

use crate::{context::Context, controllers, settings::Settings};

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
                tracing::info!("shutting down");
    stop.cancel();
    serving.await
            }
        };
    outcome.map_err(|why| StartError(one_line(&why)))
}

struct Process<'a> {
    client: Client,
    is_v1beta1: bool,
    health: Arc<HealthState>,
    fence: LeaderFence,
    upstream: Option<Upstream>,
    election: Option<Election>,
    stop: &'a CancellationToken,
}

async fn serve(mut settings: Settings, stop: &CancellationToken) -> Result<(), String> {
    if settings.controllers.is_empty() {
        settings.controllers = controllers::names().into_iter().map(String::from).collect();
    }
    let Some(process) = stop.run_until_cancelled(Process::prepare(&settings, stop)).await.transpose()? else {
        return Ok(());
    };
    let mut servers = process.health.listen(&settings).await?;
    let outcome = tokio::select! {
        outcome = Box::pin(process.take_charge(settings)) => outcome,
        why = servers.first_to_end() => Err(why),
    };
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
        if let Some(unknown) =
            settings.controllers.iter().find(|name| !controllers::names().contains(&name.as_str()))
        {
            return Err(format!("there is no controller called {unknown:?}"));
        }
        let connect = |fence| client::to_management_cluster(settings.config.clone(), fence);
        let fence = LeaderFence::default();
        let (client, is_v1beta1) = preflight::check(connect(fence.clone())?, settings).await?;
        let election_client = settings.leader_elect.then(|| connect(LeaderFence::default())).transpose()?;
        Ok(Self {
            health: Arc::default(),
            upstream: settings.yields_to_upstream().then(|| Upstream::watch(&client)),
            election: election_client
                .map(|client| Election::new(client, election_config(settings), fence.clone())),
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
        let metrics = &self.health.metrics;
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
            won = Some((election, election.win(|| self.health.set_ready()).await));
        }
        async move {
            match won {
                Some((election, lease)) => election.keep(lease).await,
                None => pending().await,
            }
        }
    }

    async fn reconcile(&self, settings: Settings) -> Result<(), String> {
        let (client, metrics) = (self.client.clone(), self.health.metrics.clone());
        let context =
            Context::new(client, settings, self.is_v1beta1, metrics, &self.fence, self.stop.clone());
        reconcilers::run(Arc::new(context), &self.health).await
    }
}

/// The Lease says what its holder runs. `machinist status` reads that, and so does a process with another Lease.
fn election_config(settings: &Settings) -> ElectionConfig {
    let (our_namespace, our_controllers) =
        (settings.watched_namespace().to_owned(), settings.controllers.clone());
    let annotations = vec![
        (leader::VERSION.into(), env!("CARGO_PKG_VERSION").into()),
        (leader::CONTROLLERS.into(), our_controllers.join(",")),
        (leader::NAMESPACE.into(), our_namespace.clone()),
    ];
    let overlaps = move |lease: &Lease| {
        let annotation = |key| lease.annotations().get(key).map_or("", String::as_str);
        let (namespace, controllers) = (annotation(leader::NAMESPACE), annotation(leader::CONTROLLERS));
        (namespace.is_empty() || our_namespace.is_empty() || namespace == our_namespace)
            && controllers.split(',').any(|name| our_controllers.iter().any(|ours| ours == name))
    };
    let label = (leader::LABEL, leader::LABEL_VALUE);
    ElectionConfig { lease_name: settings.lease_name(), label, annotations, overlaps: Arc::new(overlaps) }
}
