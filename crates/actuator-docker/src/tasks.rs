//! Runs slow Docker Engine calls in background tasks, because an actuator's methods must not wait.

use std::{collections::HashMap, sync::Arc, time::Duration};

use machinist_actuator::{Error, Instance, Notifier, Token};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// The end of a task triggers a reconcile, which would restart a failed task immediately without this delay.
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) enum Operation {
    Pull,
    Create,
    Start,
    Shutdown,
    Kill,
    RemoveVolume,
}

type Key = (Name, Token, Operation);

#[derive(Default)]
struct Task {
    handle: Option<AbortOnDropHandle<()>>,
    failure: Option<(Error, Instant)>,
}

/// The background tasks of all instances. Dropping this value aborts the tasks.
pub(crate) struct Tasks {
    all: Arc<Mutex<HashMap<Key, Task>>>,
    notifier: Notifier,
}

impl Tasks {
    pub(crate) fn new(notifier: Notifier) -> Self {
        Self { all: Arc::default(), notifier }
    }

    /// Starts `work` unless this operation is already running, and notifies the controller when the work
    /// ends. Returns the operation's last error until an attempt succeeds.
    pub(crate) fn ensure(
        &self,
        instance: &Instance,
        operation: Operation,
        work: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let (mut all, key) = (self.all.lock(), key(instance, operation));
        let task = all.entry(key.clone()).or_default();
        if task.handle.is_none() && task.failure.as_ref().is_none_or(|(_, at)| at.elapsed() >= RETRY_DELAY) {
            let (all, notifier) = (Arc::downgrade(&self.all), self.notifier.clone());
            task.handle = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let failure = work.await.err().map(|error| (error, Instant::now()));
                if let Some(all) = all.upgrade() {
                    let mut all = all.lock();
                    if all.remove(&key).is_some() && failure.is_some() {
                        all.insert(key.clone(), Task { handle: None, failure });
                    }
                }
                notifier.notify(key.0);
            })));
        }
        task.failure.clone().map_or(Ok(()), |(error, _)| Err(error))
    }

    pub(crate) fn is_running(&self, instance: &Instance, operation: Operation) -> bool {
        self.all.lock().get(&key(instance, operation)).is_some_and(|task| task.handle.is_some())
    }

    /// When this operation last failed, unless it has succeeded since.
    pub(crate) fn failed_at(&self, instance: &Instance, operation: Operation) -> Option<Instant> {
        self.all.lock().get(&key(instance, operation))?.failure.as_ref().map(|(_, at)| *at)
    }

    pub(crate) fn forget(&self, instance: &Instance) {
        self.all.lock().retain(|(name, token, _), _| (name, *token) != (&instance.name, instance.token));
    }
}

fn key(instance: &Instance, operation: Operation) -> Key {
    (instance.name.clone(), instance.token, operation)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_never_runs_concurrently_and_returns_its_error_until_it_succeeds() {
        let (notifier, mut notifications) = Notifier::channel();
        let (tasks, attempts) = (Tasks::new(notifier), Arc::new(AtomicU32::new(0)));
        let instance = Instance::new(Name::new("default", "m"), Token::random(), "here".into());
        let ensure = || {
            let attempts = attempts.clone();
            tasks.ensure(&instance, Operation::Pull, async move {
                if attempts.fetch_add(1, Ordering::Relaxed) == 0 { Err(Error::Stale) } else { Ok(()) }
            })
        };
        assert!(ensure().is_ok() && ensure().is_ok() && tasks.is_running(&instance, Operation::Pull));
        assert_eq!(notifications.next().await, Some(instance.name.clone()));
        assert!(
            ensure().is_err() && !tasks.is_running(&instance, Operation::Pull),
            "the retry must be delayed"
        );

        sleep(RETRY_DELAY).await;
        assert!(ensure().is_err() && tasks.is_running(&instance, Operation::Pull));
        notifications.next().await;
        assert_eq!(
            (attempts.load(Ordering::Relaxed), tasks.failed_at(&instance, Operation::Pull)),
            (2, None)
        );
    }
}
