//! Reads typed values out of a tree. Every error gets the place of the innermost value that it is about.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::{Mutex, PoisonError};

use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor};

use super::{Content, Node, suggestion};
use crate::error::Error;
use crate::policy::forms::{Named, ONE_OR_MORE, STRING_OR_MAPPING};
use crate::policy::located::{ASKS_FOR_PLACE, PLACE};
use crate::policy::values::ASKS_FOR_SPELLING;
use crate::policy::{At, Place};
use crate::text::shown;

impl Node {
    /// `key` is the dotted key that the node stands under, if it is not the top.
    pub fn read<T: DeserializeOwned>(&self, key: &'static str) -> Result<T, Error> {
        T::deserialize(Reader { node: self, key, parent: key }).map_err(|fault| fault.0)
    }

    /// The value under a dotted key, unless it is absent or null.
    pub fn setting<T: DeserializeOwned>(&self, key: &'static str) -> Result<Option<At<T>>, Error> {
        self.get(key).map(|node| node.read(key)).transpose()
    }

    pub fn require<T: DeserializeOwned>(&self, key: &'static str) -> Result<At<T>, Error> {
        self.setting(key)?.ok_or_else(|| self.place.error(format!("the key `{key}` is missing")))
    }

    pub fn list<T: DeserializeOwned>(&self, key: &'static str) -> Result<Vec<At<T>>, Error> {
        Ok(self.setting(key)?.map(|list| list.value).unwrap_or_default())
    }

    /// The entries of the mapping under `key`.
    pub fn named<T: DeserializeOwned>(&self, key: &'static str) -> Result<Vec<(At<String>, T)>, Error> {
        Ok(self.setting::<Named<T>>(key)?.map(|mapping| mapping.value.0).unwrap_or_default())
    }

    /// Where the boolean under `key` is, if it is true.
    pub fn is_on(&self, key: &'static str) -> Result<Option<Place>, Error> {
        Ok(self.setting::<bool>(key)?.filter(|switch| switch.value).map(|switch| switch.place))
    }
}

#[derive(Debug)]
struct ReadError(Error);

impl Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for ReadError {}

impl de::Error for ReadError {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::new(message.to_string()))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format!("expected {expected}, found {}", shown(found.to_string())))
    }

    fn unknown_variant(value: &str, valid: &'static [&'static str]) -> Self {
        Self(Error::new(format!("unknown value `{}`", shown(value))).help(suggestion(value, "values", valid)))
    }

    fn unknown_field(key: &str, valid: &'static [&'static str]) -> Self {
        Self(Error::new(format!("unknown key `{}`", shown(key))).help(suggestion(key, "keys here", valid)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("the key `{key}` is missing"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    /// The dotted key that origins name.
    key: &'static str,
    /// What goes in front of the keys below. It starts again under a name that the user chose, such as a role's.
    parent: &'static str,
}

impl<'a> Reader<'a> {
    fn placed<T>(self, result: Result<T, ReadError>) -> Result<T, ReadError> {
        result.map_err(|fault| ReadError(fault.0.origin(self.node.place.under(self.key))))
    }

    fn mismatch(self, expected: impl Display) -> ReadError {
        let start = |text: &str| shown(text.chars().take(60).collect::<String>());
        let found = match &self.node.content {
            Content::Bool(value) => value.to_string(),
            Content::Number(text) => format!("the number {}", start(text)),
            Content::Text(text) => format!("the string \"{}\"", start(text)),
            Content::Plain(text) if !text.is_empty() => format!("`{}`", start(text)),
            Content::Null | Content::Plain(_) => "nothing".into(),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "a mapping".into(),
        };
        ReadError(self.node.place.under(self.key).error(format!("expected {expected}, found {found}")))
    }

    fn text(self, expected: impl Display) -> Result<&'a str, ReadError> {
        self.node.as_str().ok_or_else(|| self.mismatch(expected))
    }

    /// The type is `nonzero` if the visitor says so; that is all that serde tells.
    fn whole<'de, V: Visitor<'de>>(self, max: u64, visitor: V) -> Result<V::Value, ReadError> {
        let min = u64::from((&visitor as &dyn Expected).to_string().contains("nonzero"));
        let number = match &self.node.content {
            Content::Number(text) | Content::Plain(text) => text.parse::<f64>().ok(),
            _ => None,
        };
        match number.filter(|number| number.fract() == 0.0 && (min as f64..=max as f64).contains(number)) {
            Some(number) => self.placed(visitor.visit_u64(number as u64)),
            None if max > u32::MAX.into() => Err(self.mismatch(format_args!("a whole number from {min} up"))),
            None => Err(self.mismatch(format_args!("a whole number from {min} to {max}"))),
        }
    }

    fn list<'de, V: Visitor<'de>>(self, items: &'a [Node], visitor: V) -> Result<V::Value, ReadError> {
        self.placed(visitor.visit_seq(SeqDeserializer::new(items.iter().map(|node| Self { node, ..self }))))
    }

    fn mapping<'de, V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, ReadError> {
        let rest = match &self.node.content {
            Content::Map(entries) => &entries[..],
            _ if self.node.is_null() => &[],
            _ => return Err(self.mismatch("a mapping")),
        };
        self.placed(visitor.visit_map(MapReader { owner: self, fields, rest }))
    }
}

impl<'de> IntoDeserializer<'de, ReadError> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = ReadError;

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u128 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
    }

    /// For a value that may be of any type. Unquoted YAML has the type that it would have as JSON, or else is a string.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.node.content {
            _ if self.node.is_null() => visitor.visit_unit(),
            Content::List(items) => self.list(items, visitor),
            Content::Map(_) => self.mapping(&[], visitor),
            Content::Bool(value) => visitor.visit_bool(*value),
            Content::Number(text) | Content::Plain(text) => match text.parse::<serde_json::Value>() {
                Ok(value) => self.placed(value.deserialize_any(visitor).map_err(de::Error::custom)),
                Err(_) => self.deserialize_str(visitor),
            },
            _ => self.deserialize_str(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.placed(visitor.visit_str(self.text("a string")?))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_bool(self.node.as_bool().ok_or_else(|| self.mismatch("true or false"))?)
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.whole(u16::MAX.into(), visitor)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.whole(u32::MAX.into(), visitor)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.whole(1 << 53, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let result = match (name, &self.node.content) {
            (ASKS_FOR_PLACE, _) => {
                PLACE.set(Some(self.node.place.under(self.key)));
                visitor.visit_newtype_struct(self)
            }
            (ASKS_FOR_SPELLING, Content::Number(text)) => visitor.visit_str(text),
            (ASKS_FOR_SPELLING, Content::Bool(value)) => visitor.visit_str(&value.to_string()),
            (STRING_OR_MAPPING, Content::Map(_)) => self.mapping(&[], visitor),
            (ASKS_FOR_SPELLING | STRING_OR_MAPPING, _) => {
                let text = self.text(&visitor as &dyn Expected)?;
                visitor.visit_str(text)
            }
            (ONE_OR_MORE, Content::Text(_) | Content::Plain(_) | Content::Bool(_)) if !self.node.is_null() => {
                visitor.visit_newtype_struct(SeqDeserializer::new([self].into_iter()))
            }
            _ => visitor.visit_newtype_struct(self),
        };
        self.placed(result)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match &self.node.content {
            Content::List(items) => self.list(items, visitor),
            _ if self.node.is_null() => self.list(&[], visitor),
            _ => Err(ReadError(self.mismatch("a list").0.help("even one item goes in [ ]"))),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        self.mapping(&[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.mapping(fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if let Content::Map(rest) = &self.node.content
            && let [(name, value)] = &rest[..]
            && name.as_str().is_some_and(|name| variants.contains(&name))
            && !value.is_null()
        {
            let variant = MapAccessDeserializer::new(MapReader { owner: self, fields: &[], rest });
            return self.placed(visitor.visit_enum(variant));
        }
        let text = self.text(format!("one of {}", variants.join(", ")))?;
        self.placed(visitor.visit_enum(StrDeserializer::new(text)))
    }
}

struct MapReader<'a> {
    owner: Reader<'a>,
    fields: &'static [&'static str],
    rest: &'a [(Node, Node)],
}

impl<'de> de::MapAccess<'de> for MapReader<'_> {
    type Error = ReadError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, ReadError> {
        self.rest.first().map(|(node, _)| seed.deserialize(Reader { node, ..self.owner })).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, ReadError> {
        let (name, node) = self.rest.split_off_first().ok_or_else(|| self.owner.mismatch("a value"))?;
        let reader = match self.fields.iter().find(|&&field| name.as_str() == Some(field)) {
            Some(field) => {
                let key = dotted(self.owner.parent, field);
                Reader { node, key, parent: key }
            }
            None => Reader { node, key: self.owner.key, parent: "" },
        };
        reader.placed(seed.deserialize(reader))
    }
}

/// Both parts come from our own types, so what is kept here is bounded by the schema.
fn dotted(parent: &'static str, field: &'static str) -> &'static str {
    static KEYS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if parent.is_empty() {
        return field;
    }
    let (key, mut keys) = (format!("{parent}.{field}"), KEYS.lock().unwrap_or_else(PoisonError::into_inner));
    keys.get(key.as_str()).copied().unwrap_or_else(|| {
        let key = &*key.leak();
        keys.insert(key);
        key
    })
}
