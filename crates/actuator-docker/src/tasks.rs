//! The engine's slow calls run in the background, because an actuator's may not wait.

use std::{collections::HashMap, sync::Arc, time::Duration};

use machinist_actuator::{Error, Instance, Notifier, Token};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// The end of a job wakes the caller, which would start it again at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) enum Stage {
    Pull,
    Create,
    Start,
    Shutdown,
    Kill,
    Sweep,
}

type Key = (Name, Token, Stage);

#[derive(Default)]
struct Job {
    task: Option<AbortOnDropHandle<()>>,
    failure: Option<(Error, Instant)>,
}

/// Dropping it ends them all.
pub(crate) struct Jobs {
    all: Arc<Mutex<HashMap<Key, Job>>>,
    notifier: Notifier,
}

impl Jobs {
    pub(crate) fn new(notifier: Notifier) -> Self {
        Self { all: Arc::default(), notifier }
    }

    /// Starts `work` unless this stage is under way, and announces its end. A failure stands until a try succeeds.
    pub(crate) fn ensure(
        &self,
        instance: &Instance,
        stage: Stage,
        work: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let (mut all, key) = (self.all.lock(), key(instance, stage));
        let job = all.entry(key.clone()).or_default();
        if job.task.is_none()
            && job.failure.as_ref().is_none_or(|(_, at)| at.elapsed() >= PAUSE_AFTER_FAILURE)
        {
            let (all, notifier) = (Arc::downgrade(&self.all), self.notifier.clone());
            job.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let failure = work.await.err().map(|error| (error, Instant::now()));
                if let Some(all) = all.upgrade()
                    && let Some(job) = all.lock().get_mut(&key)
                {
                    *job = Job { task: None, failure };
                }
                notifier.notify(key.0);
            })));
        }
        job.failure.clone().map_or(Ok(()), |(error, _)| Err(error))
    }

    pub(crate) fn is_running(&self, instance: &Instance, stage: Stage) -> bool {
        self.all.lock().get(&key(instance, stage)).is_some_and(|job| job.task.is_some())
    }

    /// When this stage last failed, unless it has succeeded since.
    pub(crate) fn failed_at(&self, instance: &Instance, stage: Stage) -> Option<Instant> {
        self.all.lock().get(&key(instance, stage))?.failure.as_ref().map(|(_, at)| *at)
    }

    pub(crate) fn forget(&self, instance: &Instance) {
        self.all.lock().retain(|(name, token, _), _| (name, *token) != (&instance.name, instance.token));
    }
}

fn key(instance: &Instance, stage: Stage) -> Key {
    (instance.name.clone(), instance.token, stage)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_job_runs_once_at_a_time_and_its_failure_stands_until_it_succeeds() {
        let (notifier, mut notifications) = Notifier::channel();
        let (jobs, tries) = (Jobs::new(notifier), Arc::new(AtomicU32::new(0)));
        let instance = Instance::new(Name::new("default", "m"), Token::random(), "here".into());
        let ensure = || {
            let tries = tries.clone();
            jobs.ensure(&instance, Stage::Pull, async move {
                if tries.fetch_add(1, Ordering::Relaxed) == 0 { Err(Error::Stale) } else { Ok(()) }
            })
        };
        assert!(ensure().is_ok() && ensure().is_ok() && jobs.is_running(&instance, Stage::Pull));
        assert_eq!(notifications.next().await, Some(instance.name.clone()));
        assert!(ensure().is_err() && !jobs.is_running(&instance, Stage::Pull), "it must pause");

        sleep(PAUSE_AFTER_FAILURE).await;
        assert!(ensure().is_err() && jobs.is_running(&instance, Stage::Pull));
        notifications.next().await;
        assert_eq!((tries.load(Ordering::Relaxed), jobs.failed_at(&instance, Stage::Pull)), (2, None));
    }
}
