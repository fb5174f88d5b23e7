//! Finding cached objects by something other than their names.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use kube::Resource;
use machinist_api::{Name, ProviderId, ProviderRef};

use crate::{meta::MetaExt, provider::GroupKind};

#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Key {
    /// It belongs to this Cluster.
    Cluster(Name),
    /// It refers to this provider's object in this namespace.
    Object(String, ProviderRef),
    ProviderId(ProviderId),
    /// It defines this group and kind.
    Defines(GroupKind),
    /// It goes by this host name or IP address.
    Address(String),
    /// It is attached to the Node of this name.
    Node(String),
    /// The object with this UID controls it, or for a clone owns it.
    Owner(String),
    /// It belongs to this Cluster, and nothing controls it.
    Unowned(Name),
    /// It belongs to this Cluster, and has yet to join it, or is held for not having joined.
    Unjoined(Name),
    /// Its annotations name this Machine.
    Machine(Name),
    /// It is a control-plane Node.
    ControlPlane,
    /// Nothing else can be said of it.
    Undecodable,
}

impl Key {
    pub(crate) fn owner_of(object: &impl Resource, cluster: Name) -> Self {
        object.controller().map_or(Self::Unowned(cluster), |owner| Self::Owner(owner.uid.clone()))
    }
}

/// It holds digests, because the keys themselves would take nearly as much memory as the objects.
#[derive(Default)]
pub(super) struct Index {
    entries: BTreeSet<(Digest, Arc<Name>)>,
    secrets: [RandomState; 2],
}

/// With 128 bits, under secrets of this process, no two keys have the same by chance or by design.
type Digest = [u64; 2];

impl Index {
    pub(super) fn names(&self, key: &Key) -> impl Iterator<Item = &Name> {
        let digest = self.digest(key);
        let from_first = self.entries.range((digest, Arc::new(Name::new("", "")))..);
        from_first.take_while(move |entry| entry.0 == digest).map(|entry| &*entry.1)
    }

    pub(super) fn update(&mut self, name: &Arc<Name>, before: &[Key], after: &[Key]) {
        for key in before.iter().filter(|key| !after.contains(key)) {
            self.entries.remove(&(self.digest(key), name.clone()));
        }
        for key in after.iter().filter(|key| !before.contains(key)) {
            self.entries.insert((self.digest(key), name.clone()));
        }
    }

    fn digest(&self, key: &Key) -> Digest {
        self.secrets.each_ref().map(|secret| secret.hash_one(key))
    }
}
