use std::{borrow::Cow, fmt, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1 as meta, jiff::Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A timestamp in whole seconds. The API server stores the same precision, so a value is unchanged when it is
/// read back.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(from = "meta::Time", into = "meta::Time")]
pub struct Time(Timestamp);

impl Time {
    /// The current time.
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(precise: Timestamp) -> Self {
        Self(Timestamp::from_second(precise.as_second()).unwrap_or(precise))
    }
}

impl From<meta::Time> for Time {
    fn from(time: meta::Time) -> Self {
        time.0.into()
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        time.0
    }
}

impl From<Time> for meta::Time {
    fn from(time: Time) -> Self {
        Self(time.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}
