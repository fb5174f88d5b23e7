//! Functions that read and edit the metadata of any object.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{Name, Time};
use serde::{Deserialize, Deserializer};

/// Methods for the annotations, owner references and finalizers of any object.
pub trait MetaExt: Resource + Sized {
    /// Whether the object has a deletion timestamp.
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether the object has this annotation, with any value.
    fn is_annotated(&self, key: &str) -> bool {
        self.annotations().contains_key(key)
    }

    /// Whether the object has this annotation, with any value except `false`.
    fn is_annotation_enabled(&self, key: &str) -> bool {
        self.annotations().get(key).is_some_and(|value| is_enabled(value))
    }

    /// Whether the object was deleted with `--cascade=orphan`, and the garbage collector has not yet removed
    /// the owner references from its dependents. This state lasts only milliseconds. Afterwards, the missing
    /// owner references are the only sign of an orphan deletion.
    fn is_orphaning(&self) -> bool {
        self.has_finalizer("orphan")
    }

    /// Whether the object has an owner reference with the UID of `owner`.
    fn is_owned_by(&self, owner: &impl Resource) -> bool {
        self.owner_references().iter().any(|known| Some(&known.uid) == owner.meta().uid.as_ref())
    }

    /// The owner reference with `controller: true`. The API server allows at most one.
    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    /// The name of the object's controller owner, if that owner is of the kind `K`.
    fn controller_name<K: Resource<DynamicType = ()>>(&self) -> Option<Name> {
        self.controller()
            .filter(|owner| is_of_kind::<K>(owner))
            .map(|owner| Name::of(self).sibling(&owner.name))
    }

    /// Adds an owner reference without `controller: true`, unless the object already has this owner.
    fn add_owner(&mut self, owner: &impl Resource<DynamicType = ()>) {
        let is_new = |new: &OwnerReference| self.owner_references().iter().all(|known| known.uid != new.uid);
        if let Some(owner) = owner.owner_ref(&()).filter(is_new) {
            self.owner_references_mut().push(owner);
        }
    }

    /// Removes every owner of the kind `K`.
    fn remove_owners_of_kind<K: Resource<DynamicType = ()>>(&mut self) {
        if self.owner_references().iter().any(is_of_kind::<K>) {
            self.owner_references_mut().retain(|owner| !is_of_kind::<K>(owner));
        }
    }

    /// The creation timestamp, or the Unix epoch if there is none.
    fn created(&self) -> Time {
        self.meta().creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0).into()
    }

    /// Sets an annotation. An empty value removes the annotation.
    fn set_annotation(&mut self, key: &str, value: &str) {
        if value.is_empty() {
            self.annotations_mut().remove(key);
        } else {
            self.annotations_mut().insert(key.into(), value.into());
        }
    }

    /// Whether the object has this finalizer.
    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|known| known == finalizer)
    }

    /// Whether the object is being deleted and does not have this finalizer. It may still have other
    /// finalizers.
    fn is_past_finalizer(&self, finalizer: &str) -> bool {
        self.is_deleting() && !self.has_finalizer(finalizer)
    }

    /// Adds the finalizer, unless the object already has it or is being deleted.
    fn add_finalizer(&mut self, finalizer: &str) {
        // The API server refuses a new finalizer on an object that is being deleted.
        if !self.has_finalizer(finalizer) && !self.is_deleting() {
            self.finalizers_mut().push(finalizer.into());
        }
    }

    /// Removes the finalizer, if the object has it.
    fn remove_finalizer(&mut self, finalizer: &str) {
        if self.has_finalizer(finalizer) {
            self.finalizers_mut().retain(|known| known != finalizer);
        }
    }
}

impl<K: Resource> MetaExt for K {}

/// Whether an annotation with this value is switched on. Any value except `false` is.
pub fn is_enabled(value: &str) -> bool {
    !value.trim().eq_ignore_ascii_case("false")
}

/// The API group of an owner. Empty for the core group.
pub fn api_group(owner: &OwnerReference) -> &str {
    owner.api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether the metadata is equal in every field except the resource version.
pub fn only_version_differs(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    *after == ObjectMeta { resource_version: after.resource_version.clone(), ..before.clone() }
}

/// Whether this is a valid namespace and name. Check an untrusted name before using it in a request.
pub fn is_valid_name(name: &Name) -> bool {
    name.to_string().parse::<Name>().is_ok()
}

/// Like [`is_valid_name`], but the namespace may be empty, for a cluster-scoped object.
pub(crate) fn can_be_name(name: &Name) -> bool {
    is_valid_name(&Name::new(if name.namespace.is_empty() { "x" } else { &name.namespace }, &name.name))
}

fn is_of_kind<K: Resource<DynamicType = ()>>(owner: &OwnerReference) -> bool {
    owner.kind == K::kind(&()) && api_group(owner) == K::group(&())
}

/// Decodes metadata and drops the annotations, to save memory. Use it with `#[serde(deserialize_with)]` on a
/// cached type whose annotations are never read.
pub fn without_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    Ok(ObjectMeta { annotations: None, ..ObjectMeta::deserialize(deserializer)? })
}
