use std::{borrow::Cow, fmt, time::Duration};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1 as meta,
    jiff::{self, Timestamp, civil::DateTime, tz::Offset},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A timestamp in whole seconds. The API server stores the same precision, so a value is unchanged when it is
/// read back.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "meta::Time")]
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

/// Accepts every `date-time` that the API server stores in a custom resource. It checks the date and the time of day, but
/// allows an offset such as +99:99, and text after the offset. Such a time is read as UTC.
impl TryFrom<String> for Time {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, jiff::Error> {
        let in_utc = |_| {
            let time: DateTime = text.get(.."2006-01-02T15:04:05".len()).unwrap_or(&text).parse()?;
            Ok(Offset::UTC.to_timestamp(time).unwrap_or(Timestamp::MAX))
        };
        // An earlier time could not be written back.
        text.parse::<Timestamp>()
            .or_else(in_utc)
            .map(|time| time.max(Timestamp::constant(-62_135_596_800, 0)).into())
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
