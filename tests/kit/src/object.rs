use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

/// The little that is read of an object of any kind. The driver shares its cores with what it measures.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<IgnoredAny>,
    unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    disruptions_allowed: u32,
}

/// A point in an object's life.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Mark {
    /// It exists.
    Created,
    /// A Machine owns it.
    Owned,
    /// It has a provider ID.
    Identified,
    /// That is its phase.
    Running,
    /// It is a Node that takes no more Pods.
    Cordoned,
    /// It is a budget that allows an eviction.
    Open,
    /// Its deletion has begun.
    Deleting,
    /// Its deletion has ended.
    Gone,
}

impl Object {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// With one etcd behind them, the versions of all objects are points on one clock.
    pub fn revision(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or_default()
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    /// Whether it has an annotation.
    pub fn is_annotated(&self, key: &str) -> bool {
        self.metadata.annotations.contains_key(key)
    }

    pub(crate) fn marks(&self, is_gone: bool) -> impl Iterator<Item = Mark> {
        let marks = [
            (Mark::Created, true),
            (Mark::Owned, self.metadata.owner_references.iter().any(|owner| owner.kind == "Machine")),
            (Mark::Identified, self.spec.provider_id.is_some()),
            (Mark::Running, self.status.phase == "Running"),
            (Mark::Cordoned, self.spec.unschedulable),
            (Mark::Open, self.status.disruptions_allowed > 0),
            (Mark::Deleting, is_gone || self.metadata.deletion_timestamp.is_some()),
            (Mark::Gone, is_gone),
        ];
        marks.into_iter().filter_map(|(mark, is_reached)| is_reached.then_some(mark))
    }
}
