//! The MachineDeployment: a set of Machines that are replaced when their template changes.

use std::borrow::Cow;

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Time, integer,
    machine_set::{MachineSetSpec, MachineSetStatus},
    schema::is_default,
};

/// Stays on a MachineDeployment until its MachineSets are gone.
pub const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";

/// The desired state of a MachineDeployment.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineDeployment",
    doc = "Keeps a number of Machines, and replaces them when its template changes. Deleting the \
           MachineDeployment deletes its Machines.",
    namespaced,
    status = "MachineDeploymentStatus",
    derive = "PartialEq",
    shortname = "md",
    category = "cluster-api",
    validation = Rule::new("self.metadata.name.size() <= 63")
        .message("the name is used as a label value, so it may have at most 63 characters"),
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].status"
    ),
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
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.template.spec.version")
)]
pub struct MachineDeploymentSpec {
    /// The fields that a MachineSet has too.
    #[serde(flatten)]
    pub group: MachineSetSpec,
    /// When and how old Machines are replaced with new Machines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// Limits on replacing Machines that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remediation: Remediation,
    /// Pauses rollouts. Scaling continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

/// When and how old Machines are replaced with new Machines.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Rollout {
    /// After this time, MachineSets that were created before this time are replaced, even if the template has
    /// not changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Time>,
    /// The rollout strategy. Defaults to `RollingUpdate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

/// How old Machines are replaced with new Machines.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    /// With `RollingUpdate`, the controller deletes old Machines. With `OnDelete`, the controller replaces an
    /// old Machine only after someone else deletes it.
    #[serde(rename = "type")]
    pub type_: StrategyType,
    /// The limits for the `RollingUpdate` strategy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolling_update: RollingUpdate,
}

/// The type of a rollout strategy.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum StrategyType {
    RollingUpdate,
    OnDelete,
}

/// The limits for a rolling update.
#[derive(Clone, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("!has(self.maxSurge) || self.maxSurge != 0 || has(self.maxUnavailable) && self.maxUnavailable != 0")
    .message("maxSurge and maxUnavailable cannot both be 0"))]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// The maximum number of Machines above `replicas`. A percentage is rounded up. Defaults to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<Amount>,
    /// How far the number of available Machines may fall below `replicas`. A percentage is rounded down.
    /// Defaults to 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
}

/// Limits on replacing Machines that have failed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// How many Machines are repaired at the same time. A repair lasts until the replacement is available. A
    /// percentage is rounded up. Defaults to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<Amount>,
}

/// A number of Machines.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    /// An absolute number.
    Count(#[serde(deserialize_with = "integer::nearest")] i64),
    /// A percentage of `replicas`, such as `25%`.
    Percentage(String),
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')",
                "message": "must be a count such as 2, or a percentage such as 25%",
            }],
        })
    }
}

/// The observed state of a MachineDeployment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MachineDeploymentStatus {
    /// The fields that a MachineSet has too.
    #[serde(flatten)]
    pub group: MachineSetStatus,
    /// The MachineDeployment's lifecycle phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

/// A MachineDeployment's lifecycle phase.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Phase {
    ScalingUp,
    ScalingDown,
    Running,
    Failed,
    Unknown,
}
