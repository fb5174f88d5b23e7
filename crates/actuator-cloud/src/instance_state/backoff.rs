//! When a call that failed may be made again. The controller asks far sooner, and is given the same failure.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Failure, Fault, Pace};

const MOST_DOUBLINGS: u32 = 4;
const LONGEST_ADVICE: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct Hold {
    /// With no time, it stands for as long as the request is the same.
    current: Option<(Failure, Option<Instant>)>,
    failures: u32,
    request: u64,
    /// The last launch has been paid for with a wait.
    is_launch_judged: bool,
}

impl Hold {
    pub(super) fn cause(&self) -> Option<&Failure> {
        let (failure, until) = self.current.as_ref()?;
        until.is_none_or(|until| Instant::now() < until).then_some(failure)
    }

    pub(super) fn remaining(&self) -> Option<Duration> {
        Some(self.current.as_ref()?.1?.saturating_duration_since(Instant::now()))
    }

    /// Another request gets a try at once. A setback counts as the failure of the launch before it.
    pub(super) fn before_launch(&mut self, request: u64, setback: Option<&Failure>, pace: Pace) {
        if std::mem::replace(&mut self.request, request) != request {
            self.current = None;
        }
        if let Some(setback) = setback.filter(|_| !self.is_launch_judged) {
            self.after_launch(setback.clone(), pace);
        }
    }

    /// The count stays, because a launch that was accepted may yet fail.
    pub(super) fn lift(&mut self) {
        (self.current, self.is_launch_judged) = (None, false);
    }

    pub(super) fn after_launch(&mut self, failure: Failure, pace: Pace) {
        let wait = (failure.fault != Fault::Invalid).then(|| self.next_wait(&failure, pace, Duration::MAX));
        (self.current, self.is_launch_judged) =
            (Some((failure, wait.map(|wait| Instant::now() + wait))), true);
    }

    /// A deletion must finish, so it is tried again whatever the failure, and never left for long.
    pub(super) fn after_deletion(&mut self, failure: Failure, pace: Pace) {
        let wait = self.next_wait(&failure, pace, pace.rest().saturating_mul(3));
        self.current = Some((failure, Some(Instant::now() + wait)));
    }

    fn next_wait(&mut self, failure: &Failure, pace: Pace, longest: Duration) -> Duration {
        let advice = failure.retry_after.map(|advice| advice.min(LONGEST_ADVICE));
        if failure.fault == Fault::Queued {
            return advice.unwrap_or(pace.poll);
        }
        let first = if failure.is_passing() { pace.poll } else { pace.rest() };
        let wait = first.saturating_mul(1 << self.failures.min(MOST_DOUBLINGS)).min(longest);
        self.failures = self.failures.saturating_add(1);
        wait.max(advice.unwrap_or_default())
    }
}
