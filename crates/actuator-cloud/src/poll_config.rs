use std::time::Duration;

/// How often to ask a cloud, and how long to doubt it.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Between two looks at an instance that is coming or going.
    pub poll: Duration,
    /// For how long after a launch the cloud may deny that the instance exists.
    pub settle: Duration,
}

impl Pace {
    /// The longest lag that AWS tells callers to allow for. Azure names none.
    pub const SETTLE: Duration = Duration::from_mins(5);

    /// Between two looks at any other instance.
    pub fn rest(self) -> Duration {
        self.poll.saturating_mul(10)
    }
}
