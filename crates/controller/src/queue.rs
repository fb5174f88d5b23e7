//! Runs a reconciler on kube's `Controller`, adding back-off, a memory for each object, and lanes.

use std::{
    collections::HashMap,
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, channel::mpsc, stream};
use kube::{
    Resource, ResourceExt,
    runtime::{
        Controller,
        controller::{self, Action},
    },
};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    Context,
    cache::{Cache, Cached, Decoded},
    clock::doubled,
    error::{Error, Result},
    events::Events,
    monitor::Metrics,
    shared::Shared,
    text::{MESSAGE_BYTES, fit},
};

const PASSES_AT_ONCE: usize = 256;
const PASSES_IN_A_LANE: usize = 32;
/// Watches drive progress. This is the safety net under them.
const RESYNC: Duration = Duration::from_mins(10);
const PASS_DEADLINE: Duration = Duration::from_mins(2);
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

    /// One pass.
    fn reconcile(
        &self,
        object: Arc<Self::Object>,
        memory: &mut Self::Memory,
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
}

impl Queue {
    pub(crate) fn new() -> Arc<Self> {
        let (sender, receiver) = mpsc::unbounded();
        Arc::new(Self { sender, receiver: Mutex::new(Some(receiver)), failures: Mutex::default() })
    }

    pub(crate) fn wake(&self, name: Name) {
        // A closed channel means that we are shutting down, or that its controller is off.
        let _ = self.sender.unbounded_send(name);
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
        let (events, shutdown) = (context.events.clone(), context.shutdown.clone());
        let (wakes, names) = (stream::iter(self.receiver.lock().take()).flatten(), cache.clone());
        let controller =
            Controller::for_stream_with(stream::pending(), cache.store().clone(), cache.dyntype().clone())
                .reconcile_on(wakes.map(move |name| names.reference(&name)))
                .graceful_shutdown_on(shutdown.clone().cancelled_owned());
        let runner = Arc::new(Runner {
            queue: self.clone(),
            reconciler,
            cache: cache.clone(),
            events,
            part_of,
            metrics: context.metrics.clone(),
            slots: Mutex::default(),
            lanes: Shared::default(),
            room: Semaphore::new(PASSES_AT_ONCE),
            shutdown,
        });
        let pass = |object: Arc<Decoded<R::Object>>, runner: Arc<Runner<R>>| async move {
            Ok::<_, Infallible>(runner.take_turn(&object).await)
        };
        let outcomes = controller.run(pass, |_, never, _| match *never {}, runner.clone());
        outcomes.for_each(move |outcome| {
            if let Err(controller::Error::ObjectNotFound(gone)) = outcome {
                runner.forget(&Name::new(gone.namespace.unwrap_or_default(), gone.name));
            }
            std::future::ready(())
        })
    }
}

struct Runner<R: Reconciler> {
    queue: Arc<Queue>,
    reconciler: R,
    cache: Arc<Cache<R::Object>>,
    events: Events,
    part_of: crate::Controller,
    metrics: Arc<Metrics>,
    slots: Mutex<HashMap<Name, Slot<R::Memory>>>,
    lanes: Shared<Semaphore>,
    room: Semaphore,
    shutdown: CancellationToken,
}

#[derive(Default)]
struct Slot<M> {
    uid: Option<String>,
    memory: M,
    undecodable: Option<String>,
}

impl<R: Reconciler> Runner<R> {
    async fn take_turn(&self, object: &Decoded<R::Object>) -> Action {
        let lane = object.valid().and_then(|object| R::lane(object)).unwrap_or_else(|| Name::new("", ""));
        let lane = self.lanes.get_or_start(&lane, || Semaphore::new(PASSES_IN_A_LANE));
        let turn = async { (lane.acquire().await, self.room.acquire().await) };
        let turn = self.shutdown.run_until_cancelled(turn).await;
        // It may have changed, or gone, while it queued.
        match self.cache.get(&Name::of(object)).filter(|_| turn.is_some()) {
            Some(object) => Box::pin(self.pass(&object)).await,
            None => Action::await_change(),
        }
    }

    async fn pass(&self, object: &Decoded<R::Object>) -> Action {
        let (name, began) = (Name::of(object), Instant::now());
        let slot = self.slots.lock().remove(&name).filter(|slot| slot.uid == object.uid());
        let mut slot = slot.unwrap_or_else(|| Slot { uid: object.uid(), ..Slot::default() });
        let outcome = match object {
            Decoded::Valid(object) => self.contain(object.clone(), &mut slot.memory).await,
            Decoded::Invalid(remains) => {
                if slot.undecodable.replace(remains.cause.clone()) != slot.undecodable {
                    let note =
                        format!("nothing is done for this object until it can be decoded: {}", remains.cause);
                    self.events.warning(object.object_ref(self.cache.dyntype()), "Undecodable", &note);
                }
                Ok(Next::default())
            }
        };
        self.slots.lock().insert(name.clone(), slot);
        let next = outcome.unwrap_or_else(|error| Next { deadline: None, failure: Some(error) });
        let result = match next.failure {
            None => "ok",
            Some(Error::Stale) => "stale",
            Some(Error::Failed(_)) => "error",
        };
        self.metrics.reconciled(self.part_of, result, began.elapsed());
        Action::requeue(self.next_pass_in(name, next))
    }

    /// Neither a hang nor a panic may reach other objects.
    async fn contain(&self, object: Arc<R::Object>, memory: &mut R::Memory) -> Result<Next> {
        let pass = AssertUnwindSafe(self.reconciler.reconcile(object, memory)).catch_unwind();
        match tokio::time::timeout(PASS_DEADLINE, pass).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Error::Failed("the pass panicked, which is a bug".into())),
            Err(_) => Err(Error::Failed(format!("the pass took more than {PASS_DEADLINE:?}"))),
        }
    }

    fn next_pass_in(&self, name: Name, Next { deadline, failure }: Next) -> Duration {
        let deadline = deadline.map_or(RESYNC, |deadline| deadline.min(RESYNC));
        let mut failures = self.queue.failures.lock();
        let Some(failure) = failure else {
            failures.remove(&name);
            return deadline;
        };
        if let Error::Failed(error) = failure {
            let error = fit(&error, MESSAGE_BYTES);
            tracing::warn!(kind = %R::Object::kind(self.cache.dyntype()), object = %name, error, "pass failed");
        }
        let count = failures.entry(name).and_modify(|count| *count = count.saturating_add(1)).or_default();
        // The jitter keeps objects that failed together from retrying together.
        backoff(*count).mul_f64(1.0 + fastrand::f64() / 4.0).min(deadline)
    }

    fn forget(&self, name: &Name) {
        self.slots.lock().remove(name);
        self.queue.failures.lock().remove(name);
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
