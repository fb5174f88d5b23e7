use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    machine_set::TemplateMeta,
    schema::{RULES, is_default},
};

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
    // Of the spec's own rules, those against a change would only repeat this one.
    if let Value::Array(rules) = schema.ensure_object().entry(RULES).or_insert(json!([])) {
        rules.retain(|rule| !rule.to_string().contains("oldSelf"));
        rules.push(json!({"rule": "self == oldSelf", "message": message}));
    }
}
