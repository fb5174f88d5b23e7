use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{machine_set::TemplateMeta, schema::is_default};

/// An object of a built-in kind, for a group to clone.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Template<S> {
    /// Labels and annotations for each clone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// Each clone's spec. It cannot be changed, because that would roll nothing out.
    #[schemars(transform = unchangeable)]
    pub spec: S,
}

fn unchangeable(schema: &mut Schema) {
    let message = "a template cannot be changed: make a new one, and point the group at it";
    // The spec may have rules of its own.
    if let Value::Array(rules) = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]))
    {
        rules.push(json!({"rule": "self == oldSelf", "message": message}));
    }
}
