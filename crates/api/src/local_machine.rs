//! The LocalMachine: an instance that is a process beside the controller.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, TemplateStatus},
    schema::is_default,
};

/// How the process behaves. It is read once, when the process starts, and cannot say what to run.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LocalMachine",
    doc = "A process beside the controller that acts as a kubelet and runs no containers. For trying and testing.",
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
    /// The instance's ID. The controller sets it, and never picks an instance by it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
    /// How long the instance waits before it registers its Node. 0 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 86400), extend("format" = "int32"))]
    pub boot_seconds: u32,
    /// How long the instance takes to stop when asked. 0 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 86400), extend("format" = "int32"))]
    pub shutdown_seconds: u32,
}

/// What a group's LocalMachines are cloned from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LocalMachineTemplate",
    doc = "What a MachineSet or MachineDeployment clones its LocalMachines from.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct LocalMachineTemplateSpec {
    /// The LocalMachine to clone.
    pub template: Template<LocalMachineSpec>,
}
