//! Values that remember where they were written.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::origin::{Origin, Sourced};

/// An origin, exact to the column.
#[derive(Clone, Debug)]
pub enum Place {
    Flag(&'static str),
    File { file: Arc<str>, line: u32, column: u32, key: &'static str },
}

impl Place {
    pub fn origin(&self) -> Origin {
        match self {
            Self::Flag(flag) => Origin::Flag(flag),
            Self::File { file, line, key, .. } => Origin::File { file: file.clone(), line: *line, key },
        }
    }

    /// The same spot, as the value of `key`.
    pub fn under(&self, key: &'static str) -> Self {
        match self.clone() {
            Self::File { file, line, column, .. } => Self::File { file, line, column, key },
            flag => flag,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).origin(self)
    }

    pub fn holding<T>(&self, value: impl Into<T>) -> At<T> {
        At { value: value.into(), place: self.clone() }
    }

    pub fn setting<T>(&self, value: impl Into<T>) -> Option<At<T>> {
        Some(self.holding(value))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => f.write_str(flag),
            Self::File { file, line, column, key: "" } => write!(f, "{file}:{line}:{column}"),
            Self::File { file, line, column, key } => write!(f, "{file}:{line}:{column} ({key})"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

impl<T> At<T> {
    pub fn sourced<U>(&self, value: U) -> Sourced<U> {
        Sourced { value, origin: self.place.origin() }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The name by which an [`At`] asks the deserializer for its place.
pub(super) const ASKS_FOR_PLACE: &str = "$At";

thread_local! {
    /// The answer. Serde has no way to pass it but as data.
    pub(super) static PLACE: Cell<Option<Place>> = const { Cell::new(None) };
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = At<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<At<T>, D::Error> {
                let place = PLACE.take().ok_or_else(|| de::Error::custom("this value has no place in a file"))?;
                Ok(At { value: T::deserialize(inner)?, place })
            }
        }

        deserializer.deserialize_newtype_struct(ASKS_FOR_PLACE, Visitor(PhantomData))
    }
}

impl<T: Serialize> Serialize for At<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}
