use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Deprecated,
    condition::{Conditions, types},
    integer,
    schema::is_default,
    version::VersionCount,
};

/// The observed state of a Cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Conditions that describe the Cluster's current state, and what the controller is waiting for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The provisioning steps that have completed. A completed step is never reset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// The failure domains, such as zones, that the infrastructure provider offers for Machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = FailureDomain::MAX_COUNT),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub failure_domains: Vec<FailureDomain>,
    /// The Cluster's lifecycle phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The last generation that was reconciled without an error.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// The size of the control plane, as its provider reports it. Without a provider, its Machines are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<Counts>,
    /// The number of worker Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers: Option<Counts>,
    /// The v1beta1 conditions, for providers that still read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated>,
}

/// The conditions that change with the Cluster's Machines and groups.
const SUMMARY_CONDITIONS: [&str; 10] = [
    types::AVAILABLE,
    types::CONTROL_PLANE_MACHINES_READY,
    types::CONTROL_PLANE_MACHINES_UP_TO_DATE,
    types::REMEDIATING,
    types::ROLLING_OUT,
    types::SCALING_DOWN,
    types::SCALING_UP,
    types::WORKERS_AVAILABLE,
    types::WORKER_MACHINES_READY,
    types::WORKER_MACHINES_UP_TO_DATE,
];

impl ClusterStatus {
    /// Copies the conditions to their v1beta1 types.
    pub fn update_deprecated(&mut self) {
        Deprecated::update_for_cluster(&mut self.deprecated, &self.conditions);
    }

    /// A copy without the counts and conditions that summarize the Cluster's Machines and groups.
    #[must_use]
    pub fn without_summary(&self) -> Self {
        let mut rest = Self { control_plane: None, workers: None, deprecated: None, ..self.clone() };
        for type_ in SUMMARY_CONDITIONS {
            rest.conditions.remove(type_);
        }
        rest
    }
}

/// Counts of Machines.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// How many there should be.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<i32>,
    /// How many there are, including those that are being deleted.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many are `Ready`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// How many are `Available`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub available_replicas: Option<i32>,
    /// How many are `UpToDate`.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    pub up_to_date_replicas: Option<i32>,
    /// How many have each Kubernetes version, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = VersionCount::MAX_COUNT), extend("x-kubernetes-list-type" = "atomic"))]
    pub versions: Vec<VersionCount>,
    /// The remaining steps of a ClusterClass upgrade. machinist preserves this field, but does not set it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = VersionCount::MAX_COUNT), extend("x-kubernetes-list-type" = "atomic"))]
    pub upgrade_plan: Vec<UpgradeStep>,
}

/// A step of a ClusterClass upgrade.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct UpgradeStep {
    /// The Kubernetes version to upgrade to.
    #[schemars(length(min = 1, max = 256))]
    pub version: String,
}

/// The provisioning steps that have completed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True once the infrastructure that the Machines share exists, or if the Cluster needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_provisioned: Option<bool>,
    /// True once the control plane is initialized.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_initialized: Option<bool>,
}

/// A failure domain, such as a zone.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name that Machines use in `spec.failureDomain`.
    #[schemars(length(min = 1, max = FailureDomain::MAX_NAME_LENGTH))]
    pub name: String,
    /// Whether control-plane Machines may use this failure domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<bool>,
    /// Additional attributes that the provider reports.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

impl FailureDomain {
    /// The most failure domains that a Cluster can store.
    pub const MAX_COUNT: usize = 100;
    /// The longest name that a Cluster or a Machine can store.
    pub const MAX_NAME_LENGTH: usize = 256;
}

/// A Cluster's lifecycle phase.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Phase {
    Pending,
    Provisioning,
    Provisioned,
    Deleting,
    Failed,
    Unknown,
}
