use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de};

/// Text that is shared rather than copied.
pub type Name = Arc<str>;

/// For the names that every pod has. serde's own way copies each twice.
pub(crate) fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    struct Visitor;

    impl de::Visitor<'_> for Visitor {
        type Value = Name;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E>(self, text: &str) -> Result<Name, E> {
            Ok(text.into())
        }
    }

    deserializer.deserialize_str(Visitor)
}

/// Names an object. It is written `namespace/name`, or `name` where there is no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of an object that has no namespace.
    pub fn global(name: impl Into<Name>) -> Self {
        Self::new(Name::default(), name)
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &Name) -> Self {
        Self::new(self.namespace.clone(), name.clone())
    }

    /// A UID for the object of this name that a simulation creates `now`.
    pub(crate) fn simulated_uid(&self, now: Timestamp) -> Name {
        format!("{}@{}", self.name, now.as_second()).into()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        text.split_once('/')
            .map_or_else(|| Self::global(text), |(namespace, name)| Self::new(namespace, name))
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}
