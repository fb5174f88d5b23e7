//! Deadlines that start from stored times, and so survive a restart.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_api::Time;

/// Zero if `start` is later, as it can be by another's clock.
pub fn elapsed(start: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(start).try_into().unwrap_or_default()
}

/// What is left of `span`, begun at `start`. None once it is over.
pub fn remaining(start: Timestamp, span: Duration, now: Timestamp) -> Option<Duration> {
    span.checked_sub(elapsed(start, now)).filter(|left| !left.is_zero())
}

/// The same from a stored time. That has lost its fraction of a second, and no timeout may end early.
pub fn remaining_since(start: Time, span: Duration, now: Timestamp) -> Option<Duration> {
    remaining(start.into(), span.saturating_add(Duration::from_secs(1)), now)
}

/// A back-off that began at `first`.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(longest)
}

#[derive(Debug, PartialEq)]
pub enum Timeout {
    Never,
    In(Duration),
    Expired,
}

impl Timeout {
    /// One of a Machine's timeouts, of which 0 means none.
    pub fn of(seconds: i32, start: Time, now: Timestamp) -> Self {
        let Ok(seconds @ 1..) = u64::try_from(seconds) else { return Self::Never };
        remaining_since(start, Duration::from_secs(seconds), now).map_or(Self::Expired, Self::In)
    }
}

/// The delay before a retry: 0.1 s, doubled for each earlier failure, up to a minute.
pub fn backoff(earlier_failures: u32) -> Duration {
    doubled(Duration::from_millis(100), earlier_failures, Duration::from_mins(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_a_limit() {
        assert_eq!(
            [0, 1, 2, 10, u32::MAX].map(|count| backoff(count).as_millis()),
            [100, 200, 400, 60_000, 60_000]
        );
    }

    #[test]
    fn a_timeout_is_never_early_and_at_most_a_second_late_whenever_it_is_asked() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (began, seconds) = (random.i64(0..1_000_000), random.i32(1..30));
            let at = |millisecond| Timestamp::from_millisecond(millisecond).unwrap();
            let (due, now) = (began + i64::from(seconds) * 1000, began + random.i64(0..32_000));
            match Timeout::of(seconds, at(began).into(), at(now)) {
                Timeout::Expired => assert!(now >= due, "seed {seed}"),
                Timeout::In(left) => {
                    let end = now + i64::try_from(left.as_millis()).unwrap();
                    assert!((due..=due + 1000).contains(&end), "seed {seed}");
                    assert_eq!(Timeout::of(seconds, at(began).into(), at(end)), Timeout::Expired);
                }
                Timeout::Never => panic!("seed {seed}"),
            }
        }
    }

    #[test]
    fn zero_waits_for_ever() {
        assert_eq!(Timeout::of(0, Timestamp::UNIX_EPOCH.into(), Timestamp::MAX), Timeout::Never);
    }
}
