//! The passes over one object, with their back-off and their memory.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use kube::{Resource, ResourceExt};
use machinist_api::Name;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Next, Queue, Reconciler, backoff};
use crate::{
    cache::{Cache, Decoded},
    error::{Error, Result},
    events::Events,
    monitor::Metrics,
    text::{MESSAGE_BYTES, sanitize},
};

/// Watches drive progress. This is the safety net under them.
const RESYNC: Duration = Duration::from_mins(10);
const PASS_DEADLINE: Duration = Duration::from_mins(2);

pub(super) struct Runner<R: Reconciler> {
    pub queue: Arc<Queue>,
    pub reconciler: R,
    pub cache: Arc<Cache<R::Object>>,
    pub events: Events,
    pub part_of: crate::Controller,
    pub metrics: Arc<Metrics>,
    pub shutdown: CancellationToken,
}

#[derive(Default)]
struct Slot<M> {
    uid: Option<String>,
    state: M,
    undecodable: Option<String>,
}

impl<R: Reconciler> Runner<R> {
    pub(super) fn subject(&self, name: &Name) -> Option<Decoded<R::Object>> {
        self.cache.get(name).filter(|object| object.valid().is_none_or(|object| R::concerns(object)))
    }

    /// Ends when the name has no subject any more, or at shutdown.
    pub(super) async fn attend(self: Arc<Self>, name: Name, bell: Arc<Notify>) -> Name {
        let mut slot = Slot::default();
        // Boxed, so that an object at rest does not hold the room that a pass needs.
        while let Some(delay) = Box::pin(self.take_turn(&name, &bell, &mut slot)).await {
            let rest = self.cache.get(&name).and_then(|object| Some(R::rest(object.valid()?)));
            self.shutdown.run_until_cancelled(until_due(&bell, rest.unwrap_or_default(), delay)).await;
        }
        if let Some(object) = self.cache.get(&name).filter(|_| self.shutdown.is_cancelled())
            && object.valid().is_some_and(|object| R::has_last_words(object, &slot.state))
        {
            Box::pin(self.scope(&name, &object, &mut slot)).await;
        }
        self.queue.failures.lock().remove(&name);
        name
    }

    /// Says when the next is due at the latest.
    async fn take_turn(&self, name: &Name, bell: &Notify, slot: &mut Slot<R::Memory>) -> Option<Duration> {
        let (lane, is_urgent) = match self.subject(name)?.valid() {
            Some(object) => (R::lane(object), R::is_urgent(object, &slot.state)),
            None => (None, false),
        };
        let lanes = if is_urgent { &self.queue.urgent_lanes } else { &self.queue.lanes };
        let _turn =
            self.shutdown.run_until_cancelled(lanes.enter(&lane.unwrap_or(Name::new("", "")))).await??;
        // It may have changed, or gone, while it queued. This pass answers for all that has rung so far.
        bell.notified().now_or_never();
        let object = self.subject(name)?;
        Some(Box::pin(self.scope(name, &object, slot)).await)
    }

    async fn scope(&self, name: &Name, object: &Decoded<R::Object>, slot: &mut Slot<R::Memory>) -> Duration {
        let began = Instant::now();
        if slot.uid != object.meta().uid {
            *slot = Slot { uid: object.uid(), ..Slot::default() };
        }
        let outcome = match object {
            Decoded::Valid(object) => self.contain(object.clone(), &mut slot.state).await,
            Decoded::Invalid(remains) => {
                if slot.undecodable.replace(remains.cause.clone()) != slot.undecodable {
                    let note =
                        format!("nothing is done for this object until it can be decoded: {}", remains.cause);
                    self.events.warning(object.object_ref(self.cache.dyntype()), "Undecodable", &note);
                }
                Ok(Next::default())
            }
        };
        let next = outcome.unwrap_or_else(|error| Next { deadline: None, failure: Some(error) });
        let result = match next.failure {
            None => "ok",
            Some(Error::Stale) => "stale",
            Some(Error::Failed(_)) => "error",
        };
        self.metrics.reconciled(self.part_of, result, began.elapsed());
        self.next_pass_in(name, next)
    }

    /// Neither a hang nor a panic may reach other objects.
    async fn contain(&self, object: Arc<R::Object>, state: &mut R::Memory) -> Result<Next> {
        let scope = AssertUnwindSafe(self.reconciler.reconcile(object, state)).catch_unwind();
        match timeout(PASS_DEADLINE, scope).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Error::Failed("the pass panicked, which is a bug".into())),
            Err(_) => Err(Error::Failed(format!("the pass took more than {PASS_DEADLINE:?}"))),
        }
    }

    fn next_pass_in(&self, name: &Name, Next { deadline, failure }: Next) -> Duration {
        let deadline = deadline.map_or(RESYNC, |deadline| deadline.min(RESYNC));
        let mut failures = self.queue.failures.lock();
        let Some(failure) = failure else {
            failures.remove(name);
            return deadline;
        };
        if let Error::Failed(error) = failure {
            let error = sanitize(&error, MESSAGE_BYTES);
            tracing::warn!(kind = %R::Object::kind(self.cache.dyntype()), object = %name, error, "pass failed");
        }
        let count =
            failures.entry(name.clone()).and_modify(|count| *count = count.saturating_add(1)).or_default();
        // The jitter keeps objects that failed together from retrying together.
        backoff(*count).mul_f64(1.0 + fastrand::f64() / 4.0).min(deadline)
    }
}

async fn until_due(bell: &Notify, rest: Duration, deadline: Duration) {
    let woken = async {
        // Even a sleep of no length lasts until the timer's next tick.
        if !rest.is_zero() {
            sleep(rest).await;
        }
        bell.notified().await;
    };
    let _ = timeout(deadline, woken).await;
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rest_puts_off_a_wake_but_neither_loses_it_nor_outlasts_a_deadline() {
        for (has_rung, rest, deadline, due) in
            [(true, 0, 9, 0), (true, 2, 9, 2), (true, 2, 1, 1), (false, 2, 9, 9)]
        {
            let (bell, began) = (Notify::new(), Instant::now());
            if has_rung {
                bell.notify_one();
            }
            until_due(&bell, Duration::from_secs(rest), Duration::from_secs(deadline)).await;
            assert_eq!(began.elapsed().as_secs(), due, "{has_rung}, {rest}, {deadline}");
        }
    }
}
