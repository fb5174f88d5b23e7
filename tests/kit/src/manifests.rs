//! The objects that users and providers write.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Api,
    kinds::{CLUSTER, NETWORK, PLANE, SECRET},
};

/// Says which Cluster an object belongs to. On the stage, Nodes have it too.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// The provider's, on a Server.
pub const FINALIZER: &str = "provider.example/server";

/// Makes a Cluster whose providers are done. Upstream drains and deletes Nodes only where there is a control plane.
pub async fn add_cluster(api: &Api, name: &str, kubeconfig: &str) -> Result<()> {
    let done = json!({
        "spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}},
        "status": {
            "externalManagedControlPlane": true,
            "initialization": {"provisioned": true, "controlPlaneInitialized": true},
        },
    });
    for kind in [NETWORK, PLANE] {
        api.apply(kind, name, done.clone()).await?;
    }
    for (secret, value) in [("kubeconfig", kubeconfig), ("bootstrap", "#cloud-config")] {
        let content = json!({"metadata": {"labels": {CLUSTER_LABEL: name}}, "stringData": {"value": value}});
        api.apply(SECRET, &format!("{name}-{secret}"), content).await?;
    }
    let spec =
        json!({"infrastructureRef": NETWORK.reference(name), "controlPlaneRef": PLANE.reference(name)});
    api.create(CLUSTER, name, json!({"spec": spec})).await.map(drop)
}

/// A Machine, or a group's template for one. Without a bootstrap object, it names the Cluster's Secret.
pub fn machine(cluster: &str, infrastructure: &Value, bootstrap: Option<Value>) -> Value {
    let bootstrap = bootstrap.map_or_else(
        || json!({"dataSecretName": format!("{cluster}-bootstrap")}),
        |reference| json!({"configRef": reference}),
    );
    json!({"spec": {"clusterName": cluster, "bootstrap": bootstrap, "infrastructureRef": infrastructure}})
}

/// A MachineDeployment.
pub fn deployment(cluster: &str, replicas: usize, machine: &Value) -> Value {
    json!({"spec": {"clusterName": cluster, "replicas": replicas, "selector": {}, "template": machine}})
}

/// A provider's template.
pub fn template(object: &Value) -> Value {
    json!({"spec": {"template": object}})
}

/// A Server, as a user asks for it.
pub fn server() -> Value {
    json!({"spec": {"size": "medium", "image": "linux-1.34", "subnet": "private-a", "diskGiB": 100}})
}

/// The provider's patch that says that a Server runs.
pub fn provisioned(provider_id: &str, addresses: &Value) -> Value {
    json!({
        "metadata": {"finalizers": [FINALIZER]},
        "spec": {"providerID": provider_id},
        "status": {"initialization": {"provisioned": true}, "addresses": addresses},
    })
}

/// The patch that lets an object go.
pub fn released() -> Value {
    json!({"metadata": {"finalizers": null}})
}

/// A Pod that has been scheduled.
pub fn pod(node: &str, labels: &Value) -> Value {
    let container = json!({"name": "app", "image": "registry.example/app:1"});
    json!({"metadata": {"labels": labels}, "spec": {"nodeName": node, "containers": [container]}})
}
