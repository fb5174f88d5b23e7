//! Merge patches. They leave alone the fields that our types do not model.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{
    Map, Result, Value,
    value::{RawValue, to_raw_value},
};

/// None if none is needed. An empty map or list is no change from an absent one, since the API server would not
/// store it.
pub(super) fn between<T: Serialize>(before: &T, after: &T) -> Result<Option<Value>> {
    difference(&to_raw_value(before)?, &to_raw_value(after)?)
}

/// It compares text, so that only what has changed is built up as a tree.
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

/// Names the fields that a patch changes, two levels deep. It leaves out the values, which may be secret.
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
    fn a_patch_holds_only_what_changed() {
        let before = json!({"same": 1, "map": {"kept": 1, "dropped": 2}, "list": [1, 2]});
        let after = json!({"same": 1, "map": {"kept": 1, "added": {"a": 1}}, "list": []});
        assert_eq!(
            between(&before, &after).unwrap(),
            Some(json!({"map": {"dropped": null, "added": {"a": 1}}, "list": []}))
        );
    }

    #[test]
    fn empty_is_no_change_from_absent() {
        let after = json!({"metadata": {"labels": {}, "finalizers": []}});
        assert_eq!(between(&json!({"metadata": {}}), &after).unwrap(), None);
    }
}
