//! Finding cached objects by something other than their names.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use machinist_api::Name;

/// Maps keys to object names. The index stores hashes of the keys, because the keys themselves would take
/// nearly as much memory as the objects.
#[derive(Default)]
pub(super) struct Index {
    entries: BTreeSet<(Digest, Arc<Name>)>,
    hashers: [RandomState; 2],
}

/// A 128-bit hash with random seeds. In practice two keys never collide, by accident or on purpose.
type Digest = [u64; 2];

impl Index {
    pub(super) fn names<I: Hash>(&self, key: &I) -> impl Iterator<Item = &Name> + use<'_, I> {
        let digest = self.digest(key);
        let from_first = self.entries.range((digest, Arc::new(Name::new("", "")))..);
        from_first.take_while(move |entry| entry.0 == digest).map(|entry| &*entry.1)
    }

    pub(super) fn update<I: Hash + PartialEq>(&mut self, name: &Name, before: &[I], after: &[I]) {
        if before == after {
            return;
        }
        let name = Arc::new(name.clone());
        for key in before {
            self.entries.remove(&(self.digest(key), name.clone()));
        }
        for key in after {
            self.entries.insert((self.digest(key), name.clone()));
        }
    }

    fn digest(&self, key: &impl Hash) -> Digest {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}
