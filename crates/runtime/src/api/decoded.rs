use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;

use super::KubeObject;

/// An object, or what is left of one that we cannot read. One such object would otherwise fail a whole list.
///
/// kube's `DeserializeGuard` does not serve: it builds a tree first, and so still fails on deep nesting.
#[derive(Clone, Debug)]
pub enum Decoded<K> {
    Valid(Arc<K>),
    Invalid(Arc<Undecodable>),
}

#[derive(Clone, Debug)]
pub struct Undecodable {
    pub metadata: ObjectMeta,
    pub cause: String,
}

impl<K> Decoded<K> {
    pub fn valid(&self) -> Option<&Arc<K>> {
        match self {
            Self::Valid(object) => Some(object),
            Self::Invalid(_) => None,
        }
    }
}

#[derive(Deserialize)]
struct Remains {
    metadata: PlainMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlainMeta {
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

                // A copy has no spare capacity.
                Ok(Self::Valid(Arc::new(object.clone())))
            }
            Err(error) => {
                let Remains { metadata } = serde_json::from_str(&raw).map_err(D::Error::custom)?;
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
                // The position is within one line of JSON that the user never sees, and moves with every write.
                let position = format!(" at line {} column {}", error.line(), error.column());
                Ok(Self::Invalid(Arc::new(Undecodable {
                    metadata,
                    cause: error.to_string().replace(&position, ""),
                })))
            }
        }
    }
}

/// They take longer to decode than all the rest, and under another name they are skipped. A key of that name in a spec
/// or a status is somebody's data.
fn hide_managed_fields(object: &mut String) {
    let Some((before, _)) = object.split_once(r#""managedFields":["#) else { return };
    if !before.contains(r#""spec":"#) && !before.contains(r#""status":"#) {
        let initial = before.len() + 1;
        object.replace_range(initial..=initial, "_");
    }
}

impl<K: Serialize> Serialize for Decoded<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.valid().ok_or_else(|| S::Error::custom("it was never decoded"))?.as_ref().serialize(serializer)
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
            Self::Invalid(remains) => &remains.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Valid(object) => Arc::make_mut(object).meta_mut(),
            Self::Invalid(remains) => &mut Arc::make_mut(remains).metadata,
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
