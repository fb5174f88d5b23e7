//! Decodes each object separately, so that one invalid object does not fail a whole list or watch.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use machinist_api::Time;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;

use super::KubeObject;
use crate::{
    json::{MAX_DEPTH, truncate_depth},
    text::{MESSAGE_BYTES, sanitize},
};

/// An object from the API server, or only its metadata if the object cannot be decoded.
///
/// kube's `DeserializeGuard` is not used: it first parses the JSON into a tree, so it still fails on a deeply
/// nested object.
#[derive(Clone, Debug)]
pub enum Decoded<K> {
    /// The object was decoded.
    Valid(Arc<K>),
    /// The object does not match the type `K`.
    Invalid(Arc<Undecodable>),
}

/// What is known about an object that cannot be decoded.
#[derive(Clone, Debug)]
pub struct Undecodable {
    /// The main fields of the object's metadata.
    pub metadata: ObjectMeta,
    /// The decoding error.
    pub cause: String,
}

impl<K> Decoded<K> {
    /// Returns the object, or `None` if it cannot be decoded.
    pub fn valid(&self) -> Option<&Arc<K>> {
        match self {
            Self::Valid(object) => Some(object),
            Self::Invalid(_) => None,
        }
    }
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: BasicMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BasicMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl<'de, K: KubeObject> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}

impl<K: KubeObject> Decoded<K> {
    /// Fails only if the object's main metadata cannot be decoded either.
    pub(crate) fn from_json(json: &str) -> serde_json::Result<Self> {
        let json = without_managed_fields(json)?;
        match serde_json::from_str::<K>(&json).or_else(|_| serde_json::from_str(&within_serde_limits(&json)))
        {
            // Cloning saves memory: the strings and vectors of a clone have no unused capacity.
            Ok(object) => Ok(Self::Valid(Arc::new(object.clone()))),
            Err(error) => {
                let MetadataOnly { metadata } = serde_json::from_str(&json)?;
                // Remove the position from the error. It refers to JSON that the user never sees, and it changes with
                // every write.
                let position = format!(" at line {} column {}", error.line(), error.column());
                let cause = sanitize(&error.to_string().replace(&position, ""), MESSAGE_BYTES);
                Ok(Self::Invalid(Arc::new(Undecodable { metadata: metadata.into(), cause })))
            }
        }
    }
}

impl From<BasicMetadata> for ObjectMeta {
    fn from(metadata: BasicMetadata) -> Self {
        Self {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            creation_timestamp: metadata.creation_timestamp.map(Into::into),
            deletion_timestamp: metadata.deletion_timestamp.map(Into::into),
            finalizers: metadata.finalizers,
            labels: metadata.labels,
            annotations: metadata.annotations,
            owner_references: metadata.owner_references,
            ..Self::default()
        }
    }
}

/// The API server stores two things that its own kinds cannot be decoded with: times within a day of the years 0 and
/// 10000, and very deep nesting. The times are moved by a few days. The nesting is only in fields that are never read.
fn within_serde_limits(json: &str) -> String {
    let times = [
        ("9999-12-30T", "9999-12-29T"),
        ("9999-12-31T", "9999-12-29T"),
        ("10000-01-01T", "9999-12-29T"),
        ("-0001-12-31T", "0000-01-01T"),
    ];
    let json = truncate_depth(json, MAX_DEPTH).unwrap_or_else(|| json.into());
    times.iter().fold(json, |json, (from, to)| json.replace(&format!("\":\"{from}"), &format!("\":\"{to}")))
}

/// Replaces `metadata.managedFields` with `null`. They take longer to decode than the rest of the object, and can take
/// a hundred times the memory of their text.
fn without_managed_fields(json: &str) -> serde_json::Result<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Option<Metadata<'a>>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        #[serde(borrow, rename = "managedFields")]
        fields: Option<&'a RawValue>,
    }
    let Object { metadata } = serde_json::from_str(json)?;
    let Some(fields) = metadata.and_then(|it| it.fields).map(RawValue::get) else { return Ok(json.into()) };
    let (before, rest) = json.split_at(fields.as_ptr().addr() - json.as_ptr().addr());
    Ok([before, "null", rest.split_at(fields.len()).1].concat().into())
}

impl<K: Serialize> Serialize for Decoded<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.valid()
            .ok_or_else(|| S::Error::custom("cannot serialize an object that was not decoded"))?
            .as_ref()
            .serialize(serializer)
    }
}

impl<K: KubeObject> Resource for Decoded<K> {
    type DynamicType = K::DynamicType;
    type Scope = DynamicResourceScope;

    fn kind(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dyntype)
    }

    fn group(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::group(dyntype)
    }

    fn version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::version(dyntype)
    }

    fn plural(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dyntype)
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Valid(object) => object.meta(),
            Self::Invalid(invalid) => &invalid.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Valid(object) => Arc::make_mut(object).meta_mut(),
            Self::Invalid(invalid) => &mut Arc::make_mut(invalid).metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use kube::{ResourceExt, api::DynamicObject};
    use serde_json::{Value, json};

    use super::*;

    fn decode<K: KubeObject>(object: &Value) -> Decoded<K> {
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn managed_fields_are_dropped_from_the_metadata_and_from_nowhere_else() {
        let (part, annotations) = (json!({"managedFields": [{}]}), json!({"a": r#"{"managedFields":[]}"#}));
        for metadata in
            [json!({"annotations": annotations, "managedFields": [{}]}), json!({"annotations": annotations})]
        {
            let decoded =
                decode::<DynamicObject>(&json!({"metadata": metadata, "spec": part, "status": part}));
            let expected = json!({"metadata": {"annotations": annotations}, "spec": part, "status": part});
            assert_eq!(json!(decoded), expected);
        }
    }

    #[test]
    fn managed_fields_are_not_decoded_however_they_are_written() {
        let json = r#"{"spec": {}, "metadata": {"managed\u0046ields" : [ {"fieldsV1": {}} ] , "name": "n"}}"#;
        let node = Decoded::<Node>::from_json(json).unwrap();
        assert_eq!(json!(node.meta()), json!({"name": "n"}));
    }

    #[test]
    fn an_object_that_cannot_be_decoded_keeps_its_finalizers() {
        let object = json!({"metadata": {"finalizers": ["held"]}, "spec": {"taints": 1}});
        let node = decode::<Node>(&object);
        assert!(node.valid().is_none() && node.finalizers() == ["held"]);
    }
}
