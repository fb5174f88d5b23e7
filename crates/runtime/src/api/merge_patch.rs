//! Builds JSON merge patches. Unlike an update, a patch preserves the fields that our types do not have.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{
    Map, Result, Value,
    value::{RawValue, to_raw_value},
};

/// Returns the patch that turns `before` into `after`, or `None` if they do not differ. An empty map or list
/// counts as equal to an absent field, because the API server does not store it.
pub(super) fn between<T: Serialize>(before: &T, after: &T) -> Result<Option<Value>> {
    difference(&to_raw_value(before)?, &to_raw_value(after)?)
}

/// Compares the JSON as text, so that only the changed values are parsed into a tree.
fn difference(before: &RawValue, after: &RawValue) -> Result<Option<Value>> {
    if before.get() == after.get() || (before.get(), after.get()) == ("null", "[]") {
        return Ok(None);
    }
    if !is_map(after) {
        return serde_json::from_str(after.get()).map(Some);
    }
    let (mut earlier, mut patch) = (fields(before)?, Map::new());
    for (key, value) in fields(after)? {
        let change = difference(earlier.remove(&key).unwrap_or(RawValue::NULL), value)?;
        patch.extend(change.map(|change| (key, change)));
    }
    patch.extend(earlier.into_keys().map(|key| (key, Value::Null)));
    Ok((!patch.is_empty()).then_some(Value::Object(patch)))
}

/// Lists the fields that a patch changes, two levels deep. The values are omitted, because they may be
/// secret.
pub(super) fn field_names(patch: &Map<String, Value>) -> String {
    let name = |(key, value): (&String, &Value)| match value {
        Value::Object(fields) => fields.keys().map(|field| format!("{key}.{field}")).collect(),
        _ => vec![key.clone()],
    };
    patch.iter().flat_map(name).collect::<Vec<_>>().join(" ")
}

fn is_map(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

fn fields(value: &RawValue) -> Result<BTreeMap<String, &RawValue>> {
    if is_map(value) { serde_json::from_str(value.get()) } else { Ok(BTreeMap::new()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_contains_only_the_changed_fields() {
        let before = json!({"same": 1, "map": {"kept": 1, "dropped": 2}, "list": [1, 2]});
        let after = json!({"same": 1, "map": {"kept": 1, "added": {"a": 1}}, "list": []});
        assert_eq!(
            between(&before, &after).unwrap(),
            Some(json!({"map": {"dropped": null, "added": {"a": 1}}, "list": []}))
        );
    }

    #[test]
    fn an_empty_map_or_list_equals_an_absent_field() {
        let after = json!({"metadata": {"labels": {}, "finalizers": []}});
        assert_eq!(between(&json!({"metadata": {}}), &after).unwrap(), None);
    }
}
