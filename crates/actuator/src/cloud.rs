use std::{collections::BTreeMap, sync::Arc};

use machinist_api::Name;
use serde_json::Value;

use crate::{Actuator, Error};

/// Provides the actuators for an infrastructure kind in which each object chooses its own place and
/// credentials. A place is where instances are created: an EC2 region, or an Azure resource group.
pub trait Cloud: Send + Sync {
    /// Returns the place that a spec names, such as a region.
    fn place(&self, spec: &Value) -> Result<String, Error>;

    /// Returns the actuator for a place. Without `credentials`, the actuator uses the controller's own
    /// credentials. Every reconcile of a Machine calls this method, so it does no I/O, and returns the same
    /// actuator for as long as the credentials stay the same.
    fn connect(&self, place: &str, credentials: Option<&Credentials>) -> Result<Arc<dyn Actuator>, Error>;
}

/// The content of a credentials Secret. The type does not implement `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    secret: Name,
    data: BTreeMap<String, Vec<u8>>,
}

impl Credentials {
    /// Wraps the `data` of the Secret named `secret`.
    pub fn new(secret: Name, data: BTreeMap<String, Vec<u8>>) -> Self {
        Self { secret, data }
    }

    /// The name of the Secret.
    pub fn secret(&self) -> &Name {
        &self.secret
    }

    /// Returns the value of a key as text, without the surrounding whitespace or byte-order mark that an
    /// editor may add to a file. Returns `None` if the value is missing, empty or not UTF-8.
    pub fn get(&self, key: &str) -> Option<&str> {
        let text = str::from_utf8(self.data.get(key)?).ok()?;
        Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())
    }

    /// Like [`get`](Self::get), but fails if there is no value.
    pub fn require(&self, key: &str) -> Result<&str, Error> {
        self.get(key).ok_or_else(|| {
            Error::Blocked(format!(
                "Secret {} needs a non-empty UTF-8 value for the key {key}",
                self.secret.name
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trims_whitespace_and_byte_order_mark_and_rejects_empty_or_binary_values() {
        let read = |bytes: &[u8]| {
            let credentials = Credentials::new(Name::new("a", "b"), [("KEY".into(), bytes.into())].into());
            credentials.require("KEY").map(String::from).map_err(|error| error.to_string())
        };
        for text in ["a/b+c", "a/b+c\n", " a/b+c\r\n", "\u{feff}a/b+c\r\n"] {
            assert_eq!(read(text.as_bytes()).as_deref(), Ok("a/b+c"));
        }
        for bytes in [&b"\n"[..], b"\xff\xfea\0"] {
            assert_eq!(read(bytes), Err("Secret b needs a non-empty UTF-8 value for the key KEY".into()));
        }
    }
}
