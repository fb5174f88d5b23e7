//! A provider's template, and the objects that are cloned from it.

use kube::{ResourceExt, api::ObjectMeta};
use machinist_api::{
    ProviderRef,
    keys::{
        OWN_PREFIX,
        group::{CLONED_FROM_KIND, CLONED_FROM_NAME},
    },
};
use machinist_runtime::meta::MetaExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ProviderObject;

pub(crate) struct Template {
    pub reference: ProviderRef,
    /// The template's `spec.template`, which becomes the content of each clone.
    content: Map<String, Value>,
}

impl Template {
    /// The error says why the object cannot be used as a template.
    pub(crate) fn new(reference: &ProviderRef, object: &ProviderObject) -> Result<Self, String> {
        let spec =
            object.spec.to_whole_value().map_err(|why| format!("{reference} cannot be cloned: {why}"))?;
        match spec.get("template").and_then(Value::as_object) {
            Some(content) => Ok(Self { reference: reference.clone(), content: content.clone() }),
            None => Err(format!("{reference} has no spec.template")),
        }
    }

    /// The content of a new clone, after `edit` has changed its metadata.
    pub(crate) fn instantiate(&self, name: &str, edit: impl FnOnce(&mut ProviderObject)) -> Value {
        let from_template = |part| Deserialize::deserialize(self.content.get("metadata")?.get(part)?).ok();
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: from_template("labels"),
            annotations: from_template("annotations"),
            ..ObjectMeta::default()
        };
        let mut clone = ProviderObject { metadata, ..ProviderObject::default() };
        clone.annotations_mut().retain(|key, _| !key.starts_with(OWN_PREFIX));
        edit(&mut clone);
        let ProviderRef { api_group, kind, name } = &self.reference;
        clone.set_annotation(CLONED_FROM_NAME, name);
        clone.set_annotation(CLONED_FROM_KIND, &format!("{kind}.{api_group}"));

        let mut content = self.content.clone();
        content.insert("metadata".into(), json!(clone.metadata));
        content.into()
    }
}
