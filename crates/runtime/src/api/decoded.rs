//! Decodes each object separately, so that one invalid object does not fail a whole list or watch.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;

use super::KubeObject;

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
        let mut raw = String::from(Box::<str>::from(Box::<RawValue>::deserialize(deserializer)?));
        hide_managed_fields(&mut raw);
        match serde_json::from_str::<K>(&raw) {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;

                // Cloning saves memory: the strings and vectors of a clone have no unused capacity.
                Ok(Self::Valid(Arc::new(object.clone())))
            }
            Err(error) => {
                let MetadataOnly { metadata } = serde_json::from_str(&raw).map_err(D::Error::custom)?;
                let metadata = ObjectMeta {
                    name: metadata.name,
                    namespace: metadata.namespace,
                    uid: metadata.uid,
                    resource_version: metadata.resource_version,
                    creation_timestamp: metadata.creation_timestamp,
                    deletion_timestamp: metadata.deletion_timestamp,
                    finalizers: metadata.finalizers,
                    labels: metadata.labels,
                    annotations: metadata.annotations,
                    owner_references: metadata.owner_references,
                    ..ObjectMeta::default()
                };
                // Remove the position from the error. It refers to JSON that the user never sees, and it
                // changes with every write.
                let position = format!(" at line {} column {}", error.line(), error.column());
                Ok(Self::Invalid(Arc::new(Undecodable {
                    metadata,
                    cause: error.to_string().replace(&position, ""),
                })))
            }
        }
    }
}

/// Renames the key `metadata.managedFields` in the JSON text, so that serde skips it as an unknown field. The
/// managed fields take longer to decode than the rest of the object. A key with the same name in the spec or
/// the status is user data, and is not renamed.
fn hide_managed_fields(object: &mut String) {
    let Some((before, _)) = object.split_once(r#""managedFields":["#) else { return };
    if !before.contains(r#""spec":"#) && !before.contains(r#""status":"#) {
        let first_letter = before.len() + 1;
        object.replace_range(first_letter..=first_letter, "_");
    }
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
    fn an_object_that_cannot_be_decoded_keeps_its_finalizers() {
        let object = json!({"metadata": {"finalizers": ["held"]}, "spec": {"taints": 1}});
        let node = decode::<Node>(&object);
        assert!(node.valid().is_none() && node.finalizers() == ["held"]);
    }
}
