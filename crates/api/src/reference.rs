use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::DNS_NAME;

/// A reference to a provider's object in the same namespace. The API version is read from the contract labels
/// on the object's CRD.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderRef {
    /// The object's API group, without a version.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub api_group: String,
    /// The object's kind.
    #[schemars(length(min = 1, max = 63), pattern("^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$"))]
    pub kind: String,
    /// The object's name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub name: String,
}

impl fmt::Display for ProviderRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
