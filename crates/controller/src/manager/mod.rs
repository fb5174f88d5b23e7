//! The manager. It runs the preflight checks, waits to become the leader, runs the controllers, and releases
//! the Lease at shutdown.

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
    leader::{ElectionConfig, ElectionThread, LeaderFence},
    text::one_line,
};
pub use preflight::for_served_version;
use tokio_util::sync::CancellationToken;
use upstream::UpstreamManager;

use crate::{context::Context, controllers, settings::Settings};

/// Why the manager could not start or had to stop, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

/// Runs the controllers until `shutdown` completes, and then waits for the running reconciles. Fails at once
/// if this process stops being the leader.
pub async fn run(settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), StartError> {
    let stop = CancellationToken::new();
    let mut serving = Box::pin(serve(settings, &stop));
    let result = tokio::select! {
        result = &mut serving => result,
        () = shutdown => {
            tracing::info!("shutting down");
            stop.cancel();
            serving.await
        }
    };
    result.map_err(|message| StartError(one_line(&message)))
}

struct Manager<'a> {
    client: Client,
    is_v1beta1: bool,
    health: Arc<HealthState>,
    fence: LeaderFence,
    upstream: Option<UpstreamManager>,
    election: Option<ElectionThread>,
    stop: &'a CancellationToken,
}

async fn serve(mut settings: Settings, stop: &CancellationToken) -> Result<(), String> {
    if settings.controllers.is_empty() {
        settings.controllers = controllers::names().into_iter().map(String::from).collect();
    }
    let Some(manager) = stop.run_until_cancelled(Manager::prepare(&settings, stop)).await.transpose()? else {
        return Ok(());
    };
    let mut servers = manager.health.listen(&settings).await?;
    let result = tokio::select! {
        result = Box::pin(manager.run_as_leader(settings)) => result,
        message = servers.first_to_end() => Err(message),
    };
    let may_hold_lease = manager.fence.check().is_ok();
    manager.fence.revoke();
    stop.cancel();
    if let Some(election) = manager.election.as_ref().filter(|_| may_hold_lease) {
        election.release().await;
    }
    result
}

impl<'a> Manager<'a> {
    async fn prepare(settings: &Settings, stop: &'a CancellationToken) -> Result<Self, String> {
        settings.check()?;
        if let Some(unknown) =
            settings.controllers.iter().find(|name| !controllers::names().contains(&name.as_str()))
        {
            return Err(format!("there is no controller called {unknown:?}"));
        }
        let fence = LeaderFence::default();
        let client = client::to_management_cluster(settings.config.clone(), fence.clone())?;
        let (client, is_v1beta1) = preflight::check(client, settings).await?;
        let start_election =
            || ElectionThread::start(settings.config.clone(), election_config(settings), fence.clone());
        Ok(Self {
            health: Arc::default(),
            upstream: settings.checks_upstream_lease().then(|| UpstreamManager::watch(&client)),
            election: settings.leader_elect.then(start_election).transpose()?,
            client,
            is_v1beta1,
            fence,
            stop,
        })
    }

    async fn run_as_leader(&self, settings: Settings) -> Result<(), String> {
        let Some(leadership_lost) = self.stop.run_until_cancelled(self.wait_for_leadership()).await else {
            return Ok(());
        };
        let upstream_started = async {
            match &self.upstream {
                Some(upstream) => upstream.wait_until_running().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            message = upstream_started => Err(message),
            message = leadership_lost => Err(message),
            result = self.run_controllers(settings) => result,
        }
    }

    /// Waits until the Cluster API manager is not running and this process is the leader. The Lease is
    /// renewed while the returned future exists. It ends, with the reason, only if this process must stop leading.
    async fn wait_for_leadership(&self) -> impl Future<Output = String> {
        let metrics = &self.health.metrics;
        if let Some(upstream) = &self.upstream {
            let report_conflict = |message: &str| {
                metrics.upstream_conflict.set(1);
                tracing::error!("{message}");
            };
            upstream.wait_until_stopped(report_conflict).await;
            metrics.upstream_conflict.set(0);
        }
        let (health, mut leading) = (self.health.clone(), None);
        if let Some(election) = &self.election {
            leading = Some(election.lead(move || health.set_ready()).await);
        }
        async move {
            match leading {
                Some(leading) => leading.await,
                None => pending().await,
            }
        }
    }

    async fn run_controllers(&self, settings: Settings) -> Result<(), String> {
        let (client, metrics) = (self.client.clone(), self.health.metrics.clone());
        let context =
            Context::new(client, settings, self.is_v1beta1, metrics, &self.fence, self.stop.clone());
        reconcilers::run(Arc::new(context), &self.health).await
    }
}

/// Annotations on the Lease record the holder's version, controllers and namespace. `machinist status` reads
/// them. A process with a different Lease also reads them, to find out whether it would reconcile the same
/// objects.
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
