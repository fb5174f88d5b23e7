use std::{collections::BTreeMap, sync::Arc};

use machinist_api::Name;
use serde_json::Value;

use crate::{Actuator, Error};

/// The actuators of a kind whose objects each say where their instance goes, and with whose credentials.
pub trait Cloud: Send + Sync {
    /// The part of a spec that says where, such as a region.
    fn place(&self, spec: &Value) -> Result<String, Error>;

    /// The actuator for a place. Without credentials it uses the controller's own. This is called for every pass
    /// over a Machine, so it does no I/O, and gives the same actuator for as long as the credentials stay the same.
    fn connect(&self, place: &str, credentials: Option<&Credentials>) -> Result<Arc<dyn Actuator>, Error>;
}

/// What a Secret holds. It is not `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    secret: Name,
    data: BTreeMap<String, Vec<u8>>,
}

impl Credentials {
    /// The `data` of the Secret called `secret`.
    pub fn new(secret: Name, data: BTreeMap<String, Vec<u8>>) -> Self {
        Self { secret, data }
    }

    /// Where they came from.
    pub fn secret(&self) -> &Name {
        &self.secret
    }

    /// The text under a key, without the line end or the byte-order mark that a file leaves.
    pub fn get(&self, key: &str) -> Option<&str> {
        let text = str::from_utf8(self.data.get(key)?).ok()?;
        Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())
    }

    /// The same, for a key that must be there.
    pub fn require(&self, key: &str) -> Result<&str, Error> {
        self.get(key)
            .ok_or_else(|| Error::Blocked(format!("Secret {} has no text under {key}", self.secret.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_as_an_editor_saved_it() {
        let read = |bytes: &[u8]| {
            let credentials = Credentials::new(Name::new("a", "b"), [("KEY".into(), bytes.into())].into());
            credentials.require("KEY").map(String::from).map_err(|error| error.to_string())
        };
        for text in ["a/b+c", "a/b+c\n", " a/b+c\r\n", "\u{feff}a/b+c\r\n"] {
            assert_eq!(read(text.as_bytes()).as_deref(), Ok("a/b+c"));
        }
        for bytes in [&b"\n"[..], b"\xff\xfea\0"] {
            assert_eq!(read(bytes), Err("Secret b has no text under KEY".into()));
        }
    }
}
