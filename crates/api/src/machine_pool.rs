//! The MachinePool, which machinist does not support. `clusterctl describe` and Cluster API's providers fail
//! without its CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition::Conditions, schema::is_default};

/// machinist preserves the spec, but does not act on it.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachinePool",
    doc = "machinist does not reconcile MachinePools, and says so in the status. The kind exists because other \
           tools list it.",
    namespaced,
    status = "MachinePoolStatus",
    derive = "PartialEq",
    shortname = "mp",
    category = "cluster-api",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct MachinePoolSpec {
    /// The name of the pool's Cluster.
    #[serde(default)]
    pub cluster_name: String,
}

/// machinist sets one condition, and preserves the rest.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct MachinePoolStatus {
    /// `Available` says that nothing reconciles the pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}
