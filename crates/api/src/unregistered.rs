//! What is done about Machines that never join their cluster, and how that is stored.

use std::{fmt, str::FromStr, time::Duration};

use k8s_openapi::jiff::SignedDuration;

/// Annotation on a group: how long its Machines have to get a Node. See [`parse_timeout`].
pub const TIMEOUT: &str = "machinist.cluster.x-k8s.io/unregistered-timeout";
/// Annotation on a group: its [`Policy`].
pub const POLICY: &str = "machinist.cluster.x-k8s.io/unregistered-policy";
/// Annotation that the controller sets on a group: its last round of removals, as JSON.
pub const REMOVALS: &str = "machinist.cluster.x-k8s.io/unregistered-removals";
/// Finalizer that keeps a deleted Machine's place until its group's `replicas` have been lowered for it.
pub const FINALIZER: &str = "machinist.cluster.x-k8s.io/unregistered";
/// Annotation that comes with the finalizer: the group's UID, a space, and its generation at the time.
pub const HELD_FOR: &str = "machinist.cluster.x-k8s.io/unregistered-in";
/// Annotation that the controller sets on a Machine: ask for forced removal, but drain any Node first.
pub const FORCED: &str = "machinist.cluster.x-k8s.io/unregistered-forced";

/// Longer than cluster-autoscaler's 15 minutes, so that it has the first go.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(20);

/// What to do with a group's Machines that have had no Node for too long.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Policy {
    /// Remove as many as the group can spare above its minimum size, and lower `replicas`.
    #[default]
    Trim,
    /// Trim, and delete the rest so that fresh ones are made.
    Replace,
    /// Remove them all, below the minimum size too, with the actuator's forced deletion.
    Force,
    /// Only report them.
    Ignore,
}

impl Policy {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::Trim, Self::Replace, Self::Force, Self::Ignore];

    /// As it is written in an annotation.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trim => "Trim",
            Self::Replace => "Replace",
            Self::Force => "Force",
            Self::Ignore => "Ignore",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Case and surrounding spaces do not matter.
impl FromStr for Policy {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let named = Self::ALL.iter().find(|policy| policy.name().eq_ignore_ascii_case(text.trim()));
        named.copied().ok_or(InvalidSetting("Trim, Replace, Force or Ignore"))
    }
}

/// Reads a duration such as `5s` or `1h30m`. Zero is refused: it means "never" to some, and "at once" to others.
pub fn parse_timeout(text: &str) -> Result<Duration, InvalidSetting> {
    let duration = text.trim().parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration
        .map(SignedDuration::unsigned_abs)
        .ok_or(InvalidSetting("a duration above zero, such as 90s, 20m or 1h30m"))
}

/// A policy or a timeout that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct InvalidSetting(&'static str);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_read_whatever_its_case_and_spaces() {
        let read = |text: &str| text.parse::<Policy>().ok();
        assert_eq!(
            ["trim", " REPLACE\r\n", "Force\u{a0}", "Ignore"].map(read).map(Option::unwrap),
            Policy::ALL
        );
        assert_eq!(["", "Forced", "Trim,Force", "\"Trim\""].map(read), [None; 4]);
    }

    #[test]
    fn a_timeout_needs_a_unit_and_must_be_above_zero() {
        let seconds = |text| parse_timeout(text).ok().map(|timeout| timeout.as_secs());
        assert_eq!(
            ["5s", "1h30m", " 900s\n", "1.5h", "1h0m0s"].map(seconds),
            [5, 5400, 900, 5400, 3600].map(Some)
        );
        for refused in ["", "20", "0", "0s", "-5m", "5m ago", "1d", "soon", "5m5", "99999999999999999999h"] {
            assert_eq!(seconds(refused), None, "{refused}");
        }
    }
}
