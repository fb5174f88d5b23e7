//! Questions about, and edits to, any object's metadata.

use kube::{Resource, ResourceExt, api::ObjectMeta};

pub(crate) trait MetaExt: Resource + Sized {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn is_annotated(&self, key: &str) -> bool {
        self.annotations().contains_key(key)
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|known| known == finalizer)
    }

    /// Whether its deletion has got past this finalizer, though others may still keep it.
    fn is_past_finalizer(&self, finalizer: &str) -> bool {
        self.is_deleting() && !self.has_finalizer(finalizer)
    }

    fn add_finalizer(&mut self, finalizer: &str) {
        // The API server refuses a new finalizer on an object that is being deleted.
        if !self.has_finalizer(finalizer) && !self.is_deleting() {
            self.finalizers_mut().push(finalizer.into());
        }
    }

    fn remove_finalizer(&mut self, finalizer: &str) {
        if self.has_finalizer(finalizer) {
            self.finalizers_mut().retain(|known| known != finalizer);
        }
    }
}

impl<K: Resource> MetaExt for K {}

pub(crate) fn same_but_for_version(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    *after == ObjectMeta { resource_version: after.resource_version.clone(), ..before.clone() }
}
