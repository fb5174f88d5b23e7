//! The state machine for one instance. It records the results of polls and calls, and decides what to report
//! and what to do next. This module does no I/O.

mod announcements;
mod backoff;
mod fallback;
mod launch;
#[cfg(test)]
mod tests;

use std::{mem::discriminant, ops::ControlFlow, time::Duration};

use announcements::Announcements;
use backoff::Backoff;
use fallback::Fallback;
pub(crate) use fallback::Plan;
use machinist_actuator::{Error, Instance, Removal, Report, State};
use tokio::time::Instant;

use crate::{Failure, FailureKind, NotFound, Observation, PollConfig};

pub(crate) type ActuatorResult = Result<Report, Error>;

/// The actuator method that the controller called for the instance.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Create,
    Observe,
    Delete,
}

/// Which poll interval applies to an instance.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PollInterval {
    /// A change of state is expected soon.
    Active,
    /// No change of state is expected.
    Idle,
}

/// The next step of a deletion.
pub(crate) enum DeletionStep {
    Remove,
    CleanUp,
}

pub(crate) struct InstanceState {
    pub instance: Instance,
    /// When the controller last made a call for this instance.
    pub last_call: Instant,
    /// When the instance and everything that was created for it were found to be gone.
    pub cleaned_up_at: Option<Instant>,
    poll_config: PollConfig,
    intent: Intent,
    /// The latest time at which this process, or an earlier process, may have sent a launch that could still
    /// create the instance.
    last_launch: Instant,
    may_have_launched: bool,
    /// The last removal that the cloud accepted, and when.
    removal: Option<(Removal, Instant)>,
    backoff: Backoff,
    fallback: Fallback,
    announcements: Announcements,
    /// The result of a poll that started before this time is out of date.
    stale_before: Instant,
    /// The report from the last time that the instance was found.
    found: Option<Report>,
    not_found_streak: Option<NotFoundStreak>,
    /// Whether the last successful poll did not find the instance.
    was_not_found: bool,
    launch_failure: Option<Failure>,
    /// When polls started to fail, and the latest failure.
    poll_failure: Option<(Instant, Failure)>,
    /// The last result that the controller received or was notified about.
    last_reported: Option<ActuatorResult>,
}

/// A series of consecutive polls that did not find the instance.
#[derive(Clone, Copy)]
struct NotFoundStreak {
    reason: NotFound,
    first: Instant,
    last: Instant,
}

impl InstanceState {
    pub(crate) fn new(instance: Instance, poll_config: PollConfig, last_launch: Instant) -> Self {
        Self {
            fallback: Fallback::after_restart(&instance),
            announcements: Announcements::default(),
            instance,
            last_call: Instant::now(),
            poll_config,
            intent: Intent::Observe,
            last_launch,
            may_have_launched: false,
            removal: None,
            cleaned_up_at: None,
            backoff: Backoff::default(),
            stale_before: last_launch,
            found: None,
            not_found_streak: None,
            was_not_found: false,
            launch_failure: None,
            poll_failure: None,
            last_reported: None,
        }
    }

    /// Records a call from the controller. Returns true if the instance must be polled before the call
    /// returns.
    pub(crate) fn record_call(&mut self, instance: &Instance, intent: Intent) -> bool {
        self.record_attempt(instance.attempt.as_ref());
        self.instance = Instance { attempt: self.instance.attempt.take(), ..instance.clone() };
        self.last_call = Instant::now();
        let deletion_begins = intent == Intent::Delete && self.intent != Intent::Delete;
        if deletion_begins {
            self.backoff = Backoff::default();
        }
        if self.intent != Intent::Delete {
            self.intent = intent;
        }
        let was_never_polled =
            self.found.is_none() && self.not_found_streak.is_none() && self.poll_failure.is_none();
        // A deletion never starts from an old poll result.
        was_never_polled
            || deletion_begins && self.stale_before.elapsed() > self.poll_config.interval && !self.is_gone()
    }

    /// Records the outcome of a poll that started at `started`.
    pub(crate) fn record_poll(&mut self, outcome: Result<Observation, Failure>, started: Instant) {
        if started < self.stale_before || self.is_gone() {
            return;
        }
        self.stale_before = started;
        let Observation { found, launch_failure } = match outcome {
            Ok(observation) => observation,
            Err(failure) => {
                // The time during which polls fail does not count towards declaring the instance gone.
                self.not_found_streak = self.not_found_streak.filter(|streak| self.is_conclusive(*streak));
                self.poll_failure =
                    Some((self.poll_failure.as_ref().map_or(started, |(since, _)| *since), failure));
                return;
            }
        };
        (self.poll_failure, self.launch_failure, self.was_not_found) = (None, launch_failure, found.is_err());
        match found {
            Ok(report) => (self.found, self.not_found_streak) = (Some(report), None),
            Err(reason) => {
                let first =
                    self.not_found_streak.filter(|it| it.reason == reason).map_or(started, |it| it.first);
                self.not_found_streak = Some(NotFoundStreak { reason, first, last: started });
            }
        }
    }

    /// Returns the current result, and records that the controller has received it.
    pub(crate) fn report_to_controller(&mut self) -> ActuatorResult {
        self.last_reported.insert(self.current_result()).clone()
    }

    /// Returns true, once, if the result has changed since the controller received it. An error of the same
    /// kind with a different message is not a change.
    pub(crate) fn should_notify(&mut self) -> bool {
        let current = self.current_result();
        let has_changed = match (&self.last_reported, &current) {
            (Some(Err(last)), Err(error)) => discriminant(last) != discriminant(error),
            (last, _) => last.as_ref().is_some_and(|last| *last != current),
        };
        if has_changed {
            self.last_reported = Some(current);
        }
        has_changed
    }

    /// Returns `None` once the instance is known to be gone and needs no more polls.
    pub(crate) fn poll_interval(&self) -> Option<PollInterval> {
        let expects_change = match self.current_result().map(|report| report.state) {
            _ if self.is_gone() => return None,
            // The controller is waiting for a notification. An accepted removal can time out without any
            // change in the cloud, and the idle poll skips unchanged instances.
            _ if matches!(self.last_reported, Some(Ok(Report { state: State::Stopping, .. }))) => true,
            Err(Error::Transient(_) | Error::Stale) | Ok(State::Stopping | State::Absent) => true,
            Ok(State::Pending) => match &self.launch_failure {
                Some(failure) => failure.kind == FailureKind::Queued,
                None => self.found.is_some() || self.may_have_launched,
            },
            Err(Error::Blocked(_) | Error::Foreign(_))
            | Ok(State::Running | State::Stopped | State::Gone) => false,
        };
        Some(if expects_change { PollInterval::Active } else { PollInterval::Idle })
    }

    /// The time until a failed launch or deletion may be retried, or zero once that time has passed. Returns
    /// `None` if there is no failure to retry.
    pub(crate) fn remaining_backoff(&self) -> Option<Duration> {
        self.backoff.remaining()
    }

    /// Returns `Continue` with the next step if the caller should call the cloud now.
    pub(crate) fn begin_deletion(&mut self, removal: Removal) -> ControlFlow<ActuatorResult, DeletionStep> {
        let result = self.report_to_controller();
        let needs_force = removal == Removal::Forced && self.removal.is_none_or(|(sent, _)| sent != removal);
        let is_unconfirmed = self.instance.may_heartbeat && result.as_ref().is_ok_and(|it| it.is_inferred);
        let step = match result.as_ref().map(|report| report.state) {
            _ if is_unconfirmed => return ControlFlow::Break(result),
            Ok(State::Gone) if self.cleaned_up_at.is_none() => DeletionStep::CleanUp,
            Ok(State::Stopping) if needs_force && self.not_found_streak.is_none() => DeletionStep::Remove,
            Ok(State::Pending | State::Running | State::Stopped) => DeletionStep::Remove,
            Ok(State::Gone | State::Stopping | State::Absent) | Err(_) => return ControlFlow::Break(result),
        };
        match self.backoff.active_failure().cloned() {
            Some(failure) => ControlFlow::Break(self.deletion_backoff_result(failure)),
            None => ControlFlow::Continue(step),
        }
    }

    pub(crate) fn end_removal(&mut self, outcome: Result<(), Failure>, removal: Removal) -> ActuatorResult {
        if let Err(failure) = outcome {
            self.backoff.after_deletion(failure.clone(), self.poll_config);
            return self.deletion_backoff_result(failure);
        }
        self.stale_before = Instant::now();
        (self.removal, self.backoff) = (Some((removal, self.stale_before)), Backoff::default());
        self.report_to_controller()
    }

    pub(crate) fn end_clean_up(&mut self, outcome: Result<Option<String>, Failure>) -> ActuatorResult {
        let failure = match outcome {
            Ok(None) => {
                // The Node is about to be deleted, so a later poll must not change the state from gone.
                (self.found, self.not_found_streak, self.cleaned_up_at) =
                    (Some(self.report_to_controller()?), None, Some(Instant::now()));
                return self.report_to_controller();
            }
            Ok(Some(remaining)) => Failure::new(FailureKind::Queued, remaining),
            Err(failure) => failure,
        };
        self.backoff.after_deletion(failure.clone(), self.poll_config);
        self.deletion_backoff_result(failure)
    }

    /// The result for a deletion that is in backoff. If a removal is already in progress, a failure to force
    /// it is only a detail of the `Stopping` state, not an error.
    fn deletion_backoff_result(&self, failure: Failure) -> ActuatorResult {
        let report = self.current_result()?;
        if report.state == State::Stopping
            || report.state == State::Gone && failure.kind == FailureKind::Queued
        {
            let (state, detail) = (State::Stopping, failure.message);
            return Ok(Report { state, is_inferred: false, detail, ..report });
        }
        Err(failure.into())
    }

    fn is_gone(&self) -> bool {
        self.found.as_ref().is_some_and(|report| report.state == State::Gone)
    }

    fn current_result(&self) -> ActuatorResult {
        if let Some((since, failure)) = &self.poll_failure {
            // A short outage of the cloud's API should not make every Machine unready.
            let was_running =
                !self.was_not_found && self.found.as_ref().is_some_and(|it| it.state == State::Running);
            if !(was_running && failure.is_transient() && since.elapsed() < self.poll_config.settle_window) {
                return Err(failure.clone().into());
            }
        }
        match (self.found.clone(), self.not_found_streak) {
            (found, Some(streak)) => Ok(self.not_found_report(streak, found)),
            (Some(report), None) if self.is_removal_pending(&report) => {
                let separator = if report.detail.is_empty() { "" } else { ": " };
                let detail = format!(
                    "the cloud has accepted the request to remove the instance{separator}{}",
                    report.detail
                );
                Ok(Report { state: State::Stopping, detail, ..report })
            }
            (Some(report), None) => Ok(self.announcements.add_to(report)),
            (None, None) => Err(Error::Stale),
        }
    }

    /// Whether the cloud recently accepted a removal that `report` does not show yet. After one idle interval
    /// the removal counts as failed, and is requested again.
    fn is_removal_pending(&self, report: &Report) -> bool {
        !matches!(report.state, State::Stopping | State::Gone)
            && self.removal.is_some_and(|(_, accepted)| accepted.elapsed() < self.poll_config.idle_interval())
    }

    fn not_found_report(&self, streak: NotFoundStreak, found: Option<Report>) -> Report {
        let is_being_removed =
            self.removal.is_some() || found.as_ref().is_some_and(|it| it.state == State::Stopping);
        let (state, detail) = if let (Intent::Create, Some(failure)) = (self.intent, &self.launch_failure) {
            (State::Pending, failure.message.clone())
        } else if self.intent == Intent::Create && found.is_none() {
            (State::Pending, "the instance has not been launched".into())
        } else if self.is_conclusive(streak) {
            (State::Gone, "the instance does not exist in the cloud".into())
        } else if self.intent == Intent::Create {
            (State::Pending, "the cloud API does not return the instance yet".into())
        } else {
            let detail = format!(
                "the cloud API does not return the instance, but may lag by up to {:?}",
                self.poll_config.settle_window
            );
            (if is_being_removed { State::Stopping } else { State::Absent }, detail)
        };
        let known = found.unwrap_or_else(|| Report {
            provider_id: self.instance.provider_id.clone(),
            ..Report::new(state, "")
        });
        Report { state, is_inferred: state == State::Gone, detail, ..known }
    }

    /// Whether the instance has been missing for long enough to count as gone.
    fn is_conclusive(&self, NotFoundStreak { reason, first, last }: NotFoundStreak) -> bool {
        let (settle_window, streak_duration) = (self.poll_config.settle_window, last - first);
        let has_settled = last.saturating_duration_since(self.last_launch) >= settle_window;
        let has_existed = self.found.is_some() || self.instance.has_run;
        !streak_duration.is_zero()
            && match reason {
                NotFound::AfterRemoval => true,
                NotFound::Unexplained => {
                    has_settled && (!has_existed || streak_duration >= settle_window / 5)
                }
                NotFound::PlaceMissing => has_settled && streak_duration >= settle_window,
            }
    }
}
