//! Gives each object a task of its own, which makes a pass whenever it is woken.
//!
//! kube's `Controller` polls every pass that waits whenever any one of them moves, which is quadratic in a burst.

mod lanes;
mod runner;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use lanes::Lanes;
use machinist_api::Name;
use parking_lot::Mutex;
use runner::Runner;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};

use crate::{
    Context,
    cache::{Cache, Cached},
    clock::doubled,
    error::{Error, Result},
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub(crate) trait Reconciler: Send + Sync + 'static {
    type Object: Cached;
    /// Kept from pass to pass while the object exists. Losing it may cost time, never safety.
    type Memory: Default + Send;

    /// The Cluster whose API server a pass may hang on. Such passes fill only that Cluster's lane.
    fn lane(_: &Self::Object) -> Option<Name> {
        None
    }

    /// An object of no concern has no task, and so no memory and no resync.
    fn concerns(_: &Self::Object) -> bool {
        true
    }

    /// Such a pass has lanes of its own, and so does not queue behind the others.
    fn is_urgent(_: &Self::Object, _: &Self::Memory) -> bool {
        false
    }

    /// For how long after a pass changes are gathered for the next. A deadline or a retry cuts it short.
    fn rest(_: &Self::Object) -> Duration {
        Duration::ZERO
    }

    /// Whether the object is to have one more pass at shutdown.
    fn has_last_words(_: &Self::Object, _: &Self::Memory) -> bool {
        false
    }

    /// One pass.
    fn reconcile(
        &self,
        object: Arc<Self::Object>,
        state: &mut Self::Memory,
    ) -> impl Future<Output = Result<Next>> + Send;
}

/// When to look again even if nothing changes.
#[derive(Default)]
pub(crate) struct Next {
    pub deadline: Option<Duration>,
    /// It is retried with back-off, which never outlasts the deadline.
    pub failure: Option<Error>,
}

impl Next {
    pub(crate) fn after(deadline: Duration) -> Self {
        Self { deadline: Some(deadline), failure: None }
    }
}

/// Where to ask for a pass over an object.
pub(crate) struct Queue {
    sender: mpsc::UnboundedSender<Name>,
    receiver: Mutex<Option<mpsc::UnboundedReceiver<Name>>>,
    failures: Mutex<HashMap<Name, u32>>,
    lanes: Lanes,
    pub urgent_lanes: Lanes,
}

impl Queue {
    pub(crate) fn new() -> Arc<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        Arc::new(Self {
            sender,
            receiver: Mutex::new(Some(receiver)),
            failures: Mutex::default(),
            lanes: Lanes::new(lanes::ORDINARY),
            urgent_lanes: Lanes::new(lanes::URGENT),
        })
    }

    pub(crate) fn wake(&self, name: Name) {
        // A closed channel means that we are shutting down, or that its controller is off.
        let _ = self.sender.send(name);
    }

    pub(crate) fn wake_all(&self, names: impl IntoIterator<Item = Name>) {
        names.into_iter().for_each(|name| self.wake(name));
    }

    /// For changes of status: reporting a failure must not itself cut the back-off short.
    pub(crate) fn wake_unless_backing_off(&self, name: Name) {
        if !self.failures.lock().contains_key(&name) {
            self.wake(name);
        }
    }

    /// For a queue that is never run, so that its names do not pile up.
    pub(crate) fn close(&self) {
        self.receiver.lock().take();
    }

    /// Reconciles until shutdown, then lets the passes in flight finish.
    pub(crate) fn run<R: Reconciler>(
        self: &Arc<Self>,
        part_of: crate::Controller,
        reconciler: R,
        cache: &Arc<Cache<R::Object>>,
        context: &Context,
    ) -> impl Future<Output = ()> + use<R> {
        let (wakes, shutdown) = (self.receiver.lock().take(), context.shutdown.clone());
        let runner = Arc::new(Runner {
            queue: self.clone(),
            reconciler,
            cache: cache.clone(),
            events: context.events.clone(),
            part_of,
            metrics: context.metrics.clone(),
            shutdown: shutdown.clone(),
        });
        async move {
            let (Some(mut wakes), mut tasks) = (wakes, JoinSet::new()) else { return };
            let mut bells = HashMap::<Name, Arc<Notify>>::new();
            loop {
                let name = tokio::select! {
                    biased;
                    () = shutdown.cancelled() => break,
                    // Another object may have taken the name, and rung, just as the task was ending.
                    Some(Ok(name)) = tasks.join_next() => {
                        bells.remove(&name);
                        name
                    }
                    Some(name) = wakes.recv() => name,
                };
                match bells.entry(name) {
                    Entry::Occupied(bell) => bell.get().notify_one(),
                    Entry::Vacant(entry) if runner.subject(entry.key()).is_some() => {
                        let name = entry.key().clone();
                        tasks.spawn(runner.clone().attend(name, entry.insert(Arc::default()).clone()));
                    }
                    Entry::Vacant(_) => {}
                }
            }
            tasks.join_all().await;
        }
    }
}

pub(crate) fn backoff(earlier_failures: u32) -> Duration {
    doubled(FIRST_RETRY, earlier_failures, LONGEST_RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_a_limit() {
        assert_eq!(
            [0, 1, 2, 10, u32::MAX].map(|count| backoff(count).as_millis()),
            [100, 200, 400, 60_000, 60_000]
        );
    }
}
