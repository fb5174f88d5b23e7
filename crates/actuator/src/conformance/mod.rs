//! Conformance checks that every actuator must pass. They run against the actuator's real infrastructure.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_api::Name;
use tokio::time::{Instant, sleep, timeout};

use crate::{Actuator, Error, Instance, Launch, Notifications, Notifier, Removal, Report, State, Token};

/// The delay before a call is retried.
const RETRY_DELAY: Duration = Duration::from_millis(20);
/// The delay before `delete` is called again for an absent instance that has never run.
const ABSENT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// An actuator under test, and a way to inspect its instances without using the actuator.
#[async_trait]
pub trait Subject: Sync {
    /// Creates an actuator that shares no memory with earlier actuators, as after a restart.
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator>;

    /// Prepares the inputs for an instance named `name`. The instance's graceful shutdown should not be
    /// instant.
    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch);

    /// Counts the instances that really exist for this infrastructure object.
    async fn count(&self, name: &Name) -> usize;

    /// The timeout for a change of state.
    fn patience(&self) -> Duration {
        Duration::from_mins(1)
    }

    /// How long the cloud's API may fail to return an instance that exists. During this time the actuator may
    /// report a missing instance as absent instead of gone.
    fn settle_window(&self) -> Duration {
        Duration::ZERO
    }
}

/// A rule that the actuator broke.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

impl From<Error> for Violation {
    fn from(error: Error) -> Self {
        Self(format!("a call failed: {error:?}"))
    }
}

/// Runs every check, and stops at the first violation.
pub async fn check(subject: &dyn Subject) -> Result<(), Violation> {
    creates_once_across_restarts(subject).await?;
    reports_gone_only_after_removal(subject, "graceful", Removal::Graceful).await?;
    reports_gone_only_after_removal(subject, "forced", Removal::Forced).await?;
    finishes_a_removal_after_a_restart(subject).await?;
    deletes_what_was_never_created(subject).await?;
    leaves_other_instances_alone(subject).await?;
    rejects_instances_of_another_scope(subject).await
}

async fn creates_once_across_restarts(subject: &dyn Subject) -> Result<(), Violation> {
    let mut test = TestInstance::new(subject, "repeated").await?;
    test.create(&test.instance).await?;
    test.restart().await;
    let created = test.create_and_wait().await?;
    sleep(subject.settle_window()).await;
    test.restart().await;
    let repeated = test.create(&test.instance).await?;
    let observed = test.observe(&test.instance).await?;
    require(test.count().await == 1, "repeating create must leave exactly one instance")?;
    require(
        [repeated, observed]
            .iter()
            .all(|later| later.state == State::Running && later.provider_id == created.provider_id),
        "a running instance must be found again, with the same provider ID",
    )?;
    test.delete_and_wait(Removal::Graceful).await
}

async fn reports_gone_only_after_removal(
    subject: &dyn Subject,
    name: &str,
    removal: Removal,
) -> Result<(), Violation> {
    let mut test = TestInstance::new(subject, name).await?;
    test.create_and_wait().await?;
    test.delete_and_wait(removal).await?;
    test.restart().await;
    let (started, mut observed) = (Instant::now(), test.observe(&test.instance).await?);
    while observed.state == State::Absent && test.may_report_absent(started) {
        sleep(RETRY_DELAY).await;
        observed = test.observe(&test.instance).await?;
    }
    let repeated = test.delete(&test.instance, removal).await?;
    require(
        observed.state == State::Gone && repeated.state == State::Gone,
        "an instance that is reported gone must stay gone",
    )
}

async fn finishes_a_removal_after_a_restart(subject: &dyn Subject) -> Result<(), Violation> {
    let mut test = TestInstance::new(subject, "interrupted").await?;
    test.create_and_wait().await?;
    test.delete(&test.instance, Removal::Graceful).await?;
    test.instance.removal_begun = true;
    test.restart().await;
    test.delete_and_wait(Removal::Graceful).await
}

async fn deletes_what_was_never_created(subject: &dyn Subject) -> Result<(), Violation> {
    let mut test = TestInstance::new(subject, "never-created").await?;
    let observed = test.observe(&test.instance).await?;
    require(observed.state != State::Running && test.count().await == 0, "observe must create nothing")?;
    test.delete_and_wait(Removal::Graceful).await
}

async fn leaves_other_instances_alone(subject: &dyn Subject) -> Result<(), Violation> {
    let mut test = TestInstance::new(subject, "owned").await?;
    test.create_and_wait().await?;
    let ours = &test.instance;
    for mismatched in [
        Instance { token: Token::random(), ..ours.clone() },
        Instance { name: ours.name.sibling("copy"), ..ours.clone() },
        Instance { name: Name::new("elsewhere", &ours.name.name), ..ours.clone() },
    ] {
        let result = test.delete(&mismatched, Removal::Forced).await.map(|report| report.state);
        let is_untouched = matches!(result, Ok(State::Gone | State::Absent) | Err(Error::Foreign(_)))
            && test.observe(ours).await?.state == State::Running
            && test.count().await == 1;
        require(
            is_untouched,
            "delete must not remove an instance unless token, namespace and name all match",
        )?;
    }
    test.delete_and_wait(Removal::Graceful).await
}

async fn rejects_instances_of_another_scope(subject: &dyn Subject) -> Result<(), Violation> {
    let test = TestInstance::new(subject, "other-scope").await?;
    let in_other_scope = Instance { scope: "another scope".into(), ..test.instance.clone() };
    let results = [
        test.create(&in_other_scope).await,
        test.observe(&in_other_scope).await,
        test.delete(&in_other_scope, Removal::Graceful).await,
    ];
    require(
        results.iter().all(|result| matches!(result, Err(Error::Blocked(_)))),
        "every call about an instance of another scope must be blocked",
    )
}

fn require(is_satisfied: bool, rule: &str) -> Result<(), Violation> {
    if is_satisfied { Ok(()) } else { Err(Violation(rule.into())) }
}

/// Manages one instance as the controller does: it repeats a call only after a notification, or when the
/// result requires a retry.
struct TestInstance<'a> {
    subject: &'a dyn Subject,
    actuator: Arc<dyn Actuator>,
    notifications: Notifications,
    instance: Instance,
    launch: Launch,
}

impl<'a> TestInstance<'a> {
    async fn new(subject: &'a dyn Subject, name: &str) -> Result<Self, Violation> {
        let (notifier, notifications) = Notifier::channel();
        let actuator = subject.start(notifier).await;
        let (instance, launch) = subject.prepare(name, actuator.scope().await?).await;
        Ok(Self { subject, actuator, notifications, instance, launch })
    }

    async fn restart(&mut self) {
        let (notifier, notifications) = Notifier::channel();
        self.actuator = self.subject.start(notifier).await;
        self.notifications = notifications;
    }

    async fn count(&self) -> usize {
        self.subject.count(&self.instance.name).await
    }

    fn may_report_absent(&self, since: Instant) -> bool {
        let window = self.subject.settle_window();
        !window.is_zero() && since.elapsed() < window + self.subject.patience()
    }

    async fn create(&self, instance: &Instance) -> Result<Report, Error> {
        self.retry(|| self.actuator.create(instance, &self.launch)).await
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.retry(|| self.actuator.observe(instance)).await
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        self.retry(|| self.actuator.delete(instance, removal)).await
    }

    /// Retries a call after a stale or transient error. Such errors are a violation only if they outlast the
    /// timeout.
    async fn retry<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let started = Instant::now();
        loop {
            match call().await {
                Err(Error::Transient(_) | Error::Stale) if started.elapsed() < self.subject.patience() => {
                    sleep(RETRY_DELAY).await;
                }
                result => return result,
            }
        }
    }

    async fn create_and_wait(&mut self) -> Result<Report, Violation> {
        loop {
            let report = self.create(&self.instance).await?;
            if report.state == State::Running {
                require(report.provider_id.is_some(), "a running instance must have a provider ID")?;
                require(self.count().await > 0, "an instance that is reported running must exist")?;
                self.instance.has_run = true;
                return Ok(report);
            }
            require(report.state == State::Pending, "a new instance must be pending or running")?;
            self.wait_for_notification().await?;
        }
    }

    async fn delete_and_wait(&mut self, removal: Removal) -> Result<(), Violation> {
        let started = Instant::now();
        loop {
            let state = self.delete(&self.instance, removal).await?.state;
            self.instance.removal_begun |= state != State::Absent;
            match state {
                // A create call by an earlier process could still create the instance.
                State::Absent if !self.instance.has_run && started.elapsed() < self.subject.patience() => {
                    sleep(ABSENT_RETRY_DELAY).await;
                }
                State::Absent if self.may_report_absent(started) => sleep(RETRY_DELAY).await,
                State::Stopping => self.wait_for_notification().await?,
                State::Gone => {
                    return require(
                        self.count().await == 0,
                        "an instance that is reported gone must not exist",
                    );
                }
                _ => return Err(Violation(format!("delete must report stopping or gone, not {state:?}"))),
            }
        }
    }

    async fn wait_for_notification(&mut self) -> Result<(), Violation> {
        let notification = async {
            while let Some(name) = self.notifications.next().await {
                if name == self.instance.name {
                    return true;
                }
            }
            false
        };
        let was_notified = timeout(self.subject.patience(), notification).await.unwrap_or(false);
        require(was_notified, "a change of state must be reported through the notifier")
    }
}
