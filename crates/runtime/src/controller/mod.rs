//! Runs a reconciler on kube-runtime's [`Controller`].
//!
//! The `Controller` merges requests, runs at most one reconcile for an object at a time, and schedules requeues. It
//! reads objects from the store of a [`Cache`], which also holds our own writes. Its triggers come from a [`Queue`].
//! Around each reconcile, this module adds a limit for each cluster, a timeout, a log span and metrics.

mod limits;
mod metrics;
mod queue;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use kube::{
    Resource,
    runtime::{
        Config, Controller,
        controller::{self, Action},
    },
};
use limits::Limits;
pub use limits::Priority;
use machinist_api::Name;
pub use metrics::{CALL_SECONDS, ReconcileMetrics};
use parking_lot::Mutex;
pub use queue::Queue;
pub use state::PerObject;
use tokio::time::{Instant, interval, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    api::{Decoded, KubeObject, Undecodable},
    cache::{Cache, IndexKey},
    error::Error,
    events::Events,
};

/// Watches trigger reconciles. In case one was missed, every object is also reconciled this often.
pub const RESYNC_PERIOD: Duration = Duration::from_mins(10);

/// Long enough for several writes that each wait for admission as long as the API server allows.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(5);

/// More than [`limits`] allows for both priorities together, so that the `Controller` always takes the next request.
const CONCURRENCY: u16 = 2 * limits::TOTAL + 32;

/// Why a reconcile failed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ReconcileError {
    /// What went wrong.
    pub cause: Error,
    /// The object must be reconciled again within this time, however long its back-off is.
    pub deadline: Option<Duration>,
}

impl From<Error> for ReconcileError {
    fn from(cause: Error) -> Self {
        Self { cause, deadline: None }
    }
}

/// What all controllers of a process share.
#[derive(Clone)]
pub struct Services {
    /// For the Event about an object that cannot be decoded.
    pub events: Events,
    /// Counts and times reconciles.
    pub metrics: ReconcileMetrics,
    /// Once cancelled, no new reconcile starts, and each controller ends after its running reconciles.
    pub shutdown: CancellationToken,
}

type Reconcile<K> = Box<dyn Fn(Arc<K>) -> BoxFuture<'static, Result<Action, ReconcileError>> + Send + Sync>;
type ErrorPolicy<K> = Box<dyn Fn(&K, &ReconcileError) -> Action + Send + Sync>;

/// The settings of one controller.
pub struct Builder<K: KubeObject, I> {
    name: &'static str,
    cache: Arc<Cache<K, I>>,
    queue: Arc<Queue>,
    services: Services,
    filter: fn(&K) -> bool,
    cluster: fn(&K) -> Name,
    priority: Box<dyn Fn(&K) -> Priority + Send + Sync>,
    min_interval: Box<dyn Fn(&K) -> Duration + Send + Sync>,
}

impl<K: KubeObject, I: IndexKey> Builder<K, I> {
    /// A controller for the objects of `cache`. `name` is its label in the metrics and the log.
    pub fn new(name: &'static str, cache: &Arc<Cache<K, I>>, queue: &Arc<Queue>, services: Services) -> Self {
        Self {
            name,
            cache: cache.clone(),
            queue: queue.clone(),
            services,
            filter: |_| true,
            cluster: |_| Name::new("", ""),
            priority: Box::new(|_| Priority::Normal),
            min_interval: Box::new(|_| Duration::ZERO),
        }
    }

    /// Reconciles only the objects for which `filter` is true.
    #[must_use]
    pub fn filter(self, filter: fn(&K) -> bool) -> Self {
        Self { filter, ..self }
    }

    /// Gives each cluster a limit of its own, so that a cluster that hangs delays only its own objects.
    #[must_use]
    pub fn limit_by_cluster(self, cluster: fn(&K) -> Name) -> Self {
        Self { cluster, ..self }
    }

    /// Decides the priority of each reconcile, just before it starts.
    #[must_use]
    pub fn priority(self, priority: impl Fn(&K) -> Priority + Send + Sync + 'static) -> Self {
        Self { priority: Box::new(priority), ..self }
    }

    /// Leaves at least this much time between two reconciles of an object. Unlike the `Controller`'s own debounce, it
    /// does not delay the first change, and a steady stream of changes cannot put a reconcile off for ever. A change
    /// of the spec is not delayed either.
    #[must_use]
    pub fn min_interval(self, min_interval: impl Fn(&K) -> Duration + Send + Sync + 'static) -> Self {
        Self { min_interval: Box::new(min_interval), ..self }
    }

    /// Like [`Controller::run`]. The future ends after shutdown.
    pub fn run<
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, ReconcileError>> + Send + 'static,
    >(
        self,
        reconcile: fn(Arc<K>, Arc<C>) -> F,
        error_policy: fn(&K, &ReconcileError, &C) -> Action,
        context: Arc<C>,
    ) -> BoxFuture<'static, ()> {
        let for_errors = context.clone();
        self.run_boxed(
            Box::new(move |object| reconcile(object, context.clone()).boxed()),
            Box::new(move |object, error| error_policy(object, error, &for_errors)),
        )
    }

    /// Boxing the functions keeps the number of compiled copies of `Controller` to one for each kind.
    fn run_boxed(self, reconcile: Reconcile<K>, error_policy: ErrorPolicy<K>) -> BoxFuture<'static, ()> {
        self.watch_own_objects();
        let (cache, queue) = (self.cache.clone(), self.queue.clone());
        let mut requests = queue.take_requests();
        let requests =
            stream::poll_fn(move |cx| requests.as_mut().map_or(None.into(), |it| it.poll_recv(cx)));
        let controller =
            Controller::for_stream_with(stream::pending(), cache.store(), cache.dyntype().clone())
                .with_config(Config::default().concurrency(CONCURRENCY))
                .reconcile_on(requests.map(move |name| cache.object_ref(name)))
                .reconcile_all_on(every(RESYNC_PERIOD))
                .graceful_shutdown_on(self.services.shutdown.clone().cancelled_owned());
        let wrapper = Arc::new(Wrapper {
            settings: self,
            reconcile,
            error_policy,
            limits: Limits::new(),
            not_before: Mutex::default(),
            undecodable: Mutex::default(),
        });
        let results = controller.run(Wrapper::reconcile, Wrapper::error_policy, wrapper.clone());
        Box::pin(results.for_each(move |result| {
            if let Err(controller::Error::ObjectNotFound(gone)) = result {
                wrapper.forget(&Name::new(gone.namespace.unwrap_or_default(), gone.name));
            }
            ready(())
        }))
    }

    fn watch_own_objects(&self) {
        let (filter, cache) = (self.filter, Arc::downgrade(&self.cache));
        self.cache.changes.subscribe(&self.queue, move |queue, change| {
            let is_selected = change.versions().any(|it| it.valid().is_none_or(|object| filter(object)));
            if change.after.is_none() {
                // The `Controller` does not find the object, and everything that was kept for it is then dropped.
                queue.enqueue(change.name.clone());
            } else if is_selected && !queue.is_current_task_reconciling(&change.name) {
                queue.enqueue_for(change, change.name.clone());
            }
        });
        self.cache.resyncs.subscribe(&self.queue, move |queue, ()| {
            queue.enqueue_all(cache.upgrade().into_iter().flat_map(|cache| cache.all_names()));
        });
    }
}

/// What the `Controller` calls, and what calls the reconciler in turn.
struct Wrapper<K: KubeObject, I> {
    settings: Builder<K, I>,
    reconcile: Reconcile<K>,
    error_policy: ErrorPolicy<K>,
    limits: Arc<Limits>,
    /// When each object's minimum interval ends, and the generation that the interval applies to.
    not_before: Mutex<HashMap<Name, (Instant, Option<i64>)>>,
    /// Why each object could not be decoded, as last reported.
    undecodable: Mutex<HashMap<Name, String>>,
}

impl<K: KubeObject, I: IndexKey> Wrapper<K, I> {
    async fn reconcile(object: Arc<Decoded<K>>, this: Arc<Self>) -> Result<Action, ReconcileError> {
        let (name, settings) = (Name::of(&*object), &this.settings);
        let object = match &*object {
            Decoded::Valid(object) if (settings.filter)(object) => object,
            Decoded::Valid(_) => {
                this.forget(&name);
                return Ok(Action::await_change());
            }
            Decoded::Invalid(invalid) => {
                this.report_undecodable(&object, invalid);
                return Ok(Action::await_change());
            }
        };
        this.undecodable.lock().remove(&name);
        let not_before =
            this.not_before.lock().get(&name).filter(|it| it.1 == object.meta().generation).copied();
        let left = not_before.map(|(time, _)| time.saturating_duration_since(Instant::now()));
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            return Ok(Action::requeue(left));
        }
        let (cluster, priority) = ((settings.cluster)(object), (settings.priority)(object));
        let Some(_permit) = this.limits.try_acquire(&name, &cluster, priority, &settings.queue) else {
            return Ok(Action::await_change());
        };
        // The span has the level `error`, so that it is enabled at every log level.
        let kind = K::kind(settings.cache.dyntype());
        let span = tracing::error_span!("reconcile", controller = settings.name, %kind, object = %name);
        Box::pin(this.run_reconciler(name, object.clone()).instrument(span)).await
    }

    async fn run_reconciler(&self, name: Name, object: Arc<K>) -> Result<Action, ReconcileError> {
        let (settings, began) = (&self.settings, Instant::now());
        let (min_interval, generation) = ((settings.min_interval)(&object), object.meta().generation);
        let reconcile =
            queue::RECONCILING.scope((settings.queue.clone(), name.clone()), (self.reconcile)(object));
        let result = timeout(RECONCILE_TIMEOUT, reconcile).await.unwrap_or_else(|_| {
            Err(Error::Failed(format!("the reconcile took more than {RECONCILE_TIMEOUT:?}")).into())
        });
        settings.services.metrics.record(settings.name, &result, began.elapsed());
        if let Ok(action) = &result {
            tracing::debug!(?action, took = ?began.elapsed(), "reconciled");
            settings.queue.reset_backoff(&name);
        }
        if !min_interval.is_zero() {
            self.not_before.lock().insert(name, (Instant::now() + min_interval, generation));
        }
        result
    }

    #[expect(clippy::needless_pass_by_value, reason = "`Controller::run` needs this signature")]
    fn error_policy(object: Arc<Decoded<K>>, error: &ReconcileError, this: Arc<Self>) -> Action {
        let kind = K::kind(this.settings.cache.dyntype());
        let _span = tracing::error_span!("reconcile", controller = this.settings.name, %kind, object = %Name::of(&*object)).entered();
        object.valid().map_or_else(Action::await_change, |object| (this.error_policy)(object, error))
    }

    fn report_undecodable(&self, object: &Decoded<K>, Undecodable { cause, .. }: &Undecodable) {
        self.limits.cancel(&Name::of(object));
        if self.undecodable.lock().insert(Name::of(object), cause.clone()).as_ref() != Some(cause) {
            let note = format!("this object is not reconciled, because it cannot be decoded: {cause}");
            self.settings.services.events.warning(
                object.object_ref(self.settings.cache.dyntype()),
                "Undecodable",
                &note,
            );
        }
    }

    fn forget(&self, name: &Name) {
        self.limits.cancel(name);
        self.not_before.lock().remove(name);
        self.undecodable.lock().remove(name);
        self.settings.queue.forget(name);
    }
}

/// The first item comes at once, so a controller starts with a reconcile of every object.
fn every(period: Duration) -> impl Stream<Item = ()> {
    let mut ticks = interval(period);
    stream::poll_fn(move |cx| ticks.poll_tick(cx).map(|_| Some(())))
}
