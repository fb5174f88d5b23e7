//! The MachineHealthCheck: when a Machine counts as unhealthy, and how it is repaired.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    LabelSelector,
    condition::{Conditions, Truth},
    integer,
    machine_deployment::Amount,
    schema::{DNS_NAME, QUALIFIED_NAME, is_default, preserve_unknown_fields},
};

/// Annotation on a Machine, any value: treat it as unhealthy. A MachineHealthCheck must select the Machine.
pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
/// Annotation that the controller sets on a Machine: the API version and the kind of its external remediation request,
/// separated by a space.
pub const REQUEST: &str = "machinist.cluster.x-k8s.io/remediation-request";

/// The default of `checks.nodeStartupTimeoutSeconds`.
pub const DEFAULT_STARTUP_SECONDS: i32 = 600;
/// The lowest value of `checks.nodeStartupTimeoutSeconds`, other than 0.
pub const MIN_STARTUP_SECONDS: i32 = 30;

/// The desired state of a MachineHealthCheck.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineHealthCheck",
    doc = "Finds the unhealthy Machines of a Cluster, and has them repaired.",
    namespaced,
    status = "MachineHealthCheckStatus",
    derive = "PartialEq",
    shortname = "mhc",
    shortname = "mhcs",
    category = "cluster-api",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.expectedMachines"),
    printcolumn(name = "Healthy", type_ = "integer", json_path = ".status.currentHealthy"),
    printcolumn(
        name = "Remediation",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"RemediationAllowed\")].reason"
    ),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Paused\")].status",
        priority = 10
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(self.selector.matchLabels) || \
    !('cluster.x-k8s.io/cluster-name' in self.selector.matchLabels) || \
    self.selector.matchLabels['cluster.x-k8s.io/cluster-name'] == self.clusterName")
    .message("the selector names another Cluster than clusterName"))]
#[serde(rename_all = "camelCase")]
pub struct MachineHealthCheckSpec {
    /// The name of the Cluster whose Machines are checked. The Cluster must be in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a MachineHealthCheck cannot move to another Cluster"))]
    pub cluster_name: String,
    /// Selects the Machines to check. It must not be empty.
    #[x_kube(validation = Rule::new("has(self.matchLabels) && self.matchLabels.size() > 0 || \
        has(self.matchExpressions) && self.matchExpressions.size() > 0")
        .message("must not be empty; to select all Machines, match the label cluster.x-k8s.io/cluster-name"))]
    pub selector: LabelSelector,
    /// What makes a Machine unhealthy. A Machine whose Node has been deleted is always unhealthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Checks,
    /// When and how unhealthy Machines are repaired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remediation: Remediation,
}

/// What makes a Machine unhealthy.
#[derive(Clone, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checks {
    /// How long a Machine may be without its first Node. Defaults to 600. 0 turns this check off.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("self == 0 || self >= 30").message("must be 0, or at least 30"))]
    pub node_startup_timeout_seconds: Option<i32>,
    /// The Machine is unhealthy if its Node has one of these conditions for long enough. There are none by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub unhealthy_node_conditions: Vec<UnhealthyNodeCondition>,
    /// The Machine is unhealthy if it has one of these conditions itself for long enough.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub unhealthy_machine_conditions: Vec<UnhealthyMachineCondition>,
}

/// A condition of a Node, and how long it must last.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnhealthyNodeCondition {
    /// The type of the condition, such as `Ready`.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub type_: String,
    /// The status of the condition, such as `Unknown`.
    #[schemars(length(min = 1))]
    pub status: String,
    /// How long the condition must have this status.
    #[serde(deserialize_with = "integer::nearest_i32")]
    #[schemars(range(min = 0))]
    pub timeout_seconds: i32,
}

/// A condition of a Machine, and how long it must last.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnhealthyMachineCondition {
    /// The type of the condition, such as `InfrastructureReady`.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316), pattern(QUALIFIED_NAME))]
    #[x_kube(validation = Rule::new("!(self in \
        ['Ready', 'Available', 'HealthCheckSucceeded', 'OwnerRemediated', 'ExternallyRemediated'])")
        .message("this condition depends on the result of the check, so it cannot be checked"))]
    pub type_: String,
    /// The status of the condition.
    pub status: Truth,
    /// How long the condition must have this status.
    #[serde(deserialize_with = "integer::nearest_i32")]
    #[schemars(range(min = 0))]
    pub timeout_seconds: i32,
}

/// When and how unhealthy Machines are repaired.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// Repairs happen only while the number of Machines that are not healthy is within this limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trigger_if: TriggerIf,
    /// A template of a request to another controller, which then repairs the Machine. By default, the Machine's owner
    /// replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_ref: Option<TemplateRef>,
}

/// A limit on the number of Machines that are not healthy. Machines that are starting or being deleted count too.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriggerIf {
    /// A count, or a percentage of the selected Machines, which is rounded down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_less_than_or_equal_to: Option<Amount>,
    /// A range such as `[1-3]`, which includes its ends. It overrides `unhealthyLessThanOrEqualTo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), pattern(r"^\[[0-9]+-[0-9]+\]$"))]
    pub unhealthy_in_range: Option<String>,
}

/// A reference to a remediation template in the same namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    /// The template's API group and version.
    #[schemars(
        length(min = 1, max = 317),
        pattern(
            r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[a-z]([-a-z0-9]*[a-z0-9])?$"
        )
    )]
    pub api_version: String,
    /// The template's kind. A request has this kind without `Template`.
    #[schemars(length(min = 1, max = 63), pattern("^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$"))]
    pub kind: String,
    /// The template's name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub name: String,
}

impl TemplateRef {
    /// The kind of the requests that are cloned from the template.
    pub fn request_kind(&self) -> &str {
        self.kind.strip_suffix("Template").unwrap_or(&self.kind)
    }
}

/// The observed state of a MachineHealthCheck.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineHealthCheckStatus {
    /// `RemediationAllowed` says whether repairs may start, and if not, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The number of Machines that are checked.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub expected_machines: Option<i32>,
    /// How many of them have a Node, are not being deleted, and have none of the listed conditions.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub current_healthy: Option<i32>,
    /// How many more Machines may become unhealthy before `triggerIf` stops the repairs.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub remediations_allowed: Option<i32>,
    /// The names of the Machines that are checked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Self::MAX_TARGETS), extend("x-kubernetes-list-type" = "atomic"))]
    pub targets: Vec<String>,
    /// The `metadata.generation` that the controller has acted on.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Deprecated v1beta1 fields. machinist preserves these fields, but does not set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub deprecated: Option<Value>,
}

impl MachineHealthCheckStatus {
    /// The most names that `targets` can store.
    pub const MAX_TARGETS: usize = 10_000;
}
