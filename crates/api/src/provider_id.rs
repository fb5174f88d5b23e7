use std::{
    borrow::Cow,
    fmt,
    hash::{Hash, Hasher},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The provider ID, which links an instance to its Node.
//
// Two IDs are equal when their cloud treats them as the same instance, even if their text differs.
#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, Serialize)]
#[serde(transparent)]
pub struct ProviderId(String);

impl ProviderId {
    /// The longest ID that a Machine can store.
    pub const MAX_LENGTH: usize = 512;

    /// Wraps an ID. Returns `None` for the empty string, which Kubernetes uses for "not known yet".
    pub fn new(id: impl Into<String>) -> Option<Self> {
        Some(Self(id.into())).filter(|id| !id.0.is_empty())
    }

    /// The ID's original text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a later instance may get the same ID. Only EC2 IDs and the IDs that machinist generates are
    /// known to be unique.
    pub fn can_be_reused(&self) -> bool {
        let id = self.canonical();
        !["i-", "local:///", "container:///"].iter().any(|prefix| id.starts_with(prefix))
    }

    fn canonical(&self) -> Cow<'_, str> {
        let is_azure = self.0.split_once("://").is_some_and(|(cloud, _)| cloud.eq_ignore_ascii_case("azure"));
        if is_azure {
            return self.0.to_ascii_lowercase().into();
        }
        let ec2_instance = self
            .0
            .strip_prefix("aws://")
            .and_then(|path| path.rsplit('/').next())
            .filter(|id| id.starts_with("i-"));
        ec2_instance.unwrap_or(&self.0).into()
    }
}

impl PartialEq for ProviderId {
    fn eq(&self, other: &Self) -> bool {
        self.canonical() == other.canonical()
    }
}

impl Hash for ProviderId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.canonical().hash(state);
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn compares_by_the_rule_of_each_cloud() {
        for (left, right, same) in [
            (
                "azure:///subscriptions/s/resourceGroups/RG/vm",
                "azure:///subscriptions/s/resourcegroups/rg/vm",
                true,
            ),
            ("azure:///subscriptions/s/a/vm", "azure:///subscriptions/s/b/vm", false),
            ("aws:///eu-west-1a/i-1", "aws:////i-1", true),
            ("aws:///eu-west-1a/i-1", "i-1", true),
            ("aws:///eu-west-1a/i-1", "aws:///eu-west-1a/i-12", false),
            ("aws:///a/fargate-1", "aws:///b/fargate-1", false),
            ("gce://project/a/i-1", "gce://project/b/i-1", false),
            ("docker:////Node", "docker:////node", false),
        ] {
            let (left, right) = (ProviderId::new(left).unwrap(), ProviderId::new(right).unwrap());
            assert_eq!(left == right, same, "{left} and {right}");
            assert_eq!(HashSet::from([left]).contains(&right), same, "hash of {right}");
        }
    }

    #[test]
    fn an_id_can_be_reused_unless_known_to_be_unique() {
        let ids = [
            "aws:///eu-west-1a/i-1",
            "local:///0",
            "container:///0",
            "azure:///vm/0",
            "gce://project/a/i-1",
            "metal3://host",
        ];
        assert_eq!(
            ids.map(|id| ProviderId::new(id).unwrap().can_be_reused()),
            [false, false, false, true, true, true]
        );
    }

    #[test]
    fn an_empty_id_is_none() {
        assert_eq!(ProviderId::new(""), None);
    }
}
