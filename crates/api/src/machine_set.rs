//! The MachineSet: a number of Machines made from one template.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    LabelSelector,
    condition::Conditions,
    integer,
    machine::MachineSpec,
    schema::{is_default, preserve_unknown_fields},
    version::VersionCount,
};

/// Stays on a MachineSet until its Machines are gone.
pub const FINALIZER: &str = "cluster.x-k8s.io/machineset";
/// The maximum `replicas` of a MachineSet or MachineDeployment. It equals the number of Nodes that Kubernetes
/// supports.
pub const MAX_REPLICAS: usize = 5000;

/// The desired state of a MachineSet.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineSet",
    doc = "Keeps a number of Machines made from one template. Deleting the MachineSet deletes its Machines.",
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
    /// The name of the Cluster that the Machines join. The Cluster must be in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf")
        .message("a MachineSet or MachineDeployment cannot move to another Cluster"))]
    pub cluster_name: String,
    /// The desired number of Machines. If unset, the controller sets it to the current size, or to 1 if there
    /// is no current size, limited by cluster-autoscaler's minimum and maximum size.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new(format!("self >= 0 && self <= {MAX_REPLICAS}"))
        .message(format!("must be from 0 to {MAX_REPLICAS}").as_str()))]
    pub replicas: Option<i32>,
    /// Selects the Machines to manage. The selector must match the template's labels. If it is empty, the
    /// controller sets it.
    // If it were atomic, the labels that the controller adds would conflict with the next server-side apply.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-map-type" = "granular"))]
    pub selector: LabelSelector,
    /// The template for new Machines.
    pub template: MachineTemplate,
    /// How new Machines are named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_naming: Naming,
    /// Which Machines are deleted first in a scale-down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: Deletion,
}

/// A template for Machines.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MachineTemplate {
    /// Labels and annotations for each Machine, and for its infrastructure and bootstrap objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// The spec of each Machine. Its references name templates, which are cloned for each Machine.
    pub spec: MachineSpec,
}

/// Labels and annotations to propagate to the objects that are created from a template.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub struct TemplateMeta {
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// How new Machines are named.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Naming {
    /// A template for Machine names. It must contain `{{ .random }}`, and may contain `{{ .cluster.name }}`
    /// and `{{ .machineSet.name }}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub template: Option<String>,
}

/// Which Machines are deleted first in a scale-down.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Deletion {
    /// The deletion order of Machines that otherwise have the same priority: `Random`, `Newest` or `Oldest`.
    /// Defaults to `Random`, which orders Machines by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

/// The deletion order of Machines that have the same priority.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Order {
    Random,
    Newest,
    Oldest,
}

/// The observed state of a MachineSet.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineSetStatus {
    /// Conditions that describe the current state, and what the controller is waiting for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The selector as text, for the scale subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MachineSetStatus::MAX_SELECTOR_LENGTH))]
    pub selector: Option<String>,
    /// The number of Machines, including Machines that are being deleted.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The number of Machines that are `Ready`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// The number of Machines that are `Available`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub available_replicas: Option<i32>,
    /// The number of Machines that are `UpToDate`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub up_to_date_replicas: Option<i32>,
    /// The number of Machines of each Kubernetes version, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["version"]))]
    pub versions: Vec<VersionCount>,
    /// The last generation that was reconciled without an error.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// Deprecated v1beta1 fields. machinist preserves these fields, but does not set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub deprecated: Option<Value>,
}

impl MachineSetStatus {
    /// The longest selector that can be stored.
    pub const MAX_SELECTOR_LENGTH: usize = 4096;
}
