//! What the built-in infrastructure kinds share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition::Conditions, machine::Address, schema::is_default};

/// What is known of the instances that a built-in template makes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct TemplateStatus {
    /// The resources of each one's Node. The autoscaler reads them to scale a group up from zero.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
}

/// What is known of a built-in actuator's instance.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct BuiltinStatus {
    /// `Ready` says whether the instance runs, and if not, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// Milestones of provisioning. They never go back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// The instance's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
}

/// Milestones of provisioning.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Initialization {
    /// The instance has been seen running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provisioned: bool,
}
