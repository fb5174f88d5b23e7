//! What a reconciler remembers of an object from one reconcile to the next.

use std::{collections::HashMap, sync::Arc};

use kube::Resource;
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::Queue;

/// One `T` for each object, in memory, until the object is gone. A restart loses it, so safety must not depend on it.
pub struct PerObject<T>(Arc<Mutex<HashMap<Name, Entry<T>>>>);

struct Entry<T> {
    uid: Option<String>,
    value: Arc<AsyncMutex<T>>,
}

impl<T: Default + Send + 'static> PerObject<T> {
    /// For the objects of the controller that `queue` feeds.
    pub fn new(queue: &Queue) -> Self {
        let entries = Arc::new(Mutex::new(HashMap::new()));
        queue.forgotten.subscribe(&entries, |entries, name| drop(entries.lock().remove(name)));
        Self(entries)
    }

    /// The object's value. A new object starts with the default, even if an earlier object had the same name.
    pub async fn lock(&self, object: &impl Resource) -> OwnedMutexGuard<T> {
        self.value(object).lock_owned().await
    }

    /// Reads the value of an object that is not being reconciled.
    pub fn peek<R>(&self, object: &impl Resource, read: impl FnOnce(&T) -> R) -> Option<R> {
        Some(read(&*self.value(object).try_lock().ok()?))
    }

    fn value(&self, object: &impl Resource) -> Arc<AsyncMutex<T>> {
        let (mut entries, uid) = (self.0.lock(), &object.meta().uid);
        let new = || Entry { uid: uid.clone(), value: Arc::default() };
        let entry = entries.entry(Name::of(object)).or_insert_with(new);
        if entry.uid != *uid {
            *entry = new();
        }
        entry.value.clone()
    }
}
