//! The local Cluster, which represents the management cluster itself. It is created whenever it is missing.

use std::sync::Arc;

use kube::{Api, Client, api::PostParams};
use machinist_api::{Cluster, Name, cluster::ClusterSpec};
use machinist_runtime::{
    client::without_throttling_errors,
    clock::backoff,
    error::{describe, is_not_found},
};
use tokio::{sync::Notify, time::sleep};

use crate::{context::Context, settings::CLUSTER_CONTROLLER};

/// Creates the local Cluster before anything is reconciled, so that a failure stops the startup.
pub(crate) async fn prepare(context: &Context) -> Result<(), String> {
    if let Some(name) =
        context.settings.local_cluster.as_ref().filter(|_| context.settings.runs(CLUSTER_CONTROLLER))
    {
        ensure(&without_throttling_errors(&context.client), name).await?;
    }
    Ok(())
}

/// Creates the Cluster if it is missing. Returns true if the Cluster exists afterwards, and false if its
/// namespace is being deleted.
async fn ensure(client: &Client, name: &Name) -> Result<bool, String> {
    let clusters = Api::<Cluster>::namespaced(client.clone(), &name.namespace);
    // Upstream's schema refuses an empty spec.
    let cluster = Cluster::new(&name.name, ClusterSpec { paused: Some(false), ..ClusterSpec::default() });
    let outcome = match clusters.get_metadata(&name.name).await {
        Err(error) if is_not_found(&error) => {
            clusters.create(&PostParams::default(), &cluster).await.map(drop)
        }
        other => other.map(drop),
    };
    match outcome {
        Ok(()) | Err(kube::Error::SerdeError(_)) => Ok(true),
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(true),
        Err(kube::Error::Api(status))
            if status
                .details
                .iter()
                .flat_map(|it| &it.causes)
                .any(|it| it.reason == "NamespaceTerminating") =>
        {
            Ok(false)
        }
        Err(error) => Err(format!("cannot create Cluster {name}: {}", describe(&error))),
    }
}

/// Creates the local Cluster again each time that it is deleted. Runs until shutdown.
pub(super) async fn recreate_when_deleted(context: Arc<Context>, name: Name) {
    let changed = Arc::new(Notify::new());
    context.clusters.on_any_change(&changed, Notify::notify_one);
    loop {
        let mut failures = 0;
        while context.clusters.get(&name).is_none() {
            match ensure(&context.client, &name).await {
                Ok(true) => break,
                Ok(false) => {}
                Err(cause) => tracing::warn!(cause, "the local Cluster is missing"),
            }
            sleep(backoff(failures)).await;
            failures = failures.saturating_add(1);
        }
        changed.notified().await;
    }
}
