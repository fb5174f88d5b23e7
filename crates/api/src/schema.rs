//! Patterns and transforms that several schemas share.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::builtin::CREDENTIALS_FIELD;

pub(crate) const RULES: &str = "x-kubernetes-validations";
pub(crate) const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const QUALIFIED_NAME: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
pub(crate) const LABEL_VALUE: &str = "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";

/// The schema of an object whose fields machinist does not define, and the API server must not prune.
pub(crate) fn preserve_unknown_fields(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// EC2 and Azure both allow 50 tags, and machinist needs some of them for its own tags.
pub(crate) fn cloud_tags(schema: &mut Schema) {
    schema.insert("maxProperties".into(), json!(40));
    schema.insert("additionalProperties".into(), json!({"type": "string", "maxLength": 256}));
}

/// Makes a cloud's spec immutable, except for the credentials and the provider ID. A change would not be
/// applied to the instance, and could make the controller search for the instance in the wrong region or
/// resource group.
pub(crate) fn immutable_cloud_spec(schema: &mut Schema) {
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

/// Cluster API's schemas reject `{}`, so an empty struct is not serialized.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
