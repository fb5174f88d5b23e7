//! What a cache tells its event handlers.

use std::sync::Arc;

use kube::Resource;
use machinist_api::Name;

use crate::{
    api::{Decoded, KubeObject},
    meta::only_version_differs,
};

/// One object was added, changed or deleted, by this process or by another.
pub struct Change<K> {
    /// The object's name.
    pub name: Name,
    /// None if the object is new.
    pub before: Option<Decoded<K>>,
    /// None if the object is gone.
    pub after: Option<Decoded<K>>,
}

impl<K: KubeObject> Change<K> {
    /// The object before the change and after the change. An added or deleted object has only one version.
    pub fn versions(&self) -> impl Iterator<Item = &Decoded<K>> {
        self.before.iter().chain(&self.after)
    }

    /// The versions that can be decoded.
    pub fn valid_versions(&self) -> impl Iterator<Item = &Arc<K>> {
        self.versions().filter_map(Decoded::valid)
    }

    /// The last version of an object that is gone.
    pub fn deleted(&self) -> Option<&Arc<K>> {
        self.before.as_ref().filter(|_| self.after.is_none())?.valid()
    }

    /// Whether the metadata is unchanged. The metadata includes the generation, so the spec is unchanged too.
    pub fn is_status_only(&self) -> bool {
        let versions = self.before.as_ref().zip(self.after.as_ref());
        versions.is_some_and(|(before, after)| only_version_differs(before.meta(), after.meta()))
    }
}
