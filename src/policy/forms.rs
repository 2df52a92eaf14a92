//! The shapes that keys share, where serde's own would lose the place of an error or the order of entries.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

use super::At;
use super::values::Push;

/// The names by which these shapes make themselves known to the deserializer.
pub(super) const STRING_OR_MAPPING: &str = "$Either";
pub(super) const ONE_OR_MORE: &str = "$OneOrMore";

/// A string, or the mapping that says more.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
pub enum Either<Long> {
    Short(PathBuf),
    Long(Long),
}

impl<'de, Long: Deserialize<'de>> Deserialize<'de> for Either<Long> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, Long: Deserialize<'de>> de::Visitor<'de> for Visitor<Long> {
            type Value = Either<Long>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string or a mapping")
            }

            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Either::Short(text.into()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
                Long::deserialize(MapAccessDeserializer::new(entries)).map(Either::Long)
            }
        }

        deserializer.deserialize_newtype_struct(STRING_OR_MAPPING, Visitor(PhantomData))
    }
}

/// A list, of which one item may stand alone.
#[derive(Clone, Debug, Default, serde::Deserialize, Serialize)]
#[serde(rename = "$OneOrMore")]
pub struct OneOrMore(pub Vec<At<PathBuf>>);

impl JsonSchema for OneOrMore {
    fn schema_name() -> Cow<'static, str> {
        "OneOrMore".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array", "null"], "items": {"type": "string"}})
    }
}

/// The same for `git.push`, where a boolean may stand alone too.
#[derive(Clone, Debug, Default, serde::Deserialize, Serialize)]
#[serde(rename = "$OneOrMore")]
pub struct Pushes(pub Vec<At<Push>>);

impl JsonSchema for Pushes {
    fn schema_name() -> Cow<'static, str> {
        "Pushes".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["boolean", "string", "array", "null"], "items": generator.subschema_for::<Push>()})
    }
}

/// A mapping whose keys the user chooses, in the order written.
#[derive(Clone, Debug)]
pub struct Named<T>(pub Vec<(At<String>, T)>);

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Named<T>, A::Error> {
                std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Named)
            }
        }

        deserializer.deserialize_map(Visitor(PhantomData))
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        BTreeMap::<String, T>::json_schema(generator)
    }
}
