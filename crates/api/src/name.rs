use std::{fmt, str::FromStr};

use kube::Resource;
use serde::{Deserialize, Serialize};

/// An object's namespace and name, written `namespace/name`.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Name {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The name within the namespace.
    pub name: String,
}

impl Name {
    /// Joins a namespace and a name.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The name of `object`.
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
    }

    /// Another name in the same namespace.
    #[must_use]
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// Text that is not of the form `namespace/name`.
#[derive(Debug, thiserror::Error)]
#[error("expected NAMESPACE/NAME, in lower-case letters, digits, '-' and '.'")]
pub struct InvalidName(());

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let is_valid = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        };
        match text.split_once('/') {
            Some((namespace, name)) if is_valid(namespace) && is_valid(name) => {
                Ok(Self::new(namespace, name))
            }
            _ => Err(InvalidName(())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_only_a_namespace_and_a_name() {
        assert_eq!("a/b.c".parse::<Name>().unwrap(), Name::new("a", "b.c"));
        for text in ["", "a", "a/", "/b", "a/b/c", "A/b", "a/..", "a/b c"] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }
}
