use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use machinist_api::Name;
use parking_lot::Mutex;

/// At most one `T` for each name, which lives for as long as somebody holds it.
pub struct WeakMap<T>(Mutex<HashMap<Name, Weak<T>>>);

impl<T> Default for WeakMap<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> WeakMap<T> {
    pub fn get(&self, name: &Name) -> Option<Arc<T>> {
        self.0.lock().get(name)?.upgrade()
    }

    pub fn get_or_insert_with(&self, name: &Name, start: impl FnOnce() -> T) -> Arc<T> {
        let mut entries = self.0.lock();
        entries.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let started = Arc::new(start());
            entries.retain(|_, entry| entry.strong_count() > 0);
            entries.insert(name.clone(), Arc::downgrade(&started));
            started
        })
    }
}
