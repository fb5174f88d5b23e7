use std::time::Duration;

/// How often to poll a cloud, and how long to allow for its eventual consistency.
#[derive(Clone, Copy, Debug)]
pub struct PollConfig {
    /// The time between two polls of an instance that is being created or deleted.
    pub interval: Duration,
    /// How long after a launch the cloud's API may still report that the instance does not exist.
    pub settle_window: Duration,
}

impl PollConfig {
    /// The longest delay that AWS tells callers to allow for. Azure documents no such limit.
    pub const DEFAULT_SETTLE_WINDOW: Duration = Duration::from_mins(5);

    /// The time between two polls of an instance whose state is not expected to change.
    pub fn idle_interval(self) -> Duration {
        self.interval.saturating_mul(10)
    }
}
