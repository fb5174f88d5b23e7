//! A map of shared values that are dropped when they are no longer used.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use machinist_api::Name;
use parking_lot::Mutex;

/// At most one `T` for each name. The map has only weak references, so a value is dropped with its last
/// `Arc`.
pub struct WeakMap<T>(Mutex<HashMap<Name, Weak<T>>>);

impl<T> Default for WeakMap<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> WeakMap<T> {
    /// Returns the value for `name`, if it is still in use.
    pub fn get(&self, name: &Name) -> Option<Arc<T>> {
        self.0.lock().get(name)?.upgrade()
    }

    /// Returns the value for `name`. If none is in use, calls `create` to make one.
    pub fn get_or_insert_with(&self, name: &Name, create: impl FnOnce() -> T) -> Arc<T> {
        let mut entries = self.0.lock();
        entries.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let created = Arc::new(create());
            entries.retain(|_, entry| entry.strong_count() > 0);
            entries.insert(name.clone(), Arc::downgrade(&created));
            created
        })
    }
}
