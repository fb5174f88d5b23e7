//! What the built-in infrastructure kinds share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{condition::Conditions, machine::Address, schema::is_default};

/// The field of a cloud's spec that names the Secret with its credentials.
pub const CREDENTIALS_FIELD: &str = "credentialsSecretName";

/// Spare capacity, which is cheaper and which the cloud may take back.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spot {
    /// The most to pay for an hour, in US dollars, such as `"0.05"`. By default the regular price.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern("^[0-9]+(\\.[0-9]+)?$"))]
    pub max_price: Option<String>,
}

/// What is known of the instances that a built-in template makes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateStatus {
    /// The resources of each one's Node. The autoscaler reads them to scale a group up from zero.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// What each one's Node runs on. The autoscaler reads this too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_info: Option<Platform>,
}

impl TemplateStatus {
    /// Adds the size of the disk that Pods write to, if the spec gives one.
    #[must_use]
    pub fn with_disk(mut self, size_gib: Option<i32>) -> Self {
        self.capacity.extend(size_gib.map(|size| ("ephemeral-storage".into(), format!("{size}Gi"))));
        self
    }
}

/// A Node's platform, in the words of its labels.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Platform {
    /// Such as `amd64` or `arm64`.
    pub architecture: String,
    /// Such as `linux`.
    pub operating_system: String,
}

impl Platform {
    /// Linux, on an architecture that may be spelled as a cloud or `uname` does. None for one that is unknown.
    pub fn linux_on(architecture: &str) -> Option<Self> {
        let architecture = match architecture.to_ascii_lowercase().as_str() {
            "amd64" | "x64" | "x86_64" => "amd64",
            "aarch64" | "arm64" => "arm64",
            _ => return None,
        };
        Some(Self { architecture: architecture.into(), operating_system: "linux".into() })
    }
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
