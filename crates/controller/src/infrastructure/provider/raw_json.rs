use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, value::RawValue};

/// Any JSON value, stored as text. A parsed [`Value`] would take ten times the memory.
///
/// The text is always serialized from a [`Value`], and never copied from the input, so equal values have
/// equal text.
#[derive(Clone, Debug, Default)]
pub(crate) struct RawJson(Box<RawValue>);

impl RawJson {
    pub(crate) fn to_value(&self) -> Value {
        serde_json::from_str(self.0.get()).unwrap_or_default()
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
        Value::deserialize(deserializer).map(Self::from)
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
