//! What a kubelet writes.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};

use crate::{items, kinds::NODE, manifests::CLUSTER_LABEL, merged};

/// A label on a Node or a Pod, which names the instance that it runs on.
pub const INSTANCE_LABEL: &str = "provider.example/instance";
/// The number of images that a kubelet lists by default. The list is most of a real Node's size.
pub const MAX_IMAGES: usize = 50;

const HEALTHY_CONDITIONS: [(&str, &str); 4] =
    [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];

/// A healthy Node with only the fields that the scheduler and a Machine controller need.
pub fn minimal(provider_id: &str) -> Value {
    let conditions = HEALTHY_CONDITIONS.map(|(type_, status)| json!({"type": type_, "status": status}));
    let status = json!({"conditions": conditions, "capacity": {"pods": "110"}});
    json!({"spec": {"providerID": provider_id}, "status": status})
}

/// The Node of one instance, with the size of a real Node.
pub struct Node<'a> {
    /// The Node's name.
    pub name: &'a str,
    /// The Cluster that the Node joins.
    pub cluster: &'a str,
    /// The Node's provider ID.
    pub provider_id: &'a str,
    /// The value of [`INSTANCE_LABEL`].
    pub instance: &'a str,
    /// How many container images the Node lists.
    pub images: usize,
}

impl Node<'_> {
    /// The Node as its kubelet registers it.
    pub fn manifest(&self) -> Value {
        let resources = json!({"cpu": "4", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "110"});
        let image = |number: usize| {
            let name = format!("registry.example/team/service-{number}");
            let names = [format!("{name}@sha256:{number:064}"), format!("{name}:v1.{number}.0")];
            json!({"names": names, "sizeBytes": 100_000_000 + number})
        };
        let labels = json!({
            CLUSTER_LABEL: self.cluster,
            INSTANCE_LABEL: self.instance,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": "medium",
            "topology.kubernetes.io/region": "north",
            "topology.kubernetes.io/zone": "north-a",
        });
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"providerID": self.provider_id},
            "status": {
                "addresses": addresses(self.name),
                "allocatable": resources,
                "capacity": resources,
                "conditions": conditions("True"),
                "images": (0..self.images).map(image).collect::<Value>(),
                "nodeInfo": info(),
            },
        })
    }
}

/// The addresses of the Node or instance with this name.
pub fn addresses(name: &str) -> Value {
    json!([{"type": "Hostname", "address": name}, {"type": "InternalDNS", "address": format!("{name}.internal")}])
}

/// Every Node's `status.nodeInfo`.
pub fn info() -> Value {
    let id = "ec2b7c5e-41d0-4f7a-9d35-0c6f1e8a2b94";
    json!({
        "architecture": "amd64", "bootID": id, "containerRuntimeVersion": "containerd://2.1.4",
        "kernelVersion": "6.12.0", "kubeProxyVersion": "", "kubeletVersion": "v1.34.3", "machineID": id,
        "operatingSystem": "linux", "osImage": "Linux", "systemUUID": id,
    })
}

/// A patch of a Node's status that changes only the times of its heartbeat.
pub fn heartbeat() -> Value {
    with_ready("True")
}

/// A patch of a Node's status that sets its condition `Ready`.
pub fn with_ready(status: &str) -> Value {
    json!({"status": {"conditions": conditions(status)}})
}

/// The status of a Node that has just registered. Cluster API's health checks count from `lastTransitionTime`.
pub fn not_ready_yet() -> Value {
    let since = json!({"lastTransitionTime": Timestamp::now().to_string()});
    let conditions = conditions("False");
    let conditions: Vec<_> = items(&conditions).iter().map(|it| merged(it.clone(), since.clone())).collect();
    json!({"status": {"conditions": conditions}})
}

/// A Node's Lease, just renewed.
pub fn lease(name: &str, node_uid: &str) -> Value {
    let owner = json!({"metadata": {"ownerReferences": [NODE.owner(name, node_uid)]}});
    merged(merged(owner, json!({"spec": {"holderIdentity": name}})), lease_renewal(40, Timestamp::now()))
}

/// The fields of a Lease that was renewed at `time` and lasts for `seconds`.
pub fn lease_renewal(seconds: u64, time: Timestamp) -> Value {
    json!({"spec": {"leaseDurationSeconds": seconds, "renewTime": MicroTime(time)}})
}

fn conditions(ready: &str) -> Value {
    let condition = |(type_, healthy)| {
        let status = if type_ == "Ready" { ready } else { healthy };
        json!({
            "type": type_, "status": status, "reason": "KubeletIsWell", "message": "the kubelet has no complaint",
            "lastHeartbeatTime": Timestamp::now().to_string(), "lastTransitionTime": "2020-01-01T00:00:00Z",
        })
    };
    HEALTHY_CONDITIONS.into_iter().map(condition).collect()
}
