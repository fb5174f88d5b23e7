//! Tracks the instances that the controller has made calls for, and polls the cloud to keep their state up to
//! date.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use machinist_actuator::{Instance, Notifier, Token};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Driver, Failure, FailureKind, NoticeKind, Observation, PollConfig, TrackedInstance,
    instance_state::{InstanceState, PollInterval},
    launches::RecentLaunches,
    refusals::RecentRefusals,
};

/// An instance is no longer tracked after this long without a call. The value is more than twice the
/// controller's resync period.
const UNTRACK_AFTER: Duration = Duration::from_mins(25);
/// The same, once its deletion has finished. A later call finds the instance gone again, as after a restart.
const UNTRACK_DELETED_AFTER: Duration = Duration::from_mins(2);
const MAX_CONCURRENT_POLLS: usize = 8;

type Key = (Name, Token, String);

pub(crate) struct Tracker<D: Driver> {
    pub driver: D,
    pub notifier: Notifier,
    pub launches: Arc<RecentLaunches>,
    pub refusals: RecentRefusals,
    poll_config: PollConfig,
    /// When the tracker was created. An earlier process may have launched any instance up to this time.
    created_at: Instant,
    entries: Mutex<HashMap<Key, Arc<Entry<D::DriverState>>>>,
}

pub(crate) struct Entry<S> {
    pub state: Mutex<InstanceState>,
    /// Notifies the controller when a wait ends.
    pub timer: Mutex<Option<AbortOnDropHandle<()>>>,
    driver_state: Arc<Mutex<S>>,
}

impl<S> Entry<S> {
    pub(crate) fn to_tracked(&self) -> TrackedInstance<S> {
        TrackedInstance {
            instance: self.state.lock().instance.clone(),
            driver_state: self.driver_state.clone(),
        }
    }
}

impl<D: Driver> Tracker<D> {
    pub(crate) fn new(
        driver: D,
        poll_config: PollConfig,
        notifier: Notifier,
        launches: Arc<RecentLaunches>,
    ) -> Self {
        Self {
            driver,
            notifier,
            launches,
            refusals: RecentRefusals::new(poll_config.refusal_retention()),
            poll_config,
            created_at: Instant::now(),
            entries: Mutex::default(),
        }
    }

    pub(crate) fn entry(&self, instance: &Instance) -> Arc<Entry<D::DriverState>> {
        let new = || {
            let last_launch =
                self.launches.last(instance.token).map_or(self.created_at, |it| it.max(self.created_at));
            let state = InstanceState::new(instance.clone(), self.poll_config, last_launch);
            Arc::new(Entry {
                state: Mutex::new(state),
                timer: Mutex::default(),
                driver_state: Arc::default(),
            })
        };
        self.entries.lock().entry(key(instance)).or_insert_with(new).clone()
    }

    /// An instance can appear after its deletion has finished, if the cloud's API lagged for longer than the
    /// settle window. The sweep must then see the instance as it is, and not as gone.
    pub(crate) fn forget_if_deleted_before(&self, instance: &Instance, time: Instant) {
        let (mut entries, key) = (self.entries.lock(), key(instance));
        if entries.get(&key).is_some_and(|entry| entry.state.lock().cleaned_up_at.is_some_and(|at| at < time))
        {
            entries.remove(&key);
        }
    }

    /// Polls forever. Each interval has its own loop, so that polling many idle instances does not delay the
    /// active instances.
    pub(crate) async fn run_poll_loop(self: Arc<Self>, interval: PollInterval) {
        loop {
            sleep(if interval == PollInterval::Active {
                self.poll_config.interval
            } else {
                self.poll_config.idle_interval()
            })
            .await;
            let mut due = self.select(|state| state.poll_interval() == Some(interval));
            if interval == PollInterval::Idle && !due.is_empty() {
                due = self.driver.filter_idle(due).await;
            }
            self.poll(&due).await;
        }
    }

    /// Reads one kind of notice forever.
    pub(crate) async fn run_notice_loop(self: Arc<Self>, kind: NoticeKind) {
        loop {
            sleep(self.poll_config.notice_interval(kind)).await;
            let running = self.select(|state| state.may_get_notice(kind));
            if running.is_empty() {
                continue;
            }
            let announcements = self.driver.announcements(kind, &running).await;
            // If the credentials now belong to another account, its answer says nothing about these
            // instances.
            let Ok(scope) = self.driver.scope().await else { continue };
            for (TrackedInstance { instance, .. }, announcement) in running.iter().zip(announcements) {
                if instance.scope == scope {
                    self.record(instance, |state| state.record_announcement(kind, announcement));
                }
            }
        }
    }

    /// Polls these instances, and notifies the controller of each change as soon as the change is known.
    pub(crate) async fn poll(&self, instances: &[TrackedInstance<D::DriverState>]) {
        let batches: Vec<_> = instances.chunks(D::BATCH_SIZE).map(|batch| self.poll_batch(batch)).collect();
        stream::iter(batches).buffer_unordered(MAX_CONCURRENT_POLLS).collect::<()>().await;
    }

    /// Makes the controller reconcile every tracked instance, so that the actuator that replaces this one
    /// starts to track them.
    pub(crate) fn notify_all(&self) {
        self.entries.lock().keys().for_each(|(name, ..)| self.notifier.notify(name.clone()));
    }

    fn select(&self, is_due: impl Fn(&InstanceState) -> bool) -> Vec<TrackedInstance<D::DriverState>> {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| {
            let state = entry.state.lock();
            let limit = if state.cleaned_up_at.is_some() { UNTRACK_DELETED_AFTER } else { UNTRACK_AFTER };
            Arc::strong_count(entry) > 1 || state.last_call.elapsed() < limit
        });
        let due = entries.values().filter(|entry| is_due(&entry.state.lock()));
        due.map(|entry| entry.to_tracked()).collect()
    }

    async fn poll_batch(&self, batch: &[TrackedInstance<D::DriverState>]) {
        let started = Instant::now();
        let outcomes =
            self.poll_in_scope(batch).await.unwrap_or_else(|failure| vec![Err(failure); batch.len()]);
        for (TrackedInstance { instance, .. }, outcome) in batch.iter().zip(outcomes) {
            self.record(instance, |state| {
                // The driver judged a launch failure by the attempt that was stored when the poll began.
                if state.instance.attempt == instance.attempt {
                    state.record_poll(outcome, started);
                    state.remember_refusal_if_gone(&self.refusals);
                }
            });
        }
    }

    /// Changes an instance's state, and notifies the controller if that changes the result.
    fn record(&self, instance: &Instance, change: impl FnOnce(&mut InstanceState)) {
        let Some(entry) = self.entries.lock().get(&key(instance)).cloned() else { return };
        let mut state = entry.state.lock();
        change(&mut state);
        if state.should_notify() {
            self.notifier.notify(instance.name.clone());
        }
    }

    /// Checks the scope before and after the poll. Credentials can change to another account at any time, and
    /// in that account every instance would appear to be missing.
    async fn poll_in_scope(
        &self,
        batch: &[TrackedInstance<D::DriverState>],
    ) -> Result<Vec<Result<Observation, Failure>>, Failure> {
        let before = self.driver.scope().await?;
        let outcomes = self.driver.poll(batch).await;
        let after = self.driver.scope().await?;
        let check_scope =
            |(TrackedInstance { instance, .. }, outcome): (&TrackedInstance<D::DriverState>, _)| {
                require_scope(instance, &before).and(require_scope(instance, &after)).and(outcome)
            };
        Ok(batch.iter().zip(outcomes).map(check_scope).collect())
    }
}

pub(crate) fn require_scope(instance: &Instance, scope: &str) -> Result<(), Failure> {
    if instance.scope == scope {
        return Ok(());
    }
    let message = format!(
        "the instance was created in {}, but its credentials now belong to {scope}; \
         restore the earlier credentials",
        instance.scope
    );
    Err(Failure::new(FailureKind::Denied, message))
}

fn key(instance: &Instance) -> Key {
    (instance.name.clone(), instance.token, instance.scope.clone())
}
