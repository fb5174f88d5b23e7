//! The Cluster that stands for the management cluster itself. It is made whenever it is absent.

use std::sync::Arc;

use kube::{Api, Client, api::PostParams};
use machinist_api::{Cluster, Name, cluster::ClusterSpec};
use tokio::time::sleep;

use crate::{
    Context,
    error::{describe, is_not_found},
    queue::backoff,
};

/// True if it exists afterwards, and false if its namespace is being deleted.
pub(crate) async fn ensure(client: &Client, name: &Name) -> Result<bool, String> {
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

/// Makes it again each time that it has gone, until shutdown.
pub(crate) async fn keep(context: Arc<Context>, name: Name) {
    let work = async {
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
            context.router.cluster_gone.notified().await;
        }
    };
    context.shutdown.run_until_cancelled(work).await;
}
