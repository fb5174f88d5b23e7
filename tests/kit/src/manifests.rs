//! The objects that users and providers write.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    JsonClient,
    kinds::{CLUSTER, NETWORK, PLANE, SECRET},
    merged,
};

/// Names the Cluster that an object belongs to. The kit's Nodes have this label too.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Names the MachineDeployment of a Machine, and of its infrastructure and bootstrap objects.
pub const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
/// Selects a Machine as the next to be deleted when its MachineSet scales down.
pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
/// Asks for a Machine's replacement.
pub const REPLACE: &str = "machinist.cluster.x-k8s.io/replace";
/// The fake provider's finalizer on a Server.
pub const FINALIZER: &str = "provider.example/server";

/// Creates a Cluster whose infrastructure and control plane are ready. Upstream drains and deletes Nodes only
/// in a Cluster that has a control plane.
pub async fn add_cluster(api: &JsonClient, name: &str, kubeconfig: &str) -> Result<()> {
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

/// The name of the Secret with bootstrap data that [`add_cluster`] creates.
pub fn bootstrap_secret(cluster: &str) -> String {
    format!("{cluster}-bootstrap")
}

/// Where a Machine's bootstrap data comes from.
pub enum Bootstrap {
    /// The Machine has no bootstrap data.
    Empty,
    /// From the Secret that [`add_cluster`] creates.
    ClusterSecret,
    /// From the bootstrap config with this reference.
    Config(Value),
}

/// A Machine, or the Machine template of a MachineSet or MachineDeployment.
pub fn machine(cluster: &str, infrastructure: &Value, bootstrap: Bootstrap) -> Value {
    let bootstrap = match bootstrap {
        Bootstrap::Empty => json!({"dataSecretName": ""}),
        Bootstrap::ClusterSecret => json!({"dataSecretName": bootstrap_secret(cluster)}),
        Bootstrap::Config(reference) => json!({"configRef": reference}),
    };
    json!({"spec": {"clusterName": cluster, "bootstrap": bootstrap, "infrastructureRef": infrastructure}})
}

/// A MachineDeployment.
pub fn deployment(cluster: &str, replicas: usize, machine: &Value) -> Value {
    json!({"spec": {"clusterName": cluster, "replicas": replicas, "selector": {}, "template": machine}})
}

/// A MachineHealthCheck that fails any Machine of a MachineDeployment whose Node has not been Ready for
/// `seconds`.
pub fn health_check(cluster: &str, seconds: u64) -> Value {
    let selector = json!({"matchExpressions": [{"key": DEPLOYMENT_LABEL, "operator": "Exists"}]});
    let conditions = ["False", "Unknown"]
        .map(|status| json!({"type": "Ready", "status": status, "timeoutSeconds": seconds}));
    let checks = json!({"unhealthyNodeConditions": conditions});
    json!({"spec": {"clusterName": cluster, "selector": selector, "checks": checks}})
}

/// An object with `content` as its `spec.template`.
pub fn in_template(content: impl Serialize) -> Value {
    json!({"spec": {"template": content}})
}

/// A Server as a user creates it.
pub fn server() -> Value {
    json!({"spec": {"size": "medium", "image": "linux-1.34", "subnet": "private-a", "diskGiB": 100}})
}

/// A Recipe as a user creates it.
pub fn recipe() -> Value {
    json!({"spec": {"role": "worker"}})
}

/// The fields by which a provider reports that an instance runs.
pub fn provisioned(provider_id: &str) -> Value {
    json!({"spec": {"providerID": provider_id}, "status": {"initialization": {"provisioned": true}}})
}

/// Like [`provisioned`], with addresses and the fake provider's finalizer.
pub fn provisioned_server(provider_id: &str, addresses: &Value) -> Value {
    let extra = json!({"metadata": {"finalizers": [FINALIZER]}, "status": {"addresses": addresses}});
    merged(provisioned(provider_id), extra)
}

/// A patch that removes all finalizers.
pub fn no_finalizers() -> Value {
    json!({"metadata": {"finalizers": null}})
}

/// A Pod that has been scheduled.
pub fn pod(node: &str, labels: &Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": pod_spec(node)})
}

/// The status of a Pod that counts towards its PodDisruptionBudget.
pub fn ready_pod() -> Value {
    json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// The spec of a Pod that has been scheduled to `node`.
pub fn pod_spec(node: &str) -> Value {
    json!({"nodeName": node, "containers": [{"name": "app", "image": "registry.example/app:1"}]})
}
