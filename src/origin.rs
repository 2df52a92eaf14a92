//! Where a rule came from. It is a label for messages, and decides nothing.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A flag, such as `--deny-read`.
    Flag(&'static str),
    /// A key in a policy file, such as `filesystem.denyRead`. `file` is ready to print.
    File { file: Arc<str>, line: u32, key: &'static str },
    /// Something we add by ourselves, in words: "the system", "a tool on PATH".
    BuiltIn(&'static str),
    /// Ready to print.
    Text(Arc<str>),
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(text) | Self::BuiltIn(text) => f.write_str(text),
            Self::Text(text) => f.write_str(text),
            Self::File { file, line, key } => write!(f, "{file}:{line} ({key})"),
        }
    }
}

impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Origin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Arc::deserialize(deserializer).map(Self::Text)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}
