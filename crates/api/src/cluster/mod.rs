//! The Cluster: which Kubernetes cluster a set of Machines joins.

mod status;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use status::{ClusterStatus, Counts, FailureDomain, Initialization, Phase, UpgradeStep};

use crate::{ProviderRef, condition::Gate, integer, schema::preserve_unknown_fields};

/// Stays on a Cluster until its Machines, control plane and infrastructure are gone.
pub const FINALIZER: &str = "cluster.cluster.x-k8s.io";

/// The desired state of a Cluster. Without `infrastructureRef` and `controlPlaneRef`, the Cluster describes a
/// cluster that already exists.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Cluster",
    doc = "A Kubernetes cluster that Machines join. Deleting it deletes its Machines.",
    namespaced,
    status = "ClusterStatus",
    derive = "PartialEq",
    shortname = "cl",
    category = "cluster-api",
    validation = Rule::new("self.metadata.name.size() <= 63")
        .message("the name is used as a label value, so it may have at most 63 characters"),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].status"
    ),
    printcolumn(
        name = "Connected",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"RemoteConnectionProbe\")].status"
    ),
    printcolumn(name = "CP Desired", type_ = "integer", json_path = ".status.controlPlane.desiredReplicas"),
    printcolumn(name = "CP Available", type_ = "integer", json_path = ".status.controlPlane.availableReplicas"),
    printcolumn(name = "W Desired", type_ = "integer", json_path = ".status.workers.desiredReplicas"),
    printcolumn(name = "W Available", type_ = "integer", json_path = ".status.workers.availableReplicas"),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Paused\")].status",
        priority = 10
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(
    validation = Rule::new("has(self.infrastructureRef) || !has(oldSelf.infrastructureRef)")
        .message("infrastructureRef cannot be removed"),
    validation = Rule::new("has(self.controlPlaneRef) || !has(oldSelf.controlPlaneRef)")
        .message("controlPlaneRef cannot be removed")
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Pauses the reconciliation of the Cluster and its Machines, including deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// The cluster's networks, for providers to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_network: Option<Network>,
    /// The endpoint of the cluster's API server. If unset, the controller copies the endpoint from a
    /// provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_endpoint: Option<Endpoint>,
    /// A reference to a control-plane provider's object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_ref: Option<ProviderRef>,
    /// A reference to an infrastructure provider's object, for the infrastructure that the Machines share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_ref: Option<ProviderRef>,
    /// A ClusterClass topology. machinist preserves this field, but does not support it and reports that in
    /// the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub topology: Option<Value>,
    /// Additional conditions that the Cluster must meet to be Available.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["conditionType".into()]))]
    pub availability_gates: Vec<Gate>,
}

/// A cluster's networks.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// The port that the API server binds.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub api_server_port: Option<i32>,
    /// The IP ranges for Pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<Ranges>,
    /// The IP ranges for Services.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Ranges>,
    /// The DNS domain of Services.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub service_domain: Option<String>,
}

/// Ranges of IP addresses.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ranges {
    /// The ranges, such as 10.0.0.0/16.
    #[schemars(length(min = 1, max = 100), inner(length(min = 1, max = 43)))]
    #[x_kube(
        merge_strategy = ListMerge::Atomic,
        validation = Rule::new("self.all(block, isCIDR(block))").message("each must be a CIDR, such as 10.0.0.0/16")
    )]
    pub cidr_blocks: Vec<String>,
}

/// The endpoint of an API server.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Endpoint {
    /// The API server's host name or IP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub host: Option<String>,
    /// The API server's port.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

impl Endpoint {
    /// Whether the endpoint has a host and a port that a Cluster can store.
    pub fn is_complete(&self) -> bool {
        self.host.as_ref().is_some_and(|host| (1..=512).contains(&host.len()))
            && self.port.is_some_and(|port| (1..=65535).contains(&port))
    }
}
