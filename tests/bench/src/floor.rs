//! The floor: a client that makes only the unavoidable writes and one status write, which is five writes to
//! bring a Machine up and five to delete it. The floor reads nothing, checks nothing, and would not survive a
//! crash.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use machinist_testkit::{
    DEFAULT_NAMESPACE, JsonClient, Milestone, Recorder,
    kinds::{MACHINE, NODE, SERVER},
    manifests::{self, CLUSTER_LABEL},
    node,
};
use serde_json::{Value, json};

use crate::fakes::provider_id;

/// Enough to keep the API server busy.
const CONCURRENCY: usize = 32;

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
    pub api: JsonClient,
    pub recorder: Recorder,
}

impl Floor {
    /// `machines` holds each Machine's name and Cluster.
    pub(crate) async fn bring_up(&self, machines: &[(String, String)]) -> Result<()> {
        let one = async |(name, cluster): &(String, String)| {
            let (Self { api, recorder }, labels) = (self, json!({CLUSTER_LABEL: cluster}));
            let owner = MACHINE.owner(name, &recorder.until(MACHINE, name, Milestone::Created).await?.uid);
            let metadata = json!({"labels": labels, "finalizers": ["machine.cluster.x-k8s.io"]});
            api.patch(MACHINE, name, json!({"metadata": metadata})).await?;
            api.patch(SERVER, name, json!({"metadata": {"labels": labels, "ownerReferences": [owner]}}))
                .await?;
            recorder.until(SERVER, name, Milestone::HasProviderId).await?;
            api.patch(MACHINE, name, json!({"spec": {"providerID": provider_id(name)}})).await?;
            recorder.until(NODE, name, Milestone::Created).await?;
            let annotations = json!({
                CLUSTER_LABEL: cluster, "cluster.x-k8s.io/cluster-namespace": DEFAULT_NAMESPACE, "cluster.x-k8s.io/machine": name,
            });
            api.patch(NODE, name, json!({"metadata": {"annotations": annotations}})).await?;
            api.patch(MACHINE, &format!("{name}/status"), running(name)).await.map(drop)
        };
        stream::iter(machines).map(Ok).try_for_each_concurrent(CONCURRENCY, one).await
    }

    pub(crate) async fn delete(&self, names: &[String]) -> Result<()> {
        let one = async |name: &String| {
            let Self { api, recorder } = self;
            recorder.until(MACHINE, name, Milestone::Deleting).await?;
            api.patch(NODE, name, json!({"spec": {"unschedulable": true}})).await?;
            api.patch(MACHINE, &format!("{name}/status"), json!({"status": {"phase": "Deleting"}})).await?;
            api.force_delete(SERVER, name).await?;
            recorder.until(SERVER, name, Milestone::Gone).await?;
            api.force_delete(NODE, name).await?;
            api.patch(MACHINE, name, manifests::no_finalizers()).await.map(drop)
        };
        stream::iter(names).map(Ok).try_for_each_concurrent(CONCURRENCY, one).await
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
