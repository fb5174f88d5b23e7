//! The values that Cluster API's webhooks fill in, as defaults in the schemas. Its controllers rely on them, so they
//! must be stored for it to take the objects back. Unlike a write by the controller, a default never conflicts with a
//! server-side apply.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{JSON, JSONSchemaProps};
use serde_json::{Value, json};

use crate::health_check::DEFAULT_STARTUP_SECONDS;

/// The defaults of a kind's spec.
fn of(kind: &str) -> Value {
    // Many templates have `matchLabels: null`. A server-side apply refuses a null, unless the field has a default.
    let (selector, template) = (json!({"matchLabels": {}}), json!({"metadata": {"labels": {}}}));
    match kind {
        "ClusterResourceSet" => json!({"strategy": "ApplyOnce"}),
        "Machine" => json!({"deletion": {"nodeDeletionTimeoutSeconds": 10}}),
        "MachineDeployment" => {
            let limits = json!({"maxSurge": 1, "maxUnavailable": 0});
            let rollout = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}});
            json!({"selector": selector, "template": template, "rollout": rollout})
        }
        "MachineSet" => json!({"selector": selector, "template": template}),
        "MachineHealthCheck" => json!({"checks": {"nodeStartupTimeoutSeconds": DEFAULT_STARTUP_SECONDS}}),
        _ => Value::Null,
    }
}

pub(crate) fn add(kind: &str, schema: &mut JSONSchemaProps) {
    if let Some(spec) = field(schema, "spec") {
        add_to_fields(spec, &of(kind));
    }
}

/// The API server applies a default only inside an object that exists, so each optional object gets one too.
fn add_to_fields(schema: &mut JSONSchemaProps, defaults: &Value) {
    for (name, default) in defaults.as_object().into_iter().flatten() {
        let is_required_object = default.is_object() && schema.required.iter().flatten().any(|it| it == name);
        if let Some(field) = field(schema, name) {
            field.default = (!is_required_object).then(|| JSON(default.clone()));
            add_to_fields(field, default);
        }
    }
}

fn field<'a>(schema: &'a mut JSONSchemaProps, name: &str) -> Option<&'a mut JSONSchemaProps> {
    schema.properties.as_mut()?.get_mut(name)
}
