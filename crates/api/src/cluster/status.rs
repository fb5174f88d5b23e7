use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    condition::Conditions,
    schema::{is_default, preserved},
};

/// What is known of a Cluster.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The Cluster's state in detail, and what it is waiting for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// Milestones of provisioning. They never go back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// The places that the infrastructure provider offers for Machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = FailureDomain::MAX_COUNT),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub failure_domains: Vec<FailureDomain>,
    /// The Cluster's state in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The last generation that was reconciled without an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// Counts of control-plane Machines. Kept, but not set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserved")]
    pub control_plane: Option<Value>,
    /// Counts of worker Machines. Kept, but not set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserved")]
    pub workers: Option<Value>,
    /// Fields left over from v1beta1. Kept, but not set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserved")]
    pub deprecated: Option<Value>,
}

/// Milestones of provisioning.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// What the Machines share exists, or there is nothing to share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_provisioned: Option<bool>,
    /// The control plane has come up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_initialized: Option<bool>,
}

/// A zone, or the like.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name that Machines use for it.
    #[schemars(length(min = 1, max = FailureDomain::MAX_NAME_LENGTH))]
    pub name: String,
    /// Whether it suits control-plane Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<bool>,
    /// Whatever else the provider says about it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

impl FailureDomain {
    /// The most failure domains that a Cluster can store.
    pub const MAX_COUNT: usize = 100;
    /// The longest name that a Cluster or a Machine can store.
    pub const MAX_NAME_LENGTH: usize = 256;
}

/// A Cluster's state in one word.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Phase {
    Pending,
    Provisioning,
    Provisioned,
    Deleting,
    Failed,
    Unknown,
}
