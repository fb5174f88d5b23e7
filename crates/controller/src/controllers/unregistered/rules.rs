//! What a group's annotations, and the flags behind them, ask for.

use std::{fmt::Display, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_api::{
    keys::group::{MAX_PROVISION_TIME, MIN_SIZE},
    unregistered::{POLICY, Policy, TIMEOUT, parse_timeout},
};
use machinist_runtime::text::sanitize;

use crate::settings::Settings;

const VALUE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rules {
    pub timeout: Duration,
    pub policy: Policy,
    /// The autoscaler's. A group that has none can spare no Machine.
    pub minimum: Option<usize>,
}

impl Rules {
    /// For a group that has no annotations.
    pub(super) fn defaults(settings: &Settings) -> Self {
        Self { timeout: settings.unregistered_timeout, policy: settings.unregistered_policy, minimum: None }
    }

    /// The error names the annotation at fault.
    pub(super) fn overridden_by(self, group: &impl Resource) -> Result<Self, String> {
        let size = |text: &str| text.trim().parse().map_err(|_| "expected a number of Machines");
        // The autoscaler has the first go, by the same margin as the two defaults have.
        let default = || {
            let autoscalers = read(group, MAX_PROVISION_TIME, parse_timeout)?.unwrap_or_default();
            Ok::<_, String>(self.timeout.max(autoscalers.saturating_add(autoscalers / 3)))
        };
        Ok(Self {
            timeout: read(group, TIMEOUT, parse_timeout)?.map_or_else(default, Ok)?,
            policy: read(group, POLICY, str::parse)?.unwrap_or(self.policy),
            minimum: read(group, MIN_SIZE, size)?,
        })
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
