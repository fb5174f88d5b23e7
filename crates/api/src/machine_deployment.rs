//! The MachineDeployment: a group of Machines that follows its template by replacing them.

use std::borrow::Cow;

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    machine_set::{MachineSetSpec, MachineSetStatus},
    schema::is_default,
};

/// Stays on a MachineDeployment until its MachineSets are gone.
pub const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";

/// The Machines that are wanted, and how to get from one template to the next.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineDeployment",
    doc = "Keeps a number of Machines, and replaces them when its template changes. Deleting it deletes them.",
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
    /// When and how Machines are exchanged for new ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// Limits on replacing Machines that have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remediation: Remediation,
    /// Stops rollouts. The group still scales.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

/// When and how Machines are exchanged for new ones.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Rollout {
    /// Once this time has passed, MachineSets that are older than it are replaced, even if the template is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Time>,
    /// `RollingUpdate` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

/// How Machines are exchanged for new ones.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    /// `RollingUpdate` deletes old Machines itself. `OnDelete` waits for someone else to.
    #[serde(rename = "type")]
    pub type_: StrategyType,
    /// The pace of a `RollingUpdate`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolling_update: RollingUpdate,
}

/// Who deletes old Machines.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum StrategyType {
    RollingUpdate,
    OnDelete,
}

/// The pace of a rolling update.
#[derive(Clone, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("!has(self.maxSurge) || self.maxSurge != 0 || has(self.maxUnavailable) && self.maxUnavailable != 0")
    .message("maxSurge and maxUnavailable cannot both be 0"))]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many Machines there may be beyond `replicas`. A percentage is rounded up. 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<Amount>,
    /// How many fewer than `replicas` may be available. A percentage is rounded down. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
}

/// Limits on replacing Machines that have failed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// How many Machines of a MachineSet may be in replacement at once. A percentage is rounded up. All by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<Amount>,
}

/// A number of Machines.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    /// This many.
    Count(i64),
    /// A share of `replicas`, such as `25%`.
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

/// What is known of a MachineDeployment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MachineDeploymentStatus {
    /// The fields that a MachineSet has too.
    #[serde(flatten)]
    pub group: MachineSetStatus,
    /// The group's state in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
}

/// A MachineDeployment's state in one word.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Phase {
    ScalingUp,
    ScalingDown,
    Running,
    Failed,
    Unknown,
}
