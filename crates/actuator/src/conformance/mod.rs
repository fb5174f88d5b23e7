//! What every actuator must do, as checks to run against the real thing.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_api::Name;
use tokio::time::{Instant, sleep, timeout};

use crate::{Actuator, Error, Instance, Launch, Notifications, Notifier, Removal, Report, State, Token};

/// How soon a call is repeated that asked to be.
const RETRY: Duration = Duration::from_millis(20);
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// An actuator under test, and a view of its instances that does not go through it.
#[async_trait]
pub trait Subject: Sync {
    /// A new actuator that shares no memory with earlier ones, as after a restart.
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator>;

    /// Readies what an instance called `name` needs. Its graceful shutdown should take a moment.
    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch);

    /// How many instances really exist for this infrastructure object.
    async fn count(&self, name: &Name) -> usize;

    /// The longest that a change of state may take.
    fn patience(&self) -> Duration {
        Duration::from_mins(1)
    }

    /// For how long its cloud may hide an instance that exists. For so long it may call a missing one absent.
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
    is_gone_only_when_it_is(subject, "graceful", Removal::Graceful).await?;
    is_gone_only_when_it_is(subject, "forced", Removal::Forced).await?;
    finishes_a_removal_after_a_restart(subject).await?;
    deletes_what_was_never_created(subject).await?;
    leaves_other_instances_alone(subject).await?;
    trusts_no_other_scope(subject).await
}

async fn creates_once_across_restarts(subject: &dyn Subject) -> Result<(), Violation> {
    let mut trial = Trial::new(subject, "repeated").await?;
    trial.create(&trial.instance).await?;
    trial.restart().await;
    let created = trial.bring_up().await?;
    sleep(subject.settle_window()).await;
    trial.restart().await;
    let repeated = trial.create(&trial.instance).await?;
    let observed = trial.observe(&trial.instance).await?;
    require(trial.count().await == 1, "repeating create must leave exactly one instance")?;
    require(
        [repeated, observed]
            .iter()
            .all(|later| later.state == State::Running && later.provider_id == created.provider_id),
        "a running instance must be found again, with the same provider ID",
    )?;
    trial.take_down(Removal::Graceful).await
}

async fn is_gone_only_when_it_is(
    subject: &dyn Subject,
    name: &str,
    removal: Removal,
) -> Result<(), Violation> {
    let mut trial = Trial::new(subject, name).await?;
    trial.bring_up().await?;
    trial.take_down(removal).await?;
    trial.restart().await;
    let (began, mut observed) = (Instant::now(), trial.observe(&trial.instance).await?);
    while observed.state == State::Absent && trial.may_doubt(began) {
        sleep(RETRY).await;
        observed = trial.observe(&trial.instance).await?;
    }
    let repeated = trial.delete(&trial.instance, removal).await?;
    require(observed.state == State::Gone && repeated.state == State::Gone, "what is gone must stay gone")
}

async fn finishes_a_removal_after_a_restart(subject: &dyn Subject) -> Result<(), Violation> {
    let mut trial = Trial::new(subject, "interrupted").await?;
    trial.bring_up().await?;
    trial.delete(&trial.instance, Removal::Graceful).await?;
    trial.instance.removal_begun = true;
    trial.restart().await;
    trial.take_down(Removal::Graceful).await
}

async fn deletes_what_was_never_created(subject: &dyn Subject) -> Result<(), Violation> {
    let mut trial = Trial::new(subject, "unborn").await?;
    let observed = trial.observe(&trial.instance).await?;
    require(observed.state != State::Running && trial.count().await == 0, "observe must create nothing")?;
    trial.take_down(Removal::Graceful).await
}

async fn leaves_other_instances_alone(subject: &dyn Subject) -> Result<(), Violation> {
    let mut trial = Trial::new(subject, "coveted").await?;
    trial.bring_up().await?;
    let ours = &trial.instance;
    for impostor in [
        Instance { token: Token::random(), ..ours.clone() },
        Instance { name: ours.name.sibling("copy"), ..ours.clone() },
        Instance { name: Name::new("elsewhere", &ours.name.name), ..ours.clone() },
    ] {
        let answer = trial.delete(&impostor, Removal::Forced).await.map(|report| report.state);
        let spared = matches!(answer, Ok(State::Gone | State::Absent) | Err(Error::Foreign(_)))
            && trial.observe(ours).await?.state == State::Running
            && trial.count().await == 1;
        require(spared, "delete must spare an instance unless token, namespace and name all match")?;
    }
    trial.take_down(Removal::Graceful).await
}

async fn trusts_no_other_scope(subject: &dyn Subject) -> Result<(), Violation> {
    let trial = Trial::new(subject, "distant").await?;
    let distant = Instance { scope: "another scope".into(), ..trial.instance.clone() };
    let answers = [
        trial.create(&distant).await,
        trial.observe(&distant).await,
        trial.delete(&distant, Removal::Graceful).await,
    ];
    require(
        answers.iter().all(|answer| matches!(answer, Err(Error::Blocked(_)))),
        "every call about an instance of another scope must be blocked",
    )
}

fn require(holds: bool, rule: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation(rule.into())) }
}

/// One instance, driven as the controller drives it: it calls again only when notified, or asked to.
struct Trial<'a> {
    subject: &'a dyn Subject,
    actuator: Arc<dyn Actuator>,
    notifications: Notifications,
    instance: Instance,
    launch: Launch,
}

impl<'a> Trial<'a> {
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

    fn may_doubt(&self, since: Instant) -> bool {
        let window = self.subject.settle_window();
        !window.is_zero() && since.elapsed() < window + self.subject.patience()
    }

    async fn create(&self, instance: &Instance) -> Result<Report, Error> {
        self.persist(|| self.actuator.create(instance, &self.launch)).await
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.persist(|| self.actuator.observe(instance)).await
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        self.persist(|| self.actuator.delete(instance, removal)).await
    }

    /// Any call may find the actuator's view behind, or its cloud busy. That breaks no rule unless it lasts.
    async fn persist<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let began = Instant::now();
        loop {
            match call().await {
                Err(Error::Transient(_) | Error::Stale) if began.elapsed() < self.subject.patience() => {
                    sleep(RETRY).await;
                }
                answer => return answer,
            }
        }
    }

    async fn bring_up(&mut self) -> Result<Report, Violation> {
        loop {
            let report = self.create(&self.instance).await?;
            if report.state == State::Running {
                require(report.provider_id.is_some(), "a running instance must have a provider ID")?;
                require(self.count().await > 0, "an instance that is reported running must exist")?;
                self.instance.has_run = true;
                return Ok(report);
            }
            require(report.state == State::Pending, "a new instance must be pending or running")?;
            self.notified().await?;
        }
    }

    async fn take_down(&mut self, removal: Removal) -> Result<(), Violation> {
        let began = Instant::now();
        loop {
            let state = self.delete(&self.instance, removal).await?.state;
            self.instance.removal_begun |= state != State::Absent;
            match state {
                // For a while, an earlier process's create call could still bear fruit.
                State::Absent if !self.instance.has_run && began.elapsed() < self.subject.patience() => {
                    sleep(ASK_AGAIN).await;
                }
                State::Absent if self.may_doubt(began) => sleep(RETRY).await,
                State::Stopping => self.notified().await?,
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

    async fn notified(&mut self) -> Result<(), Violation> {
        let announcement = async {
            while let Some(name) = self.notifications.next().await {
                if name == self.instance.name {
                    return true;
                }
            }
            false
        };
        let announced = timeout(self.subject.patience(), announcement).await.unwrap_or(false);
        require(announced, "a change of state must be announced through the notifier")
    }
}
