//! The MachineDrainRule: which Pods a drain skips, waits for or evicts, and in which order.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelSelector, integer, schema::is_default};

/// Label on a Pod, which overrides every rule: `skip` or `wait-completed`, in any letter case.
pub const POD_LABEL: &str = "cluster.x-k8s.io/drain";

/// How to drain the selected Pods. If several rules match a Pod, the first rule in alphabetical order
/// applies.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineDrainRule",
    doc = "Changes how some Pods are drained from the Machines of its namespace.",
    namespaced,
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn(name = "Behavior", type_ = "string", json_path = ".spec.drain.behavior"),
    printcolumn(name = "Order", type_ = "string", json_path = ".spec.drain.order"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct MachineDrainRuleSpec {
    /// How to drain the selected Pods.
    #[x_kube(validation = Rule::new("!has(self.order) || self.behavior == 'Drain'")
        .message("order can be set only when behavior is Drain"))]
    pub drain: Drain,
    /// The rule applies to Machines that match any entry. If the list is empty, the rule applies to all
    /// Machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub machines: Vec<MachineSelector>,
    /// The rule applies to Pods that match any entry. If the list is empty, the rule applies to all Pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub pods: Vec<PodSelector>,
}

/// What a drain does with a Pod.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Drain {
    /// `Drain` evicts the Pod. `Skip` ignores the Pod. `WaitCompleted` waits for the Pod to complete, and
    /// does not evict it.
    pub behavior: Behavior,
    /// Pods are evicted after all Pods with a lower order are gone. Defaults to 0.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub order: Option<i32>,
}

/// Whether a drain evicts a Pod, skips it or waits for it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Behavior {
    Drain,
    Skip,
    WaitCompleted,
}

/// Machines that match both selectors.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineSelector {
    /// Selects Machines by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// Selects Machines by the labels of their Cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_selector: LabelSelector,
}

/// Pods that match both selectors.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// Selects Pods by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// Selects Pods by the labels of their namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: LabelSelector,
}
