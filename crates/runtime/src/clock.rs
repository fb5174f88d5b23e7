//! Timeouts and back-off. A timeout counts from a timestamp that is stored on an object, so it survives a
//! restart.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_api::Time;

/// The time from `start` to `now`. Zero if `start` is in the future, which clock skew can cause.
pub fn elapsed(start: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(start).try_into().unwrap_or_default()
}

/// The time until `start + span`, or `None` if that time has passed.
pub fn remaining(start: Timestamp, span: Duration, now: Timestamp) -> Option<Duration> {
    span.checked_sub(elapsed(start, now)).filter(|left| !left.is_zero())
}

/// Like [`remaining`], for a timestamp that is stored on an object. Such a timestamp is rounded down to a
/// whole second, so one second is added to keep a timeout from expiring early.
pub fn remaining_since(start: Time, span: Duration, now: Timestamp) -> Option<Duration> {
    remaining(start.into(), span.saturating_add(Duration::from_secs(1)), now)
}

/// Exponential back-off: `first`, doubled `times` times, and at most `longest`.
pub fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(longest)
}

/// The state of a timeout.
#[derive(Debug, PartialEq)]
pub enum Timeout {
    /// No timeout is set.
    Never,
    /// The timeout expires after this time.
    In(Duration),
    /// The timeout has expired.
    Expired,
}

impl Timeout {
    /// The state of a timeout of `seconds` that began at `start`. As in a Machine's spec, 0 means no timeout.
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
    fn a_timeout_never_expires_early_and_is_at_most_a_second_late() {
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
    fn zero_means_no_timeout() {
        assert_eq!(Timeout::of(0, Timestamp::UNIX_EPOCH.into(), Timestamp::MAX), Timeout::Never);
    }
}
