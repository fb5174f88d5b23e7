//! Kubernetes versions, and counts of Machines by version.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};

use crate::integer;

/// Parses a version as providers write it. The `v` and the patch number may be missing.
pub fn parse(text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches('v');
    text.parse().or_else(|_| format!("{text}.0").parse()).ok()
}

/// How many Machines have one Kubernetes version.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct VersionCount {
    /// The version.
    #[schemars(length(min = 1, max = VersionCount::MAX_LENGTH))]
    pub version: String,
    /// The number of Machines.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub replicas: Option<i32>,
}

impl VersionCount {
    /// The most versions that a Cluster can store.
    pub const MAX_COUNT: usize = 32;
    const MAX_LENGTH: usize = 256;

    /// Adds up the counts of each version. The result starts with the oldest version, and has only what can be stored.
    pub fn totals<'a>(counts: impl Iterator<Item = (&'a str, i32)>) -> Vec<Self> {
        let mut totals = BTreeMap::<_, i32>::new();
        for (version, count) in counts.filter(|(it, _)| (1..=Self::MAX_LENGTH).contains(&it.len())) {
            let total = totals.entry(version).or_default();
            *total = total.saturating_add(count);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_cached_key(|(version, _)| parse(version).ok_or(()));
        let stored = |(version, total): (&str, i32)| Self {
            version: version.into(),
            replicas: Some(total).filter(|total| *total > 0),
        };
        totals.into_iter().take(Self::MAX_COUNT).map(stored).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn totals_are_in_the_order_of_the_versions() {
        let counts = [("v1.10.0", 1), ("latest", 1), ("v1.9.2", 2), ("", 1), ("v1.10.0", 2), ("1.9", 0)];
        assert_eq!(
            json!(VersionCount::totals(counts.into_iter())),
            json!([
                {"version": "1.9"},
                {"version": "v1.9.2", "replicas": 2},
                {"version": "v1.10.0", "replicas": 3},
                {"version": "latest", "replicas": 1},
            ])
        );
    }
}
