use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::{Failure, Fault};

/// The rest of a limit is for the account's other clients, and for calls that the network bunches up.
const OUR_SHARE: f64 = 0.8;
/// The longest that a call waits for its turn. Meanwhile it holds up a pass.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// Our side of one of a cloud's token buckets.
pub struct Bucket {
    /// The time in which one token comes back.
    interval: Duration,
    /// The time in which all do.
    depth: Duration,
    state: Mutex<State>,
}

struct State {
    /// When it will be full again.
    full: Instant,
    paused_until: Instant,
    /// The latest time at which anyone was told to come back.
    last_ticket: Instant,
}

impl Bucket {
    /// For a limit as the cloud documents it.
    pub fn new(burst: u32, per_second: f64) -> Self {
        let (interval, now) = (Duration::from_secs_f64(1.0 / (per_second * OUR_SHARE)), Instant::now());
        let state = State { full: now, paused_until: now, last_ticket: now };
        Self { interval, depth: interval.mul_f64(f64::from(burst) * OUR_SHARE), state: Mutex::new(state) }
    }

    /// Waits for `count` tokens.
    pub async fn take(&self, count: usize) -> Result<(), Failure> {
        let cost = self.interval.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        self.wait(cost, PATIENCE).await.map_err(|ready| Failure {
            retry_after: Some(ready - Instant::now()),
            ..Failure::new(Fault::Busy, "waiting for the cloud's rate limit to allow a call")
        })
    }

    /// Takes a token if there is one soon. Otherwise it names a time to come back, and a different one to each caller.
    pub async fn take_or_queue(&self) -> Result<(), Failure> {
        self.wait(self.interval, self.interval * 2).await.map_err(|ready| {
            let mut state = self.state.lock();
            state.last_ticket = ready.max(state.last_ticket + self.interval);
            Failure {
                retry_after: Some(state.last_ticket - Instant::now()),
                ..Failure::new(Fault::Queued, "waiting for its turn under the cloud's rate limit")
            }
        })
    }

    /// For when the cloud says that its own bucket is empty.
    pub fn pause(&self, duration: Duration) {
        let (mut state, until) = (self.state.lock(), Instant::now() + duration.min(LONGEST_PAUSE));
        state.paused_until = state.paused_until.max(until);
        state.full = state.full.max(until + self.depth.saturating_sub(self.interval));
    }

    /// Fails with the time at which the tokens would be there.
    async fn wait(&self, cost: Duration, patience: Duration) -> Result<(), Instant> {
        loop {
            let ready = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                let full = state.full.max(now) + cost;
                let ready = now + (full - now).saturating_sub(self.depth);
                if ready > now + patience {
                    return Err(ready);
                }
                state.full = full;
                ready
            };
            sleep_until(ready).await;
            // A pause also voids the turns that were given out before it.
            if self.state.lock().paused_until <= Instant::now() {
                return Ok(());
            }
        }
    }
}

/// What the drivers of one account share, such as its buckets.
#[derive(Default)]
pub struct Commons<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T: Default> Commons<T> {
    /// The one for this account.
    pub fn of(&self, account: &str) -> Arc<T> {
        self.0.lock().entry(account.into()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_stretch_of_time_has_more_calls_than_the_limit_allows() {
        let bucket = Bucket::new(5, 2.0);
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
        assert!(times[199] - times[0] < Duration::from_secs(125), "turns went unused");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_holds_up_those_who_already_wait() {
        let (bucket, began) = (Bucket::new(5, 2.0), Instant::now());
        bucket.take(4).await.unwrap();
        let (taken, ()) = tokio::join!(bucket.take(1), async { bucket.pause(Duration::from_secs(9)) });
        assert_eq!((taken, began.elapsed().as_secs()), (Ok(()), 9));

        bucket.pause(Duration::MAX);
        assert_eq!(bucket.take(1).await.unwrap_err().fault, Fault::Busy);
    }
}
