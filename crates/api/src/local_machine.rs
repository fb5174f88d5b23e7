//! The LocalMachine: an instance that is a process on the controller's host.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, TemplateStatus},
    schema::is_default,
};

/// The behavior of the process. The spec is read only when the process starts, and cannot choose which
/// program runs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LocalMachine",
    doc = "A process on the controller's host that acts as a kubelet but runs no containers. \
           Use it for demos and tests.",
    namespaced,
    status = "BuiltinStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn(name = "Provider ID", type_ = "string", json_path = ".spec.providerID"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct LocalMachineSpec {
    /// The instance's provider ID. The controller sets this field, and never uses it as proof of which
    /// instance it owns.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
    /// How many seconds the instance waits before it registers its Node. Defaults to 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 86400), extend("format" = "int32"))]
    pub boot_seconds: u32,
    /// How many seconds the instance takes to shut down gracefully. Defaults to 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 86400), extend("format" = "int32"))]
    pub shutdown_seconds: u32,
}

/// A template from which LocalMachines are cloned.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LocalMachineTemplate",
    doc = "A template from which a MachineSet or MachineDeployment clones its LocalMachines.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct LocalMachineTemplateSpec {
    /// The LocalMachine to clone.
    pub template: Template<LocalMachineSpec>,
}
