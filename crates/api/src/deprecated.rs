//! `status.deprecated` of Machines and Clusters. Some providers still wait for the v1beta1 conditions in it.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use crate::{
    condition::{Condition, Conditions, Truth, types},
    schema::preserve_unknown_fields,
};

/// The v1beta1 type of a condition, and its type today.
type Rename = (&'static str, &'static str);

const OF_CLUSTERS: [Rename; 4] = [
    (types::READY, types::AVAILABLE),
    (types::CONTROL_PLANE_INITIALIZED, types::CONTROL_PLANE_INITIALIZED),
    ("ControlPlaneReady", types::CONTROL_PLANE_AVAILABLE),
    (types::INFRASTRUCTURE_READY, types::INFRASTRUCTURE_READY),
];

const OF_MACHINES: [Rename; 6] = [
    (types::READY, types::READY),
    ("BootstrapReady", types::BOOTSTRAP_CONFIG_READY),
    (types::HEALTH_CHECK_SUCCEEDED, types::HEALTH_CHECK_SUCCEEDED),
    (types::INFRASTRUCTURE_READY, types::INFRASTRUCTURE_READY),
    (types::NODE_HEALTHY, types::NODE_HEALTHY),
    (types::OWNER_REMEDIATED, types::OWNER_REMEDIATED),
];

/// Stored as JSON text, which takes a tenth of the memory of a parsed value. Other controllers write here too, and
/// the schema accepts anything.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Deprecated(Box<RawValue>);

impl Deprecated {
    /// Copies a Cluster's `conditions` to their v1beta1 types.
    pub(crate) fn update_for_cluster(stored: &mut Option<Self>, conditions: &Conditions) {
        Self::update(stored, conditions, &OF_CLUSTERS);
    }

    /// Copies a Machine's `conditions` to their v1beta1 types.
    pub(crate) fn update_for_machine(stored: &mut Option<Self>, conditions: &Conditions) {
        Self::update(stored, conditions, &OF_MACHINES);
    }

    fn update(stored: &mut Option<Self>, conditions: &Conditions, renames: &[Rename]) {
        let parsed = stored.as_ref().map_or(Ok(Map::new()), |it| serde_json::from_str(it.0.get()));
        let Ok(mut fields) = parsed else { return };
        let Value::Object(v1beta1) = fields.entry("v1beta1").or_insert(json!({})) else { return };
        let Value::Array(list) = v1beta1.entry("conditions").or_insert(json!([])) else { return };
        let mut has_changed = false;
        for (type_, source) in renames {
            has_changed |= copy(list, type_, conditions.get(source));
        }
        if has_changed && let Ok(text) = serde_json::value::to_raw_value(&fields) {
            *stored = Some(Self(text));
        }
    }
}

/// Makes the entry of this type agree with `source`. Returns whether the list has changed.
fn copy(list: &mut Vec<Value>, type_: &str, source: Option<&Condition>) -> bool {
    let (before, has_type) = (list.len(), |entry: &Value| entry.get("type").is_some_and(|it| it == type_));
    let Some(source) = source else {
        list.retain(|entry| !has_type(entry));
        return list.len() != before;
    };
    let mut wanted = Map::from_iter([
        ("type".into(), json!(type_)),
        ("status".into(), json!(source.status)),
        ("lastTransitionTime".into(), json!(source.last_transition_time)),
    ]);
    wanted.extend(
        (source.status != Truth::True).then(|| ("reason".into(), json!(format!("{:.256}", source.reason)))),
    );
    wanted.extend((source.status == Truth::False).then(|| ("severity".into(), json!("Warning"))));
    // A control plane provider gives this condition reasons of its own.
    let compared: &[_] = if type_ == types::OWNER_REMEDIATED { &["status"] } else { &["status", "reason"] };
    match list.iter_mut().find(|entry| has_type(entry)) {
        Some(entry) if compared.iter().all(|field| entry.get(field) == wanted.get(*field)) => return false,
        Some(entry) => *entry = wanted.into(),
        None => list.push(wanted.into()),
    }
    true
}

impl PartialEq for Deprecated {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl JsonSchema for Deprecated {
    fn schema_name() -> Cow<'static, str> {
        "Deprecated".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        preserve_unknown_fields(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_its_own_conditions_and_keeps_everything_else() {
        let time = "2026-01-01T00:00:00Z";
        let condition = |type_, status| json!({"type": type_, "status": status, "reason": "Why", "message": "", "lastTransitionTime": time});
        let conditions = json!([
            condition("BootstrapConfigReady", "True"),
            condition("Ready", "False"),
            condition("OwnerRemediated", "False")
        ]);
        let kept = [
            json!({"type": "EtcdMemberHealthy"}),
            json!({"type": "OwnerRemediated", "status": "False", "reason": "Theirs"}),
        ];
        let earlier =
            json!([{"type": "Ready", "status": "True"}, {"type": "HealthCheckSucceeded"}, kept[0], kept[1]]);
        let stored = json!({"v1beta1": {"failureReason": "Old", "conditions": earlier}});
        let mut stored = serde_json::from_value(stored).unwrap();
        Deprecated::update_for_machine(&mut stored, &serde_json::from_value(conditions).unwrap());
        let expected = json!([
            {"type": "Ready", "status": "False", "reason": "Why", "severity": "Warning", "lastTransitionTime": time},
            kept[0],
            kept[1],
            {"type": "BootstrapReady", "status": "True", "lastTransitionTime": time},
        ]);
        assert_eq!(json!(stored), json!({"v1beta1": {"failureReason": "Old", "conditions": expected}}));
    }
}
