//! Implements `Actuator` on top of a `Driver`. Results come from the tracked state of each instance, which
//! background polling keeps up to date.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use machinist_actuator::{Actuator, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::{builtin::TemplateStatus, launch::Attempt};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Batcher, Driver, Failure, FailureKind, NoticeKind, TrackedInstance, capacity,
    instance_state::{DeletionStep, Intent, Plan, PollInterval},
    tracker::{Entry, Tracker, require_scope},
};

pub(crate) struct PollingActuator<D: Driver> {
    tracker: Arc<Tracker<D>>,
    immediate_polls: Batcher<TrackedInstance<D::DriverState>, ()>,
    _poll_loops: [AbortOnDropHandle<()>; 2],
    _notice_loops: [AbortOnDropHandle<()>; 2],
}

impl<D: Driver> PollingActuator<D> {
    pub(crate) fn start(tracker: Tracker<D>) -> Self {
        let tracker = Arc::new(tracker);
        let spawn = |interval| AbortOnDropHandle::new(tokio::spawn(tracker.clone().run_poll_loop(interval)));
        let read = |kind| AbortOnDropHandle::new(tokio::spawn(tracker.clone().run_notice_loop(kind)));
        Self {
            _notice_loops: [NoticeKind::Interruption, NoticeKind::Maintenance].map(read),
            _poll_loops: [PollInterval::Active, PollInterval::Idle].map(spawn),
            immediate_polls: Batcher::default(),
            tracker,
        }
    }

    /// Records the call, and polls the instance first if its state is unknown or too old.
    async fn track(&self, instance: &Instance, intent: Intent) -> Result<Arc<Entry<D::DriverState>>, Error> {
        let (entry, tracker) = (self.tracker.entry(instance), self.tracker.clone());
        if entry.state.lock().record_call(instance, intent) {
            let poll = async move |instances: Vec<_>| {
                tracker.poll(&instances).await;
                vec![Ok(()); instances.len()]
            };
            self.immediate_polls.submit(entry.to_tracked(), poll).await?;
        }
        Ok(entry)
    }

    /// Returns the driver for a mutating call, after checking that the driver's scope is the instance's
    /// scope.
    async fn driver_for(&self, instance: &Instance) -> Result<&D, Failure> {
        let driver = &self.tracker.driver;
        require_scope(instance, &driver.scope().await.map_err(Failure::before_request)?).map(|()| driver)
    }

    /// Sends the stored attempt. Without one, sends attempt 0 with the first candidate.
    async fn launch(&self, entry: &Entry<D::DriverState>, launch: &Launch) -> Result<Report, Failure> {
        let tracked = entry.to_tracked();
        let driver = self.driver_for(&tracked.instance).await?;
        let attempt = if let Some(stored) = tracked.instance.attempt.clone() {
            stored
        } else {
            let candidates = driver.candidates(launch).await.map_err(Failure::before_request)?;
            let none = || Failure::new(FailureKind::Invalid, "the spec allows no instance");
            Attempt {
                candidate: candidates.in_order.into_iter().next().ok_or_else(none)?,
                ..Attempt::default()
            }
        };
        driver.launch(&tracked, launch, &attempt).await
    }

    fn notify_after_backoff(&self, entry: &Entry<D::DriverState>) {
        let state = entry.state.lock();
        let delay = if state.can_fall_back() { Some(Duration::ZERO) } else { state.remaining_backoff() };
        drop(state);
        if let Some(delay) = delay {
            self.notify_at(entry, Instant::now() + delay);
        }
    }

    fn notify_at(&self, entry: &Entry<D::DriverState>, time: Instant) {
        let (notifier, name) = (self.tracker.notifier.clone(), entry.state.lock().instance.name.clone());
        *entry.timer.lock() = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(time).await;
            notifier.notify(name);
        })));
    }
}

impl<D: Driver> Drop for PollingActuator<D> {
    fn drop(&mut self) {
        self.tracker.notify_all();
    }
}

#[async_trait]
impl<D: Driver> Actuator for PollingActuator<D> {
    async fn scope(&self) -> Result<String, Error> {
        self.tracker.driver.check_place_exists().await?;
        Ok(self.tracker.driver.scope().await?)
    }

    fn image_reference(&self, spec: &Value) -> Option<String> {
        self.tracker.driver.image_reference(spec)
    }

    async fn resolve_image(&self, reference: &str) -> Result<String, Error> {
        Ok(self.tracker.driver.resolve_image(reference).await?)
    }

    async fn plan(&self, instance: &Instance, launch: &Launch) -> Result<Option<Attempt>, Error> {
        let entry = self.track(instance, Intent::Create).await?;
        entry.state.lock().report_to_controller()?;
        if !entry.state.lock().needs_launch() {
            return Ok(None);
        }
        let candidates = self.tracker.driver.candidates(launch).await?;
        let plan = entry.state.lock().plan(&candidates, &self.tracker.refusals);
        match plan {
            // The caller's attempt is the older one if its object was restored from a backup.
            Plan::Keep => {
                let latest = entry.state.lock().instance.attempt.clone();
                Ok(latest.filter(|latest| Some(latest) != instance.attempt.as_ref()))
            }
            Plan::Store(attempt) => Ok(Some(attempt)),
            Plan::Wait(why, retry_at) => {
                self.notify_at(&entry, retry_at);
                Err(why)
            }
        }
    }

    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error> {
        let entry = self.track(instance, Intent::Create).await?;
        let mut hasher = DefaultHasher::new();
        (&launch.spec, &launch.bootstrap_data).hash(&mut hasher);
        let (was_in_backoff, step) = {
            let mut state = entry.state.lock();
            (state.remaining_backoff().is_some(), state.begin_launch(hasher.finish()))
        };
        let result = match step {
            Break(result) if was_in_backoff => {
                // A poll may have found a failure, which begins a new back-off.
                let left = entry.state.lock().remaining_backoff().filter(|left| !left.is_zero());
                left.inspect(|left| self.notify_at(&entry, Instant::now() + *left));
                return result;
            }
            Break(result) => result,
            Continue(before) => {
                let outcome = self.launch(&entry, launch).await;
                self.tracker.launches.record(instance.token);
                entry.state.lock().end_launch(outcome, &before, &self.tracker.refusals)
            }
        };
        self.notify_after_backoff(&entry);
        result
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.track(instance, Intent::Observe).await?.state.lock().report_to_controller()
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        let entry = self.track(instance, Intent::Delete).await?;
        let (tracked, step) = (entry.to_tracked(), entry.state.lock().begin_deletion(removal));
        let result = match step {
            Break(result) => return result,
            Continue(DeletionStep::Remove) => {
                let outcome =
                    async { self.driver_for(instance).await?.remove(&tracked, removal).await }.await;
                entry.state.lock().end_removal(outcome, removal)
            }
            Continue(DeletionStep::CleanUp) => {
                let outcome = async { self.driver_for(instance).await?.clean_up(&tracked).await }.await;
                entry.state.lock().end_clean_up(outcome)
            }
        };
        self.notify_after_backoff(&entry);
        result
    }

    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Error> {
        Ok(capacity::smallest(self.tracker.driver.capacities(spec).await?))
    }

    async fn list(&self) -> Result<Vec<Listed>, Error> {
        let started = Instant::now();
        let listed = self.tracker.driver.list().await?;
        for Listed { instance, .. } in &listed {
            self.tracker.forget_if_deleted_before(instance, started);
        }
        Ok(listed)
    }

    async fn leftovers(&self, instance: &Instance) -> Result<Vec<String>, Error> {
        Ok(self.tracker.driver.leftovers(instance).await?)
    }
}
