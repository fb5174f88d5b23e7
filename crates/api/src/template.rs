use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    machine_set::TemplateMeta,
    schema::{RULES, is_default},
};

/// A template for an object of a built-in kind. A MachineSet clones the template for each Machine.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Template<S> {
    /// Labels and annotations for each clone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// The spec of each clone. This field is immutable, because a change would not start a rollout.
    #[schemars(transform = immutable)]
    pub spec: S,
}

fn immutable(schema: &mut Schema) {
    let message = "a template cannot be changed: create a new template, and reference it from the \
                   MachineDeployment or MachineSet";
    // The spec's own immutability rules are removed, because this rule covers them.
    if let Value::Array(rules) = schema.ensure_object().entry(RULES).or_insert(json!([])) {
        rules.retain(|rule| !rule.to_string().contains("oldSelf"));
        rules.push(json!({"rule": "self == oldSelf", "message": message}));
    }
}
