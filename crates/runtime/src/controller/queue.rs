//! Requests to reconcile an object, and the back-off of objects whose reconcile failed.

use std::{collections::HashMap, ptr, sync::Arc, time::Duration};

use kube::{Resource, runtime::controller::Action};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::ReconcileError;
use crate::{
    api::KubeObject,
    cache::Change,
    clock::backoff,
    error::Error,
    listeners::Listeners,
    text::{MESSAGE_BYTES, sanitize},
};

/// After this many failures in a row, about half a minute, a stale cache is worth a warning.
const STALE_WARNING_AFTER: u32 = 8;

tokio::task_local! {
    /// The queue and the object of the reconcile that the current task runs.
    pub(super) static RECONCILING: (Arc<Queue>, Name);
}

/// Where event handlers ask one controller to reconcile objects. The `Controller` merges repeated requests.
pub struct Queue {
    sender: mpsc::UnboundedSender<Name>,
    receiver: Mutex<Option<mpsc::UnboundedReceiver<Name>>>,
    /// How many times in a row each object's reconcile has failed.
    failures: Mutex<HashMap<Name, u32>>,
    /// Called for an object that is gone, so that whatever was kept for it can be dropped.
    pub(super) forgotten: Listeners<Name>,
}

impl Queue {
    /// An empty queue.
    pub fn new() -> Arc<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let receiver = Mutex::new(Some(receiver));
        Arc::new(Self { sender, receiver, failures: Mutex::default(), forgotten: Listeners::default() })
    }

    /// Asks for a reconcile now, even if the object is in back-off.
    pub fn enqueue(&self, name: Name) {
        // The channel is closed only at shutdown.
        let _ = self.sender.send(name);
    }

    /// Enqueues each of `names`.
    pub fn enqueue_all(&self, names: impl IntoIterator<Item = Name>) {
        names.into_iter().for_each(|name| self.enqueue(name));
    }

    /// For a change that the object's own reconcile may have just written. That reconcile knows of it already.
    pub fn enqueue_unless_own_write(&self, name: Name) {
        if !self.is_current_task_reconciling(&name) {
            self.enqueue(name);
        }
    }

    /// For a change that must not end a back-off.
    pub fn enqueue_unless_backing_off(&self, name: Name) {
        if !self.failures.lock().contains_key(&name) {
            self.enqueue(name);
        }
    }

    /// Enqueues `name` because of `change`. A change of status does not end a back-off, because a reconcile that fails
    /// reports the failure in a status.
    pub fn enqueue_for<K: KubeObject>(&self, change: &Change<K>, name: Name) {
        if change.is_status_only() { self.enqueue_unless_backing_off(name) } else { self.enqueue(name) }
    }

    /// What an `error_policy` does: log the error, and retry the object with exponential back-off.
    pub fn retry_with_backoff(&self, object: &impl Resource, error: &ReconcileError) -> Action {
        let mut failures = self.failures.lock();
        let earlier = *failures
            .entry(Name::of(object))
            .and_modify(|count| *count = count.saturating_add(1))
            .or_default();
        // The jitter keeps objects that failed together from retrying together.
        let delay = backoff(earlier)
            .mul_f64(1.0 + fastrand::f64() / 4.0)
            .min(error.deadline.unwrap_or(Duration::MAX));
        let retry_in = tracing::field::debug(delay);
        match &error.cause {
            Error::Failed(why) => {
                tracing::warn!(error = sanitize(why, MESSAGE_BYTES), retry_in, "reconcile failed");
            }
            Error::Stale if earlier >= STALE_WARNING_AFTER => {
                tracing::warn!(retry_in, "reconcile failed again, because a cache is still out of date");
            }
            Error::Stale => tracing::debug!(retry_in, "a cache was out of date"),
        }
        Action::requeue(delay)
    }

    pub(super) fn is_current_task_reconciling(&self, name: &Name) -> bool {
        RECONCILING
            .try_with(|(queue, current)| ptr::eq(&raw const **queue, self) && current == name)
            .unwrap_or(false)
    }

    pub(super) fn take_requests(&self) -> Option<mpsc::UnboundedReceiver<Name>> {
        self.receiver.lock().take()
    }

    pub(super) fn reset_backoff(&self, name: &Name) {
        self.failures.lock().remove(name);
    }

    pub(super) fn forget(&self, name: &Name) {
        self.reset_backoff(name);
        self.forgotten.notify(name);
    }
}
