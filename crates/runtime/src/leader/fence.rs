//! Keeps a process from writing once its leader Lease may have expired.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// Checked before each write. A process that was suspended may have lost its Lease, and must not write before
/// the election notices that.
///
/// A new fence allows all writes. Each renewal of the Lease sets the time at which the fence stops allowing
/// them.
#[derive(Clone, Default)]
pub struct LeaderFence(Arc<Mutex<Option<(Moment, Duration)>>>);

/// A point in time on both the monotonic clock and the wall clock. Both are needed: the monotonic clock stops
/// while the computer is suspended, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant, SystemTime);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(super) fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl LeaderFence {
    /// Allows writes until `duration` after `from`, unless the fence has been revoked.
    pub(super) fn grant(&self, from: Moment, duration: Duration) {
        let mut granted = self.0.lock();
        if granted.is_none_or(|(_, earlier)| !earlier.is_zero()) {
            *granted = Some((from, duration));
        }
    }

    /// Refuses all further writes.
    pub fn revoke(&self) {
        self.grant(Moment::now(), Duration::ZERO);
    }

    pub(super) fn remaining(&self) -> Duration {
        self.0.lock().map_or(Duration::MAX, |(from, duration)| duration.saturating_sub(from.elapsed()))
    }

    /// Fails if this process may no longer write.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.remaining().is_zero() { Err("this process is no longer the leader") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fence_expires_when_either_clock_passes_the_deadline() {
        let (Moment(monotonic, wall), duration) = (Moment::now(), Duration::from_secs(10));
        let allows_writes = |from| {
            let fence = LeaderFence::default();
            fence.grant(from, duration);
            fence.check().is_ok()
        };
        assert!(allows_writes(Moment(monotonic, wall)) && allows_writes(Moment(monotonic, wall + duration)));
        assert!(!allows_writes(Moment(monotonic, wall - duration)), "after a suspension");
        assert!(
            !allows_writes(Moment(monotonic.checked_sub(duration).unwrap(), wall + duration)),
            "with the clock set back"
        );
    }
}
