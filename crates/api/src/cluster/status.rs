use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    condition::Conditions,
    integer,
    schema::{is_default, preserve_unknown_fields},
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
    /// Counts of control-plane Machines. machinist preserves this field, but does not set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub control_plane: Option<Value>,
    /// Counts of worker Machines. machinist preserves this field, but does not set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub workers: Option<Value>,
    /// Deprecated v1beta1 fields. machinist preserves these fields, but does not set them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "preserve_unknown_fields")]
    pub deprecated: Option<Value>,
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
