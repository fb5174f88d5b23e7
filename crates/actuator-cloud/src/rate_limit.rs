use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{Failure, FailureKind};

/// The fraction of a rate limit that machinist uses. The remainder is for the account's other clients, and
/// for calls that arrive in a burst because of network delays.
const LIMIT_FRACTION: f64 = 0.8;
/// The maximum time that a call waits for tokens. A waiting call blocks a reconcile.
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_hours(1);

/// A client-side rate limiter that mirrors one of the cloud's token buckets.
pub struct TokenBucket {
    /// The time to refill one token.
    interval: Duration,
    /// The time to refill an empty bucket.
    refill_time: Duration,
    state: Mutex<State>,
}

struct State {
    /// When the bucket will be full again.
    full_at: Instant,
    paused_until: Instant,
    /// The latest retry time that has been given to a caller.
    last_retry_at: Instant,
}

impl TokenBucket {
    /// Creates a bucket from the burst size and refill rate that the cloud documents.
    pub fn new(burst: u32, per_second: f64) -> Self {
        let (interval, now) = (Duration::from_secs_f64(1.0 / (per_second * LIMIT_FRACTION)), Instant::now());
        let state = State { full_at: now, paused_until: now, last_retry_at: now };
        Self {
            interval,
            refill_time: interval.mul_f64(f64::from(burst) * LIMIT_FRACTION),
            state: Mutex::new(state),
        }
    }

    /// Waits for `count` tokens.
    pub async fn take(&self, count: usize) -> Result<(), Failure> {
        let cost = self.interval.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        self.wait(cost, MAX_WAIT).await.map_err(|ready| Failure {
            retry_after: Some(ready - Instant::now()),
            ..Failure::new(FailureKind::Temporary, "waiting for the cloud's rate limit to allow a call")
        })
    }

    /// Takes a token if one is available soon. Otherwise fails with a retry time that is different for each
    /// caller.
    pub async fn take_or_queue(&self) -> Result<(), Failure> {
        self.wait(self.interval, self.interval * 2).await.map_err(|ready| {
            let mut state = self.state.lock();
            state.last_retry_at = ready.max(state.last_retry_at + self.interval);
            Failure {
                retry_after: Some(state.last_retry_at - Instant::now()),
                ..Failure::new(
                    FailureKind::Queued,
                    "the request is queued to stay within the cloud's rate limit",
                )
            }
        })
    }

    /// Empties the bucket and blocks all calls for `duration`. Call this when the cloud throttles a request.
    pub fn pause(&self, duration: Duration) {
        let (mut state, until) = (self.state.lock(), Instant::now() + duration.min(MAX_PAUSE));
        state.paused_until = state.paused_until.max(until);
        state.full_at = state.full_at.max(until + self.refill_time.saturating_sub(self.interval));
    }

    /// Waits for tokens. If the wait would exceed `max_wait`, fails with the time at which the tokens would
    /// be available.
    async fn wait(&self, cost: Duration, max_wait: Duration) -> Result<(), Instant> {
        loop {
            let ready = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                let full_at = state.full_at.max(now) + cost;
                let ready = now + (full_at - now).saturating_sub(self.refill_time);
                if ready > now + max_wait {
                    return Err(ready);
                }
                state.full_at = full_at;
                ready
            };
            sleep_until(ready).await;
            // A pause also cancels the tokens that were reserved before the pause.
            if self.state.lock().paused_until <= Instant::now() {
                return Ok(());
            }
        }
    }
}

/// Holds one value for each cloud account, such as the rate limiters that the account's drivers share.
#[derive(Default)]
pub struct PerAccount<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T: Default> PerAccount<T> {
    /// Returns the value for this account, and creates the value on first use.
    pub fn get(&self, account: &str) -> Arc<T> {
        self.0.lock().entry(account.into()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn never_exceeds_the_limit_in_any_time_window() {
        let bucket = TokenBucket::new(5, 2.0);
        let launch = async || {
            while let Err(failure) = bucket.take_or_queue().await {
                tokio::time::sleep(failure.retry_after.unwrap()).await;
            }
            Instant::now()
        };
        let mut times = join_all((0..200).map(|_| launch())).await;
        times.sort();
        for (index, first) in times.iter().enumerate() {
            for (count, last) in (1..).zip(&times[index..]) {
                assert!(f64::from(count) <= 5.0 + 2.0 * (*last - *first).as_secs_f64());
            }
        }
        assert!(times[199] - times[0] < Duration::from_secs(125), "some tokens were not used");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_delays_callers_that_are_already_waiting() {
        let (bucket, started) = (TokenBucket::new(5, 2.0), Instant::now());
        bucket.take(4).await.unwrap();
        let (taken, ()) = tokio::join!(bucket.take(1), async { bucket.pause(Duration::from_secs(9)) });
        assert_eq!((taken, started.elapsed().as_secs()), (Ok(()), 9));

        bucket.pause(Duration::MAX);
        assert_eq!(bucket.take(1).await.unwrap_err().kind, FailureKind::Temporary);
    }
}
