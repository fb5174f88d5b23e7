//! The floor: a client that makes only the writes that cannot be avoided, and one status, which is five each way. It
//! reads nothing, checks nothing, and would not survive a crash.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use machinist_testkit::{
    Api, Journal, Mark,
    kinds::{MACHINE, NAMESPACE, NODE, SERVER},
    manifests::{self, CLUSTER_LABEL},
    node,
};
use serde_json::{Value, json};

use crate::cast::provider_id;

/// Enough to keep the API server busy.
const AT_ONCE: usize = 32;

/// Those that Cluster API puts on every Machine, with their values while all is well.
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
    pub api: Api,
    pub journal: Journal,
}

impl Floor {
    /// `machines` holds each one's name and Cluster.
    pub(crate) async fn bring_up(&self, machines: &[(String, String)]) -> Result<()> {
        let one = async |(name, cluster): &(String, String)| {
            let (Self { api, journal }, labels) = (self, json!({CLUSTER_LABEL: cluster}));
            let owner = MACHINE.owner(name, &journal.until(MACHINE, name, Mark::Created).await?.uid);
            let claimed = json!({"labels": labels, "finalizers": ["machine.cluster.x-k8s.io"]});
            api.patch(MACHINE, name, json!({"metadata": claimed})).await?;
            api.patch(SERVER, name, json!({"metadata": {"labels": labels, "ownerReferences": [owner]}}))
                .await?;
            journal.until(SERVER, name, Mark::Identified).await?;
            api.patch(MACHINE, name, json!({"spec": {"providerID": provider_id(name)}})).await?;
            journal.until(NODE, name, Mark::Created).await?;
            let marks = json!({
                CLUSTER_LABEL: cluster, "cluster.x-k8s.io/cluster-namespace": NAMESPACE, "cluster.x-k8s.io/machine": name,
            });
            api.patch(NODE, name, json!({"metadata": {"annotations": marks}})).await?;
            api.patch(MACHINE, &format!("{name}/status"), running(name)).await.map(drop)
        };
        stream::iter(machines).map(Ok).try_for_each_concurrent(AT_ONCE, one).await
    }

    pub(crate) async fn delete(&self, names: &[String]) -> Result<()> {
        let one = async |name: &String| {
            let Self { api, journal } = self;
            journal.until(MACHINE, name, Mark::Deleting).await?;
            api.patch(NODE, name, json!({"spec": {"unschedulable": true}})).await?;
            api.patch(MACHINE, &format!("{name}/status"), json!({"status": {"phase": "Deleting"}})).await?;
            api.delete(SERVER, name).await?;
            journal.until(SERVER, name, Mark::Gone).await?;
            api.delete(NODE, name).await?;
            api.patch(MACHINE, name, manifests::released()).await.map(drop)
        };
        stream::iter(names).map(Ok).try_for_each_concurrent(AT_ONCE, one).await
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
