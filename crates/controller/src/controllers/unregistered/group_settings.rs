//! The settings for one group: the command-line flags, overridden by the group's annotations.

use std::{fmt::Display, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_api::{
    keys::group::{MAX_PROVISION_TIME, MIN_SIZE},
    unregistered::{POLICY, Policy, TIMEOUT, parse_timeout, timeout_beside_autoscaler},
};
use machinist_runtime::text::sanitize;

use crate::settings::Settings;

const VALUE_BYTES: usize = 64;
/// The default of cluster-autoscaler's `--max-node-provision-time`.
const DEFAULT_PROVISION_TIME: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GroupSettings {
    pub timeout: Duration,
    pub policy: Policy,
    /// The minimum size from cluster-autoscaler's annotation. Without it, only `Force` lowers `replicas`.
    pub minimum: Option<usize>,
    /// How long cluster-autoscaler waits for a Node, if it scales this group.
    pub provision_time: Option<Duration>,
}

impl GroupSettings {
    /// The settings for a group that has no annotations.
    pub(super) fn defaults(settings: &Settings) -> Self {
        Self {
            timeout: settings.unregistered_timeout,
            policy: settings.unregistered_policy,
            minimum: None,
            provision_time: None,
        }
    }

    /// Applies the group's annotations. The error names the annotation that is invalid.
    pub(super) fn overridden_by(self, group: &impl Resource) -> Result<Self, String> {
        let size = |text: &str| text.trim().parse().map_err(|_| "expected a number of Machines");
        let default = || {
            let autoscalers = read(group, MAX_PROVISION_TIME, parse_timeout)?.unwrap_or_default();
            Ok::<_, String>(timeout_beside_autoscaler(self.timeout, autoscalers))
        };
        Ok(Self {
            timeout: read(group, TIMEOUT, parse_timeout)?.map_or_else(default, Ok)?,
            policy: read(group, POLICY, str::parse)?.unwrap_or(self.policy),
            minimum: read(group, MIN_SIZE, size)?,
            provision_time: group.annotations().contains_key(MIN_SIZE).then(|| {
                read(group, MAX_PROVISION_TIME, parse_timeout)
                    .ok()
                    .flatten()
                    .unwrap_or(DEFAULT_PROVISION_TIME)
            }),
        })
    }

    /// The settings while a working Machine waits for its replacement. One that never joins is tried again.
    pub(super) fn during_replacement(self) -> Self {
        Self { policy: if self.policy == Policy::Trim { Policy::Replace } else { self.policy }, ..self }
    }

    /// The longest that such a replacement may take to join. cluster-autoscaler would lower `replicas` for it, and so take
    /// away the place of the working Machine.
    pub(super) fn replacement_limit(self) -> Option<Duration> {
        self.provision_time.map(|time| time / 10 * 9)
    }
}

fn read<T, E: Display>(
    group: &impl Resource,
    key: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let parse = |text: &String| {
        parse(text).map_err(|why| format!("the annotation {key} is {:?}: {why}", sanitize(text, VALUE_BYTES)))
    };
    group.annotations().get(key).map(parse).transpose()
}
