//! Event handlers, like those of a client-go informer.

use std::sync::Arc;

use parking_lot::RwLock;

type Handler<T> = Box<dyn Fn(&T) + Send + Sync>;

/// The handlers for one sort of event. They run in the task that reports the event, so they must not block.
pub struct Listeners<T>(RwLock<Vec<Handler<T>>>);

impl<T> Default for Listeners<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> Listeners<T> {
    /// Calls `handler` for each event while `owner` exists. The subscription does not keep `owner` alive.
    /// A handler is never removed, so do not subscribe a short-lived owner to a long-lived source.
    pub fn subscribe<O: Send + Sync + 'static>(
        &self,
        owner: &Arc<O>,
        handler: impl Fn(&O, &T) + Send + Sync + 'static,
    ) {
        let owner = Arc::downgrade(owner);
        self.0.write().push(Box::new(move |event| {
            if let Some(owner) = owner.upgrade() {
                handler(&owner, event);
            }
        }));
    }

    /// Calls every handler.
    pub fn notify(&self, event: &T) {
        self.0.read().iter().for_each(|handler| handler(event));
    }
}
