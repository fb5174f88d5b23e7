//! The right to change anything. A leader has it only while its Lease is certain to stand.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// Asked before each write, so that a process which wakes from a freeze does not act before it notices.
/// It has no limit until it is given one.
#[derive(Clone, Default)]
pub struct LeaderFence(Arc<Mutex<Option<(Moment, Duration)>>>);

/// By both clocks: one stands still while the computer is suspended, and the other can be set back.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl LeaderFence {
    pub(super) fn grant(&self, from: Moment, term: Duration) {
        *self.0.lock() = Some((from, term));
    }

    pub fn revoke(&self) {
        self.grant(Moment::now(), Duration::ZERO);
    }

    pub(super) fn remaining(&self) -> Duration {
        self.0.lock().map_or(Duration::MAX, |(from, term)| term.saturating_sub(from.elapsed()))
    }

    pub fn check(&self) -> Result<(), &'static str> {
        if self.remaining().is_zero() { Err("this process is no longer in charge") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_when_either_clock_says_so() {
        let (Moment(monotonic, wall), term) = (Moment::now(), Duration::from_secs(10));
        let holds = |from| {
            let fence = LeaderFence::default();
            fence.grant(from, term);
            fence.check().is_ok()
        };
        assert!(holds(Moment(monotonic, wall)) && holds(Moment(monotonic, wall + term)));
        assert!(!holds(Moment(monotonic, wall - term)), "after a suspension");
        assert!(!holds(Moment(monotonic.checked_sub(term).unwrap(), wall + term)), "with the clock set back");
    }
}
