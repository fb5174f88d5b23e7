//! The MachineDrainRule: which Pods a drain leaves, awaits, or evicts in which order.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelSelector, schema::is_default};

/// Label on a Pod, which overrides every rule: `skip` or `wait-completed`, in any letter case.
pub const POD_LABEL: &str = "cluster.x-k8s.io/drain";

/// What to do with which Pods. Of the rules that match a Pod, the first by name counts.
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
    /// What to do.
    #[x_kube(validation = Rule::new("!has(self.order) || self.behavior == 'Drain'")
        .message("order goes only with the behavior Drain"))]
    pub drain: Drain,
    /// The rule applies to Machines that match any entry. To all, if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub machines: Vec<MachineSelector>,
    /// The rule applies to Pods that match any entry. To all, if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub pods: Vec<PodSelector>,
}

/// What a drain does with a Pod.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Drain {
    /// `Drain` evicts it, `Skip` leaves it, and `WaitCompleted` waits for it to end by itself.
    pub behavior: Behavior,
    /// Pods are evicted once those of every lower order have gone. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<i32>,
}

/// Whether a Pod is evicted, left or awaited.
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
    /// On the Machine's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// On its Cluster's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_selector: LabelSelector,
}

/// Pods that match both selectors.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// On the Pod's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// On its namespace's labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_selector: LabelSelector,
}
