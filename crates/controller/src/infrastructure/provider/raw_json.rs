use machinist_runtime::json::{MAX_DEPTH, truncate_depth};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, value::RawValue};

/// Any JSON value, stored as text. A parsed [`Value`] would take ten times the memory.
///
/// The text is serialized from a [`Value`], so equal values have equal text. Only a value that is nested too deeply for
/// that is copied from the input.
#[derive(Clone, Debug, Default)]
pub(crate) struct RawJson(Box<RawValue>);

impl RawJson {
    /// For reading fields. Whatever is nested too deeply to be decoded is `null`.
    pub(crate) fn to_value(&self) -> Value {
        let truncated = || serde_json::from_str(&truncate_depth(self.0.get(), MAX_DEPTH)?).ok();
        serde_json::from_str(self.0.get()).ok().or_else(truncated).unwrap_or_default()
    }

    /// For making a copy. Fails if a part would be lost.
    pub(crate) fn to_whole_value(&self) -> Result<Value, String> {
        match truncate_depth(self.0.get(), MAX_DEPTH) {
            Some(_) => Err(format!("it is nested more than {MAX_DEPTH} levels deep")),
            None => Ok(self.to_value()),
        }
    }

    /// Applies `change` to the fields of the value. Does nothing if the value is not a JSON object.
    pub(crate) fn edit<T>(&mut self, change: impl FnOnce(&mut Map<String, Value>) -> T) {
        let mut value = self.to_value();
        value.as_object_mut().map(change);
        *self = value.into();
    }
}

impl From<Value> for RawJson {
    fn from(value: Value) -> Self {
        Self(serde_json::value::to_raw_value(&value).unwrap_or_default())
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Ok(serde_json::from_str::<Value>(raw.get()).map_or(Self(raw), Self::from))
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
