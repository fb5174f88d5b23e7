//! What controllers can subscribe to about providers' objects, of all kinds together.

use std::sync::Arc;

use machinist_api::{Name, ProviderRef};
use machinist_runtime::listeners::Listeners;

use super::{GroupKind, ProviderObject};
use crate::index::Key;

#[derive(Default)]
pub(crate) struct ProviderEvents {
    /// One object has changed, or the instance of a built-in object has.
    pub objects: Listeners<ObjectChange>,
    /// The kind's CRD has changed, or any of its objects may have.
    pub kinds: Listeners<GroupKind>,
    /// Any CRD may have changed, or one of our own CRDs is gone.
    pub resyncs: Listeners<()>,
}

pub(crate) struct ObjectChange {
    pub kind: GroupKind,
    pub name: Name,
    /// The new version, if the object itself has changed and still exists.
    pub object: Option<Arc<ProviderObject>>,
}

impl ObjectChange {
    /// Finds the Machines, MachineSets and Clusters that refer to the object.
    pub(crate) fn key(&self) -> Key {
        let (GroupKind { group, kind }, Name { namespace, name }) = (self.kind.clone(), self.name.clone());
        Key::Object(namespace, ProviderRef { api_group: group, kind, name })
    }
}
