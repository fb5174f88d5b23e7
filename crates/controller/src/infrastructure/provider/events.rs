//! The changes to providers' objects that controllers can subscribe to. One subscription covers all kinds.

use std::sync::Arc;

use machinist_api::{Name, ProviderRef};
use machinist_runtime::listeners::Listeners;

use super::{GroupKind, ProviderObject};
use crate::index::Key;

#[derive(Default)]
pub(crate) struct ProviderEvents {
    /// An object has changed, or the instance of a built-in object has changed.
    pub objects: Listeners<ObjectChange>,
    /// The kind's CRD has changed, or any object of the kind may have changed.
    pub kinds: Listeners<GroupKind>,
    /// Any CRD may have changed, or one of machinist's own CRDs was deleted.
    pub resyncs: Listeners<()>,
}

pub(crate) struct ObjectChange {
    pub kind: GroupKind,
    pub name: Name,
    /// The new version, if the object itself has changed and still exists.
    pub object: Option<Arc<ProviderObject>>,
}

impl ObjectChange {
    /// The index key that finds the Machines, MachineSets and Clusters that refer to the object.
    pub(crate) fn key(&self) -> Key {
        let (GroupKind { group, kind }, Name { namespace, name }) = (self.kind.clone(), self.name.clone());
        Key::Object(namespace, ProviderRef { api_group: group, kind, name })
    }
}
