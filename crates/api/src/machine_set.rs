//! The MachineSet: a number of Machines made from one template.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    LabelSelector,
    condition::Conditions,
    machine::MachineSpec,
    schema::{is_default, preserved},
};

/// Stays on a MachineSet until its Machines are gone.
pub const FINALIZER: &str = "cluster.x-k8s.io/machineset";
/// The most replicas that a group may have. It is as many Nodes as Kubernetes supports.
pub const MAX_REPLICAS: usize = 5000;

/// The Machines that are wanted.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineSet",
    doc = "Keeps a number of Machines made from one template. Deleting it deletes them.",
    namespaced,
    status = "MachineSetStatus",
    derive = "PartialEq",
    shortname = "ms",
    category = "cluster-api",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.availableReplicas"),
    printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.upToDateReplicas"),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Paused\")].status",
        priority = 10
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.template.spec.version")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSetSpec {
    /// The Cluster, in the same namespace, that the Machines join.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a group cannot move to another Cluster"))]
    pub cluster_name: String,
    /// How many Machines there should be. If unset, the controller fills in the present size, or else 1, kept within
    /// the autoscaler's bounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new(format!("self >= 0 && self <= {MAX_REPLICAS}"))
        .message(format!("must be from 0 to {MAX_REPLICAS}").as_str()))]
    pub replicas: Option<i32>,
    /// Which Machines belong. It must match the template's labels. If empty, the controller fills it in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// What each Machine is made from.
    pub template: MachineTemplate,
    /// How new Machines are named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_naming: Naming,
    /// Which Machines go in a scale-down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: Deletion,
}

/// What Machines are made from.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MachineTemplate {
    /// Labels and annotations for each Machine, and for its infrastructure and bootstrap objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// Each Machine's spec, except that its references name templates to clone.
    pub spec: MachineSpec,
}

/// Labels and annotations to hand down.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct TemplateMeta {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// How new Machines are named.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Naming {
    /// Text with `{{ .random }}` in it, and perhaps `{{ .cluster.name }}` and `{{ .machineSet.name }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub template: Option<String>,
}

/// Which Machines go in a scale-down.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Deletion {
    /// Decides between Machines that are otherwise alike. `Random`, the default, goes by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

/// Which of two like Machines goes first.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Order {
    Random,
    Newest,
    Oldest,
}

/// What is known of a group's Machines.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineSetStatus {
    /// The group's state in detail, and what it is waiting for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The selector as text, for the scale subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MachineSetStatus::MAX_SELECTOR_LENGTH))]
    pub selector: Option<String>,
    /// How many Machines there are, with those that are being deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many of them are `Ready`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// How many of them are `Available`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_replicas: Option<i32>,
    /// How many of them are `UpToDate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub up_to_date_replicas: Option<i32>,
    /// The last generation that was reconciled without an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// Fields left over from v1beta1. Kept, but not set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserved")]
    pub deprecated: Option<Value>,
}

impl MachineSetStatus {
    /// The longest selector that can be stored.
    pub const MAX_SELECTOR_LENGTH: usize = 4096;
}
