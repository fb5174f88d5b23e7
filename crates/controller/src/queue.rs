//! Runs a reconciler on kube's `Controller`, adding back-off and a memory for each object.

use std::{collections::HashMap, convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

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
use tokio_util::sync::CancellationToken;

use crate::{
    cache::{Cache, Cached, Decoded},
    error::{Error, Result},
    events::Events,
};

const CONCURRENCY: u16 = 64;
/// Watches drive progress. This is the safety net under them.
const RESYNC: Duration = Duration::from_mins(10);
const PASS_DEADLINE: Duration = Duration::from_mins(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub(crate) trait Reconciler: Send + Sync + 'static {
    type Object: Cached;
    /// Kept from pass to pass while the object exists. Losing it may cost time, never safety.
    type Memory: Default + Send;

    /// One pass. Returns when to look again even if nothing changes.
    fn reconcile(
        &self,
        object: Arc<Self::Object>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Option<Duration>>> + Send;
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
        // A closed channel means that we are shutting down.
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

    /// Reconciles until `shutdown`, then lets the passes in flight finish.
    pub(crate) async fn run<R: Reconciler>(
        self: Arc<Self>,
        reconciler: R,
        cache: Arc<Cache<R::Object>>,
        events: Events,
        shutdown: CancellationToken,
    ) {
        let (wakes, names) = (stream::iter(self.receiver.lock().take()).flatten(), cache.clone());
        let controller =
            Controller::for_stream_with(stream::pending(), cache.store().clone(), cache.dyntype().clone())
                .with_config(controller::Config::default().concurrency(CONCURRENCY))
                .reconcile_on(wakes.map(move |name| names.reference(&name)))
                .graceful_shutdown_on(shutdown.cancelled_owned());
        let runner = Arc::new(Runner { queue: self, reconciler, cache, events, slots: Mutex::default() });
        let pass = |object: Arc<Decoded<R::Object>>, runner: Arc<Runner<R>>| async move {
            Ok::<_, Infallible>(runner.pass(&object).await)
        };
        let outcomes = controller.run(pass, |_, never, _| match *never {}, runner.clone());
        outcomes
            .for_each(|outcome| {
                if let Err(controller::Error::ObjectNotFound(gone)) = outcome {
                    runner.forget(&Name::new(gone.namespace.unwrap_or_default(), gone.name));
                }
                std::future::ready(())
            })
            .await;
    }
}

struct Runner<R: Reconciler> {
    queue: Arc<Queue>,
    reconciler: R,
    cache: Arc<Cache<R::Object>>,
    events: Events,
    slots: Mutex<HashMap<Name, Slot<R::Memory>>>,
}

#[derive(Default)]
struct Slot<M> {
    uid: Option<String>,
    memory: M,
    undecodable: Option<String>,
}

impl<R: Reconciler> Runner<R> {
    async fn pass(&self, object: &Decoded<R::Object>) -> Action {
        let name = Name::of(object);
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
                Ok(None)
            }
        };
        self.slots.lock().insert(name.clone(), slot);
        Action::requeue(self.next_pass_in(name, outcome))
    }

    /// Neither a hang nor a panic may reach other objects.
    async fn contain(&self, object: Arc<R::Object>, memory: &mut R::Memory) -> Result<Option<Duration>> {
        let pass = AssertUnwindSafe(self.reconciler.reconcile(object, memory)).catch_unwind();
        match tokio::time::timeout(PASS_DEADLINE, pass).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Error::Failed("the pass panicked, which is a bug".into())),
            Err(_) => Err(Error::Failed(format!("the pass took more than {PASS_DEADLINE:?}"))),
        }
    }

    fn next_pass_in(&self, name: Name, outcome: Result<Option<Duration>>) -> Duration {
        let mut failures = self.queue.failures.lock();
        match outcome {
            Ok(recheck) => {
                failures.remove(&name);
                recheck.map_or(RESYNC, |recheck| recheck.min(RESYNC))
            }
            Err(error) => {
                if let Error::Failed(error) = error {
                    tracing::warn!(kind = %R::Object::kind(self.cache.dyntype()), object = %name, ?error, "pass failed");
                }
                let count =
                    failures.entry(name).and_modify(|count| *count = count.saturating_add(1)).or_default();
                // The jitter keeps objects that failed together from retrying together.
                backoff(*count).mul_f64(1.0 + fastrand::f64() / 4.0)
            }
        }
    }

    fn forget(&self, name: &Name) {
        self.slots.lock().remove(name);
        self.queue.failures.lock().remove(name);
    }
}

fn backoff(earlier_failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(LONGEST_RETRY)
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
