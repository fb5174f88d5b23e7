//! Pieces that several schemas share.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::builtin::CREDENTIALS_FIELD;

pub(crate) const RULES: &str = "x-kubernetes-validations";
pub(crate) const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const QUALIFIED_NAME: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
pub(crate) const LABEL_VALUE: &str = "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";

/// An object that we do not model and must not prune.
pub(crate) fn preserved(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Both clouds allow 50 tags, and some of those are ours.
pub(crate) fn cloud_tags(schema: &mut Schema) {
    schema.insert("maxProperties".into(), json!(40));
    schema.insert("additionalProperties".into(), json!({"type": "string", "maxLength": 256}));
}

/// For a cloud's spec. A change would reach no instance, and could send the search for one to the wrong place.
pub(crate) fn fixed_at_launch(schema: &mut Schema) {
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
    let rule = |field: &String| {
        let (new, old) = (format!("self.{field}"), format!("oldSelf.{field}"));
        json!({
            "rule": format!("has({new}) ? has({old}) && {new} == {old} : !has({old})"),
            "message": format!("{field} cannot be changed: replace the Machine"),
        })
    };
    let rules = fields.filter(|field| ![CREDENTIALS_FIELD, "providerID"].contains(&field.as_str())).map(rule);
    schema.insert(RULES.into(), rules.collect());
}

/// Upstream's schemas refuse `{}`, so an empty struct is left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
