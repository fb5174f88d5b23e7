//! Objects are plain JSON, so that tests check the wire format and not machinist's own types.
#![allow(clippy::indexing_slicing, reason = "reading a missing field of a JSON value gives null")]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Accessors for a Kubernetes object in JSON. A missing field reads as null or as an empty string.
pub trait Object {
    /// This value as a string.
    fn text(&self) -> &str;

    /// The object's name.
    fn name(&self) -> &str;

    /// The object's UID.
    fn uid(&self) -> &str;

    /// The resourceVersion as a number. It is etcd's revision, so it orders changes across all objects.
    fn revision(&self) -> u64;

    /// The value of a label.
    fn label(&self, key: &str) -> Option<&str>;

    /// Whether the object has this annotation.
    fn has_annotation(&self, key: &str) -> bool;

    /// Whether the object has a deletionTimestamp.
    fn is_deleting(&self) -> bool;

    /// The condition of this type.
    fn condition(&self, type_: &str) -> &Value;

    /// The condition of this type, as `status/reason`.
    fn status_reason(&self, type_: &str) -> String {
        format!("{}/{}", self.condition(type_)["status"].text(), self.condition(type_)["reason"].text())
    }

    /// The message of the condition of this type.
    fn message(&self, type_: &str) -> &str {
        self.condition(type_)["message"].text()
    }
}

impl Object for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn revision(&self) -> u64 {
        self["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn has_annotation(&self, key: &str) -> bool {
        self["metadata"]["annotations"][key].is_string()
    }

    fn is_deleting(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn condition(&self, type_: &str) -> &Value {
        let mut conditions = items(&self["status"]["conditions"]).iter();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }
}

/// Applies `patch` to `base` as a JSON merge patch. A null in `patch` removes the field.
pub fn merged(base: Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(mut base), Value::Object(patch)) => {
            for (key, value) in patch {
                let earlier = base.remove(&key).unwrap_or_default();
                base.extend((!value.is_null()).then(|| (key, merged(earlier, value))));
            }
            Value::Object(base)
        }
        (_, patch) => patch,
    }
}

/// The items of a JSON array. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The fields that [`JsonClient::with_essential_fields`](crate::JsonClient::with_essential_fields) decodes.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct EssentialFields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Owner {
    kind: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
    node_name: Option<String>,
    bootstrap: Bootstrap,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Bootstrap {
    data_secret_name: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    disruptions_allowed: u32,
    data_secret_name: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
}

impl From<EssentialFields> for Value {
    fn from(fields: EssentialFields) -> Self {
        // Every key is a string, so this cannot fail.
        serde_json::to_value(fields).unwrap_or_default()
    }
}
