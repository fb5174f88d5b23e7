//! Settings and stored state for unregistered Machines, which are Machines that never get a Node.

use std::{fmt, str::FromStr, time::Duration};

use k8s_openapi::jiff::SignedDuration;

/// Annotation on a group: how long its Machines may take to get a Node. See [`parse_timeout`].
pub const TIMEOUT: &str = "machinist.cluster.x-k8s.io/unregistered-timeout";
/// Annotation on a group: its [`Policy`].
pub const POLICY: &str = "machinist.cluster.x-k8s.io/unregistered-policy";
/// Annotation that the controller sets on a group: the last batch of unregistered Machines that it
/// removed, as JSON.
pub const REMOVALS: &str = "machinist.cluster.x-k8s.io/unregistered-removals";
/// Finalizer that keeps a deleted Machine until its group's `replicas` has been lowered, so that the
/// Machine is not replaced.
pub const FINALIZER: &str = "machinist.cluster.x-k8s.io/unregistered";
/// Annotation that is set together with the finalizer: the group's UID, a space, and the group's
/// generation at that time.
pub const HELD_FOR: &str = "machinist.cluster.x-k8s.io/unregistered-in";
/// Annotation that the controller sets on a Machine: force the removal of the instance, but first drain the
/// Node if there is one.
pub const FORCED: &str = "machinist.cluster.x-k8s.io/unregistered-forced";

/// Longer than cluster-autoscaler's timeout of 15 minutes, so that cluster-autoscaler acts first.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(20);

/// The timeout of a group without the annotation [`TIMEOUT`]. cluster-autoscaler should act first, so this is at
/// least a third longer than its own `autoscalers` timeout. The two default timeouts have the same ratio.
pub fn timeout_beside_autoscaler(default: Duration, autoscalers: Duration) -> Duration {
    default.max(autoscalers.saturating_add(autoscalers / 3))
}

/// What to do with a group's Machines that have had no Node for too long.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub enum Policy {
    /// Remove as many Machines as possible without going below the minimum size, and lower `replicas`.
    #[default]
    Trim,
    /// Do the same as `Trim`, and also delete the remaining unregistered Machines so that they are replaced.
    Replace,
    /// Remove all unregistered Machines with the actuator's forced deletion, even below the minimum size.
    Force,
    /// Only report the unregistered Machines.
    Ignore,
}

impl Policy {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::Trim, Self::Replace, Self::Force, Self::Ignore];

    /// The policy's name, as written in an annotation.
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

/// Parses a duration such as `5s` or `1h30m`. Zero is rejected, because it could mean either "never" or
/// "immediately".
pub fn parse_timeout(text: &str) -> Result<Duration, InvalidSetting> {
    let duration = text.trim().parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration
        .map(SignedDuration::unsigned_abs)
        .ok_or(InvalidSetting("a duration above zero, such as 90s, 20m or 1h30m"))
}

/// A policy or a timeout that cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct InvalidSetting(&'static str);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsing_a_policy_ignores_case_and_surrounding_whitespace() {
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
        for invalid in ["", "20", "0", "0s", "-5m", "5m ago", "1d", "soon", "5m5", "99999999999999999999h"] {
            assert_eq!(seconds(invalid), None, "{invalid}");
        }
    }
}
