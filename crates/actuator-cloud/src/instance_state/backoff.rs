//! Decides when a failed launch or deletion may be retried. Until then, the controller's calls return the
//! same failure without calling the cloud.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Failure, FailureKind, PollConfig};

const MAX_DOUBLINGS: u32 = 4;
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct Backoff {
    /// The last failure, and when to retry.
    current: Option<(Failure, Instant)>,
    failure_count: u32,
    /// The hash of the last launch request.
    request_hash: u64,
    /// Whether the failure of the last launch has already started a backoff.
    is_launch_failure_counted: bool,
}

impl Backoff {
    pub(super) fn active_failure(&self) -> Option<&Failure> {
        let (failure, until) = self.current.as_ref()?;
        (Instant::now() < *until).then_some(failure)
    }

    pub(super) fn remaining(&self) -> Option<Duration> {
        Some(self.current.as_ref()?.1.saturating_duration_since(Instant::now()))
    }

    /// A changed request may be tried immediately. A `launch_failure` that a poll found counts once, as the
    /// failure of the last launch.
    pub(super) fn before_launch(
        &mut self,
        request_hash: u64,
        launch_failure: Option<&Failure>,
        poll_config: PollConfig,
    ) {
        if std::mem::replace(&mut self.request_hash, request_hash) != request_hash {
            self.current = None;
        }
        let is_new =
            |failure: &&Failure| !self.is_launch_failure_counted && failure.kind != FailureKind::Queued;
        if let Some(launch_failure) = launch_failure.filter(is_new) {
            self.after_launch(launch_failure.clone(), poll_config);
        }
    }

    /// Ends the current backoff. The failure count is kept, because an accepted launch may still fail.
    pub(super) fn clear(&mut self) {
        (self.current, self.is_launch_failure_counted) = (None, false);
    }

    pub(super) fn after_launch(&mut self, failure: Failure, poll_config: PollConfig) {
        // The next candidate is chosen when this delay ends, so the delay after a refusal stays short.
        let max_delay =
            if failure.rules_out.is_some() { short_max_delay(poll_config) } else { Duration::MAX };
        let retry_at = Instant::now() + self.next_delay(&failure, poll_config, max_delay);
        // `Queued` is only a wait, so it is not counted. A later poll may still find why the launch failed.
        self.is_launch_failure_counted |= failure.kind != FailureKind::Queued;
        self.current = Some((failure, retry_at));
    }

    /// A deletion must finish, so its maximum delay is shorter than a launch's.
    pub(super) fn after_deletion(&mut self, failure: Failure, poll_config: PollConfig) {
        let delay = self.next_delay(&failure, poll_config, short_max_delay(poll_config));
        self.current = Some((failure, Instant::now() + delay));
    }

    fn next_delay(&mut self, failure: &Failure, poll_config: PollConfig, max_delay: Duration) -> Duration {
        let retry_after = failure.retry_after.map(|retry_after| retry_after.min(MAX_RETRY_AFTER));
        if failure.kind == FailureKind::Queued {
            return retry_after.unwrap_or(poll_config.interval);
        }
        let base_delay =
            if failure.is_transient() { poll_config.interval } else { poll_config.idle_interval() };
        let delay = base_delay.saturating_mul(1 << self.failure_count.min(MAX_DOUBLINGS)).min(max_delay);
        self.failure_count = self.failure_count.saturating_add(1);
        delay.max(retry_after.unwrap_or_default())
    }
}

fn short_max_delay(poll_config: PollConfig) -> Duration {
    poll_config.idle_interval().saturating_mul(3)
}
