use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::{Resource, api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _, ser::Error as _};
use serde_json::value::RawValue;

use super::Cached;
use crate::v1beta1;

/// An object, or what is left of one that we cannot read. One such object would otherwise fail a whole list.
///
/// kube's `DeserializeGuard` does not serve: it builds a tree first, and so still fails on deep nesting.
#[derive(Clone, Debug)]
pub(crate) enum Decoded<K> {
    Valid(Arc<K>),
    Invalid(Arc<Undecodable>),
}

#[derive(Clone, Debug)]
pub(crate) struct Undecodable {
    pub metadata: ObjectMeta,
    pub cause: String,
}

impl<K> Decoded<K> {
    pub(crate) fn valid(&self) -> Option<&Arc<K>> {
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
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl<'de, K: Cached> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        match serde_json::from_str::<K>(v1beta1::upgrade(raw.get()).as_deref().unwrap_or(raw.get())) {
            Ok(mut object) => {
                object.meta_mut().managed_fields = None;
                object.trim();
                Ok(Self::Valid(Arc::new(object)))
            }
            Err(error) => {
                let Remains { metadata } = serde_json::from_str(raw.get()).map_err(D::Error::custom)?;
                let PlainMeta {
                    name,
                    namespace,
                    uid,
                    resource_version,
                    deletion_timestamp,
                    labels,
                    owner_references,
                } = metadata;
                let metadata = ObjectMeta {
                    deletion_timestamp,
                    labels,
                    name,
                    namespace,
                    owner_references,
                    resource_version,
                    uid,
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

impl<K: Serialize> Serialize for Decoded<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.valid().ok_or_else(|| S::Error::custom("it was never decoded"))?.as_ref().serialize(serializer)
    }
}

impl<K: Cached> Resource for Decoded<K> {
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
