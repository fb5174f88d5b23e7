//! The fields of a CRD's schema, and the extreme values that each may have.

use crate::env::*;

/// A field without further fields. In the path, `[]` is an item of a list, and `*` is a value in a map.
pub struct Field {
    pub path: Vec<String>,
    pub schema: Value,
}

/// The fields of the spec and the status.
pub fn fields(root: &Value) -> Vec<Field> {
    fn walk(schema: &Value, path: Vec<String>, found: &mut Vec<Field>) {
        let properties =
            schema["properties"].as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it));
        let elements = [("[]", &schema["items"]), ("*", &schema["additionalProperties"])];
        let children: Vec<_> = properties.chain(elements).filter(|(_, child)| child.is_object()).collect();
        if children.is_empty() {
            return found.push(Field { path, schema: schema.clone() });
        }
        children
            .into_iter()
            .for_each(|(name, child)| walk(child, [&path[..], &[name.into()]].concat(), found));
    }
    let mut found = Vec::new();
    for part in ["spec", "status"].into_iter().filter(|part| root["properties"][part].is_object()) {
        walk(&root["properties"][part], vec![part.into()], &mut found);
    }
    found
}

impl Field {
    /// Whether the field takes any text, which can always be decoded.
    pub fn is_plain_text(&self) -> bool {
        self.schema["type"] == "string" && self.schema["format"].is_null() && self.schema["enum"].is_null()
    }

    /// Values at the limits of the field's type. The API server decides which of them it stores.
    pub fn extremes(&self) -> Vec<Value> {
        let integers = [
            json!(0),
            json!(-1),
            json!(9_999_999_999_u64),
            json!(i64::MAX),
            json!(i64::MIN),
            json!(1.000_000_000_1),
        ];
        let longest = self.schema["maxLength"].as_u64().unwrap_or(5000).try_into().unwrap();
        match (self.schema["type"].text(), self.schema["format"].text()) {
            _ if self.schema["enum"].is_array() => items(&self.schema["enum"]).to_vec(),
            ("integer", _) => integers.into(),
            ("boolean", _) => vec![json!(true), json!(false)],
            ("string", "date-time") => [
                "9999-12-31T23:59:59-23:59",
                "0000-01-01T00:00:00+23:59",
                "2026-01-01t00:00:00_5+99:99",
                "2026-01-01T00:00:00Zthen",
            ]
            .map(Value::from)
            .into(),
            ("string", _) => ["", "..", "a b/../c?d=%zz,e!=#", "é\u{202e}\n\0", &"a".repeat(longest)]
                .map(Value::from)
                .into(),
            ("object", _) => vec![json!({}), (0..200).fold(json!(1), |inner, _| json!({"a": inner}))],
            _ => integers.into_iter().chain(["", "99999999999999999999%", "-1%"].map(Value::from)).collect(),
        }
    }

    /// Sets the field in `object`, and adds the required fields around it.
    pub fn set(&self, object: &mut Value, root: &Value, value: Value) {
        let (mut target, mut schema) = (object, root);
        for name in &self.path {
            if target.is_null() {
                *target = ordinary(schema);
            }
            (target, schema) = match &**name {
                "[]" if items(target).is_empty() => {
                    *target = json!([null]);
                    (&mut target[0], &schema["items"])
                }
                "[]" => (&mut target[0], &schema["items"]),
                "*" => (&mut target["key"], &schema["additionalProperties"]),
                name => (&mut target[name], &schema["properties"][name]),
            };
        }
        *target = value;
    }
}

fn ordinary(schema: &Value) -> Value {
    match (schema["type"].text(), schema["format"].text()) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        ("object", _) => items(&schema["required"])
            .iter()
            .map(|name| (name.text(), ordinary(&schema["properties"][name.text()])))
            .collect(),
        ("array", _) => json!([ordinary(&schema["items"])]),
        ("string", "date-time") => json!("2026-01-01T00:00:00Z"),
        ("string", _) => json!("a"),
        ("boolean", _) => json!(false),
        _ => json!(1),
    }
}
