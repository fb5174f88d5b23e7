//! The ClusterResourceSet, which applies manifests to workload clusters, and its record for each Cluster.

use std::fmt;

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Cluster, LabelSelector, Time,
    condition::Conditions,
    integer,
    schema::{is_default, preserve_unknown_fields},
};

/// Stays on a ClusterResourceSet until no binding lists it.
pub const FINALIZER: &str = "addons.cluster.x-k8s.io";
/// The type that a Secret must have to be a resource of a set.
pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

/// The desired state of a ClusterResourceSet.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSet",
    doc = "Applies the manifests in ConfigMaps and Secrets to the selected Clusters of its namespace. Deleting \
           it deletes those ConfigMaps and Secrets, and nothing in the workload clusters.",
    namespaced,
    status = "ClusterResourceSetStatus",
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn(
        name = "Applied",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"ResourcesApplied\")].status"
    ),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Paused\")].status",
        priority = 10
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResourceSetSpec {
    /// Selects Clusters by their labels. It must not be empty, and cannot be changed.
    #[schemars(transform = crate::selector::not_empty)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub cluster_selector: LabelSelector,
    /// The ConfigMaps and Secrets that hold the manifests. They are applied in this order.
    #[schemars(length(min = 1, max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<ResourceRef>,
    /// `ApplyOnce` creates the objects that do not exist, once. `Reconcile` also updates the objects, whenever
    /// their ConfigMap or Secret changes. Defaults to `ApplyOnce`, and cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed"))]
    pub strategy: Option<Strategy>,
}

impl ClusterResourceSet {
    /// Whether the set is for this Cluster. An empty selector selects no Cluster.
    pub fn selects(&self, cluster: &Cluster) -> bool {
        let selector = &self.spec.cluster_selector;
        self.metadata.namespace == cluster.metadata.namespace
            && !is_default(selector)
            && selector.matches(cluster.labels())
    }
}

/// When a set's resources are applied.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Strategy {
    #[default]
    ApplyOnce,
    Reconcile,
}

/// A ConfigMap or a Secret in the set's namespace. Each of its values holds manifests, in YAML or JSON.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct ResourceRef {
    /// `ConfigMap`, or `Secret`. A Secret must have the type `addons.cluster.x-k8s.io/resource-set`.
    pub kind: ResourceKind,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

/// The kind of a resource.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum ResourceKind {
    Secret,
    ConfigMap,
}

/// The observed state of a ClusterResourceSet.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResourceSetStatus {
    /// `ResourcesApplied` names each resource that is not applied to a Cluster, and says why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The generation that `ResourcesApplied` describes.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// Deprecated v1beta1 fields. machinist preserves these fields, but does not set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub deprecated: Option<Value>,
}

/// What has been applied to one Cluster.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSetBinding",
    doc = "Records which resources of which ClusterResourceSets have been applied to the Cluster of the same \
           name. The controller creates it. Deleting it makes the controller apply them again.",
    namespaced,
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResourceSetBindingSpec {
    /// The name of the Cluster.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a binding cannot move to another Cluster"))]
    pub cluster_name: String,
    /// An entry for each set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub bindings: Vec<SetRecord>,
}

impl ClusterResourceSetBinding {
    /// The entry for the set with this name.
    pub fn record_of(&self, set: &str) -> Option<&SetRecord> {
        self.spec.bindings.iter().find(|record| record.cluster_resource_set_name == set)
    }
}

/// What has been applied of one set.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetRecord {
    /// The name of the set.
    #[schemars(length(min = 1, max = 253))]
    pub cluster_resource_set_name: String,
    /// An entry for each resource that has been tried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = SetRecord::MAX_RESOURCES), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<ResourceRecord>,
}

impl SetRecord {
    /// The most resources that an entry can store.
    pub const MAX_RESOURCES: usize = 100;
}

/// Whether one resource has been applied.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRecord {
    /// The resource.
    #[serde(flatten)]
    pub resource: ResourceRef,
    /// Whether all of its objects have been applied.
    pub applied: bool,
    /// A hash of the content that was tried last.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub hash: Option<String>,
    /// When `applied` or `hash` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_time: Option<Time>,
}
