//! The floor: a client that makes only the unavoidable writes, and one status write in each direction. For a
//! standalone Machine that is five writes to bring it up and five to delete it. The floor reads nothing,
//! checks nothing, and would not survive a crash.

mod groups;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use machinist_testkit::{
    DEFAULT_NAMESPACE, JsonClient, Milestone,
    kinds::{MACHINE, NODE, SERVER},
    manifests::{self, CLUSTER_LABEL},
    node,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::fakes::{Fakes, provider_id};

/// Enough calls at once to keep the API server busy.
const CONCURRENCY: usize = 32;
const FINALIZER: &str = "machine.cluster.x-k8s.io";

/// The conditions that Cluster API puts on every Machine, with their values on a healthy Machine.
const CONDITIONS: [(&str, &str); 9] = [
    ("Available", "True"),
    ("Ready", "True"),
    ("BootstrapConfigReady", "True"),
    ("InfrastructureReady", "True"),
    ("NodeHealthy", "True"),
    ("NodeReady", "True"),
    ("Updating", "False"),
    ("Paused", "False"),
    ("Deleting", "False"),
];

pub(crate) struct Floor {
    api: JsonClient,
    fakes: Fakes,
    permits: Semaphore,
}

impl Floor {
    pub(crate) fn new(api: JsonClient, fakes: Fakes) -> Self {
        Self { api, fakes, permits: Semaphore::new(CONCURRENCY) }
    }

    /// Brings up the standalone Machines that the users create. `machines` holds each one's name and Cluster.
    pub(crate) async fn bring_up(&self, machines: &[(String, String)]) -> Result<()> {
        let one = async |(name, cluster): &(String, String)| {
            let (api, labels) = (&self.api, json!({CLUSTER_LABEL: cluster}));
            let uid = self.fakes.recorder.until(MACHINE, name, Milestone::Created).await?.uid;
            api.patch(MACHINE, name, json!({"metadata": {"labels": labels, "finalizers": [FINALIZER]}}))
                .await?;
            let metadata = json!({"labels": labels, "ownerReferences": [MACHINE.owner(name, &uid)]});
            api.patch(SERVER, name, json!({"metadata": metadata})).await?;
            self.join(name, cluster).await
        };
        stream::iter(machines).map(Ok).try_for_each_concurrent(CONCURRENCY, one).await
    }

    /// Removes the standalone Machines that the users delete.
    pub(crate) async fn delete(&self, names: &[String]) -> Result<()> {
        let one = async |name: &String| {
            let (api, recorder) = (&self.api, &self.fakes.recorder);
            recorder.until(MACHINE, name, Milestone::Deleting).await?;
            self.cordon(name).await?;
            api.force_delete(SERVER, name).await?;
            recorder.until(SERVER, name, Milestone::Gone).await?;
            api.force_delete(NODE, name).await?;
            api.patch(MACHINE, name, manifests::no_finalizers()).await.map(drop)
        };
        stream::iter(names).map(Ok).try_for_each_concurrent(CONCURRENCY, one).await
    }

    /// Follows a Machine from its launch until it is available.
    async fn join(&self, name: &str, cluster: &str) -> Result<()> {
        let (api, recorder) = (&self.api, &self.fakes.recorder);
        recorder.until(SERVER, name, Milestone::HasProviderId).await?;
        self.in_turn(api.patch(MACHINE, name, json!({"spec": {"providerID": provider_id(name)}}))).await?;
        recorder.until(NODE, name, Milestone::Ready).await?;
        let annotations = json!({
            CLUSTER_LABEL: cluster, "cluster.x-k8s.io/cluster-namespace": DEFAULT_NAMESPACE, "cluster.x-k8s.io/machine": name,
        });
        self.in_turn(async {
            api.patch(NODE, name, json!({"metadata": {"annotations": annotations}})).await?;
            api.patch(MACHINE, &format!("{name}/status"), running(name)).await.map(drop)
        })
        .await
    }

    /// Cordons the Node, and reports the deletion.
    async fn cordon(&self, name: &str) -> Result<()> {
        self.api.patch(NODE, name, json!({"spec": {"unschedulable": true}})).await?;
        let status = json!({"status": {"phase": "Deleting"}});
        self.api.patch(MACHINE, &format!("{name}/status"), status).await.map(drop)
    }

    async fn in_turn<T>(&self, calls: impl Future<Output = Result<T>>) -> Result<T> {
        let _permit = self.permits.acquire().await?;
        calls.await
    }
}

fn running(name: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let conditions = CONDITIONS.map(|(type_, status)| {
        json!({
            "type": type_, "status": status, "reason": type_, "message": "", "observedGeneration": 2,
            "lastTransitionTime": now,
        })
    });
    json!({"status": {
        "phase": "Running",
        "conditions": conditions,
        "initialization": {"infrastructureProvisioned": true},
        "addresses": node::addresses(name),
        "nodeRef": {"name": name},
        "nodeInfo": node::info(),
        "observedGeneration": 2,
    }})
}
