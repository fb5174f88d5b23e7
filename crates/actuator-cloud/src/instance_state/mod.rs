//! What is known of one instance, and what follows from it. Nothing here does I/O.

mod hold;
#[cfg(test)]
mod tests;

use std::{mem::discriminant, ops::ControlFlow, time::Duration};

use hold::Hold;
use machinist_actuator::{Error, Instance, Removal, Report, State};
use tokio::time::Instant;

use crate::{Absence, Failure, Fault, Pace, Sighting};

pub(crate) type Answer = Result<Report, Error>;

/// What the controller wants of the instance.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Create,
    Observe,
    Delete,
}

/// How soon the next look is due.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tempo {
    Quick,
    Resting,
}

/// What a deletion needs next.
pub(crate) enum Chore {
    Remove,
    Tidy,
}

pub(crate) struct Dossier {
    pub instance: Instance,
    pub asked: Instant,
    pace: Pace,
    purpose: Purpose,
    /// No launch that could still bear fruit was made after this, by us or by an earlier process.
    last_launch: Instant,
    may_have_launched: bool,
    /// The removal that the cloud accepted last.
    removal: Option<(Removal, Instant)>,
    is_tidied: bool,
    hold: Hold,
    /// A look that began before this is out of date.
    current_from: Instant,
    /// From the last time that it was found.
    found: Option<Report>,
    missing: Option<Missing>,
    /// The last look that worked did not find it.
    was_missed: bool,
    setback: Option<Failure>,
    /// Since when looks have failed, and why.
    trouble: Option<(Instant, Failure)>,
    /// What the controller last heard, or was told to ask for.
    told: Option<Answer>,
}

/// An unbroken run of looks that did not find the instance.
#[derive(Clone, Copy)]
struct Missing {
    absence: Absence,
    first: Instant,
    last: Instant,
}

impl Dossier {
    pub(crate) fn new(instance: Instance, pace: Pace, last_launch: Instant) -> Self {
        Self {
            instance,
            asked: Instant::now(),
            pace,
            purpose: Purpose::Observe,
            last_launch,
            may_have_launched: false,
            removal: None,
            is_tidied: false,
            hold: Hold::default(),
            current_from: last_launch,
            found: None,
            missing: None,
            was_missed: false,
            setback: None,
            trouble: None,
            told: None,
        }
    }

    /// Notes a call. True if it cannot be answered without a look.
    pub(crate) fn ask(&mut self, instance: &Instance, purpose: Purpose) -> bool {
        (self.instance, self.asked) = (instance.clone(), Instant::now());
        let deletion_begins = purpose == Purpose::Delete && self.purpose != Purpose::Delete;
        if deletion_begins {
            self.hold = Hold::default();
        }
        if self.purpose != Purpose::Delete {
            self.purpose = purpose;
        }
        let is_blank = self.found.is_none() && self.missing.is_none() && self.trouble.is_none();
        // Nothing is destroyed on the strength of an old look.
        is_blank || deletion_begins && self.current_from.elapsed() > self.pace.poll && !self.has_ended()
    }

    /// Takes in the outcome of a look that began at `began`.
    pub(crate) fn see(&mut self, outcome: Result<Sighting, Failure>, began: Instant) {
        if began < self.current_from || self.has_ended() {
            return;
        }
        self.current_from = began;
        let Sighting { found, setback } = match outcome {
            Ok(sighting) => sighting,
            Err(failure) => {
                // Time in which nobody could look is no evidence.
                self.missing = self.missing.filter(|missing| self.is_conclusive(*missing));
                self.trouble = Some((self.trouble.as_ref().map_or(began, |(since, _)| *since), failure));
                return;
            }
        };
        (self.trouble, self.setback, self.was_missed) = (None, setback, found.is_err());
        match found {
            Ok(report) => (self.found, self.missing) = (Some(report), None),
            Err(absence) => {
                let first = self.missing.filter(|it| it.absence == absence).map_or(began, |it| it.first);
                self.missing = Some(Missing { absence, first, last: began });
            }
        }
    }

    /// The answer to a call that changes nothing.
    pub(crate) fn answer(&mut self) -> Answer {
        self.told.insert(self.outlook()).clone()
    }

    /// Whether that answer has changed since the controller heard it. A failure in other words is no change.
    pub(crate) fn has_news(&mut self) -> bool {
        let outlook = self.outlook();
        let is_news = match (&self.told, &outlook) {
            (Some(Err(told)), Err(error)) => discriminant(told) != discriminant(error),
            (told, _) => told.as_ref().is_some_and(|told| *told != outlook),
        };
        if is_news {
            self.told = Some(outlook);
        }
        is_news
    }

    /// None once there is nothing more to learn.
    pub(crate) fn tempo(&self) -> Option<Tempo> {
        let is_in_motion = match self.outlook().map(|report| report.state) {
            _ if self.has_ended() => return None,
            // The controller waits for news, and a removal can lapse with no change that a resting look would notice.
            _ if matches!(self.told, Some(Ok(Report { state: State::Stopping, .. }))) => true,
            Err(Error::Transient(_) | Error::Stale) | Ok(State::Stopping | State::Absent) => true,
            Ok(State::Pending) => self.setback.is_none() && (self.found.is_some() || self.may_have_launched),
            Err(Error::Blocked(_) | Error::Foreign(_))
            | Ok(State::Running | State::Stopped | State::Gone) => false,
        };
        Some(if is_in_motion { Tempo::Quick } else { Tempo::Resting })
    }

    /// How long the next call that changes something has to wait, unless that is for ever.
    pub(crate) fn held_for(&self) -> Option<Duration> {
        self.hold.remaining()
    }

    /// Goes on if a launch is due, which from then on counts as perhaps made. `request` tells one from another.
    pub(crate) fn begin_launch(&mut self, request: u64) -> ControlFlow<Answer, (Instant, bool)> {
        let answer = self.answer();
        if answer.is_err()
            || self.purpose != Purpose::Create
            || self.found.is_some() && self.setback.is_none()
        {
            return ControlFlow::Break(answer);
        }
        self.hold.before_launch(request, self.setback.as_ref(), self.pace);
        if let Some(failure) = self.hold.cause() {
            return ControlFlow::Break(waiting_to_launch(failure.clone()));
        }
        let before = (self.last_launch, self.may_have_launched);
        (self.last_launch, self.may_have_launched) = (Instant::now(), true);
        ControlFlow::Continue(before)
    }

    pub(crate) fn end_launch(&mut self, outcome: Result<Report, Failure>, before: (Instant, bool)) -> Answer {
        match outcome {
            Ok(report) => {
                self.last_launch = Instant::now();
                self.hold.lift();
                self.see(Ok(Ok(report).into()), self.last_launch);
                self.answer()
            }
            Err(failure) => {
                (self.last_launch, self.may_have_launched) =
                    if failure.fault == Fault::Unsure { (Instant::now(), true) } else { before };
                self.hold.after_launch(failure.clone(), self.pace);
                waiting_to_launch(failure)
            }
        }
    }

    /// Goes on if the cloud is to be asked for something.
    pub(crate) fn begin_deletion(&mut self, removal: Removal) -> ControlFlow<Answer, Chore> {
        let answer = self.answer();
        let escalates = removal == Removal::Forced && self.removal.is_none_or(|(sent, _)| sent != removal);
        let is_in_doubt = self.instance.may_heartbeat && answer.as_ref().is_ok_and(|it| it.is_inferred);
        let chore = match answer.as_ref().map(|report| report.state) {
            _ if is_in_doubt => return ControlFlow::Break(answer),
            Ok(State::Gone) if !self.is_tidied => Chore::Tidy,
            Ok(State::Stopping) if escalates && self.missing.is_none() => Chore::Remove,
            Ok(State::Pending | State::Running | State::Stopped) => Chore::Remove,
            Ok(State::Gone | State::Stopping | State::Absent) | Err(_) => return ControlFlow::Break(answer),
        };
        match self.hold.cause().cloned() {
            Some(failure) => ControlFlow::Break(self.waiting_to_delete(failure)),
            None => ControlFlow::Continue(chore),
        }
    }

    pub(crate) fn end_removal(&mut self, outcome: Result<(), Failure>, removal: Removal) -> Answer {
        if let Err(failure) = outcome {
            self.hold.after_deletion(failure.clone(), self.pace);
            return self.waiting_to_delete(failure);
        }
        self.current_from = Instant::now();
        (self.removal, self.hold) = (Some((removal, self.current_from)), Hold::default());
        self.answer()
    }

    pub(crate) fn end_tidying(&mut self, outcome: Result<Option<String>, Failure>) -> Answer {
        let failure = match outcome {
            Ok(None) => {
                // Its Node is about to go, so nothing may take this back.
                (self.found, self.missing, self.is_tidied) = (Some(self.answer()?), None, true);
                return self.answer();
            }
            Ok(Some(left)) => Failure::new(Fault::Queued, left),
            Err(failure) => failure,
        };
        self.hold.after_deletion(failure.clone(), self.pace);
        self.waiting_to_delete(failure)
    }

    /// A removal that is under way is not held up by a failure to hurry it.
    fn waiting_to_delete(&self, failure: Failure) -> Answer {
        let report = self.outlook()?;
        if report.state == State::Stopping || report.state == State::Gone && failure.fault == Fault::Queued {
            let (state, detail) = (State::Stopping, failure.message);
            return Ok(Report { state, is_inferred: false, detail, ..report });
        }
        Err(failure.into())
    }

    fn has_ended(&self) -> bool {
        self.found.as_ref().is_some_and(|report| report.state == State::Gone)
    }

    fn outlook(&self) -> Answer {
        if let Some((since, failure)) = &self.trouble {
            // A short outage of the cloud's API should not make every Machine unready.
            let was_running =
                !self.was_missed && self.found.as_ref().is_some_and(|it| it.state == State::Running);
            if !(was_running && failure.is_passing() && since.elapsed() < self.pace.settle) {
                return Err(failure.clone().into());
            }
        }
        match (self.found.clone(), self.missing) {
            (found, Some(missing)) => Ok(self.explain(missing, found)),
            (Some(report), None) if self.has_yet_to_show_removal(&report) => {
                let joint = if report.detail.is_empty() { "" } else { ": " };
                let detail = format!("the cloud has agreed to remove it{joint}{}", report.detail);
                Ok(Report { state: State::Stopping, detail, ..report })
            }
            (Some(report), None) => Ok(report),
            (None, None) => Err(Error::Stale),
        }
    }

    /// If a removal does not show for long, it has failed, and is asked for again.
    fn has_yet_to_show_removal(&self, report: &Report) -> bool {
        !matches!(report.state, State::Stopping | State::Gone)
            && self.removal.is_some_and(|(_, accepted)| accepted.elapsed() < self.pace.rest())
    }

    fn explain(&self, missing: Missing, found: Option<Report>) -> Report {
        let is_going = self.removal.is_some() || found.as_ref().is_some_and(|it| it.state == State::Stopping);
        let (state, detail) = if let (Purpose::Create, Some(setback)) = (self.purpose, &self.setback) {
            (State::Pending, setback.message.clone())
        } else if self.purpose == Purpose::Create && found.is_none() {
            (State::Pending, "it has not been launched".into())
        } else if self.is_conclusive(missing) {
            (State::Gone, "the cloud does not have it".into())
        } else if self.purpose == Purpose::Create {
            (State::Pending, "the cloud does not show it yet".into())
        } else {
            let doubt = format!("the cloud does not show it, but may lag by up to {:?}", self.pace.settle);
            (if is_going { State::Stopping } else { State::Absent }, doubt)
        };
        let known = found.unwrap_or_else(|| Report {
            provider_id: self.instance.provider_id.clone(),
            ..Report::new(state, "")
        });
        Report { state, is_inferred: state == State::Gone, detail, ..known }
    }

    fn is_conclusive(&self, Missing { absence, first, last }: Missing) -> bool {
        let (settle, watched) = (self.pace.settle, last - first);
        let has_settled = last.saturating_duration_since(self.last_launch) >= settle;
        let has_existed = self.found.is_some() || self.instance.has_run;
        !watched.is_zero()
            && match absence {
                Absence::Expected => true,
                Absence::Unexplained => has_settled && (!has_existed || watched >= settle / 5),
                Absence::Unplaced => has_settled && watched >= settle,
            }
    }
}

fn waiting_to_launch(failure: Failure) -> Answer {
    match failure.fault {
        Fault::Queued => Ok(Report::new(State::Pending, failure.message)),
        _ => Err(failure.into()),
    }
}
