//! The DisruptionPolicy: when, and how fast, Machines that still work may be replaced.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    LabelSelector, Time, condition::Conditions, integer, machine_deployment::Amount, replacement::Cause,
    schema::is_default,
};

const DURATION: &str = "^(0|([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?)$";

/// The desired state of a DisruptionPolicy.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "machinist.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    plural = "disruptionpolicies",
    doc = "Replaces Machines that have reached an age, and limits when and how fast working Machines are replaced. \
           If several policies select a Machine, all of them must allow its replacement.",
    namespaced,
    status = "DisruptionPolicyStatus",
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Max age", type_ = "string", json_path = ".spec.maxAge"),
    printcolumn(name = "Selected", type_ = "integer", json_path = ".status.selectedMachines"),
    printcolumn(name = "Due", type_ = "integer", json_path = ".status.dueMachines"),
    printcolumn(
        name = "Disruption",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"DisruptionAllowed\")].reason"
    ),
    printcolumn(name = "Next window", type_ = "string", json_path = ".status.nextWindow"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionPolicySpec {
    /// The name of a Cluster in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a DisruptionPolicy cannot move to another Cluster"))]
    pub cluster_name: String,
    /// Selects Machines of the Cluster's MachineDeployments and MachineSets. By default, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: LabelSelector,
    /// A Machine is replaced once it is this old, such as `30d` or `720h`. By default, none is replaced for its age.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), pattern(DURATION))]
    #[x_kube(validation = Rule::new("self.matches('[1-9]')").message("must be above zero"))]
    pub max_age: Option<String>,
    /// How many of the selected Machines may be in replacement at the same time. A percentage is rounded up. Defaults
    /// to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_in_flight: Option<Amount>,
    /// The time from the end of one replacement to the start of the next, such as `10m`. Defaults to `0s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), pattern(DURATION))]
    pub interval: Option<String>,
    /// A replacement starts only in one of these windows. By default, at any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub windows: Option<Vec<Window>>,
}

/// A time of the day, on some days of the week.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
#[x_kube(validation = Rule::new("self.start != self.end")
    .message("start and end must differ; a whole day is from 00:00 to 24:00"))]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which the window opens. By default, every day.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 7), extend("x-kubernetes-list-type" = "atomic"))]
    pub days: Option<Vec<Day>>,
    /// When the window opens, such as `22:00`.
    #[schemars(length(max = 5), pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// When the window closes. A time before `start` is on the next day.
    #[schemars(length(max = 5), pattern("^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub end: String,
    /// The name of a time zone, such as `Europe/Berlin`. Defaults to `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

/// A day of the week.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// The observed state of a DisruptionPolicy.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionPolicyStatus {
    /// `DisruptionAllowed` says whether this policy lets a replacement start now. `MachinesDue` names the Machines
    /// that wait, and what holds them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The number of Machines that the policy selects.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub selected_machines: Option<i32>,
    /// How many of them are due, and wait for their replacement to start.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub due_machines: Option<i32>,
    /// The replacements that have started and have not ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub in_flight: Vec<InFlight>,
    /// When the last replacement ended. The `interval` counts from this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_replacement_ended: Option<Time>,
    /// When the next window opens. Set only while no window is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
    /// The `metadata.generation` that the controller has acted on.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// A replacement that has started and has not ended.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InFlight {
    /// The name of the old Machine.
    pub machine: String,
    /// Its MachineDeployment, or its MachineSet if that has none, as in `MachineDeployment workers`.
    pub group: String,
    /// Why it is replaced.
    pub cause: Cause,
    /// A Machine of that group that was created after this time may be the replacement.
    pub created_after: Time,
}
