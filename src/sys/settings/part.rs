//! Reads a few keys of a large JSON file. An agent may keep megabytes of history beside its settings.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::Key;

/// Unset if `text` is not plain JSON, or is odd in any other way. The full parser then has the word.
pub fn parse(text: &str, keys: &[&Key]) -> Option<Value> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let tree = Part { keys, depth: 0 }.deserialize(&mut reader).ok()?;
    reader.end().ok().map(|()| tree)
}

/// A value at `depth`, to which each of `keys` leads so far.
struct Part<'a> {
    keys: &'a [&'a Key],
    depth: usize,
}

impl Part<'_> {
    fn is_wanted_whole(&self) -> bool {
        self.keys.iter().any(|key| key.depth() == self.depth)
    }
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        if self.is_wanted_whole() { Value::deserialize(reader) } else { reader.deserialize_any(self) }
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            let keys = Vec::from_iter(self.keys.iter().copied().filter(|key| key.may_pass(self.depth, &name)));
            if keys.is_empty() {
                fields.next_value::<IgnoredAny>()?;
                continue;
            }
            let part = Part { keys: &keys, depth: self.depth + 1 };
            let (is_wanted_whole, value) = (part.is_wanted_whole(), fields.next_value_seed(part)?);
            if is_wanted_whole || value.as_object().is_none_or(|fields| !fields.is_empty()) {
                kept.insert(name, value);
            }
        }
        Ok(kept.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Value::deserialize(SeqAccessDeserializer::new(items))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_a_key_leads_to_or_through_is_kept() {
        let keys = ["a.*.b", "c.*_KEY", "d.e"].map(|key| Key::from(key.to_owned()));
        let whole = json!({"a": {"/x": {"b": {"y": 1}, "z": 2}, "/y": {"z": 2}}, "c": {"p_key": 3, "q": 4}, "d": [{"f": 5}], "g": 6});
        let part = json!({"a": {"/x": {"b": {"y": 1}}}, "c": {"p_key": 3}, "d": [{"f": 5}]});
        assert_eq!(parse(&whole.to_string(), &keys.each_ref()), Some(part));
        for odd in [r#"{"a": 1}"#, r#"{"g": [1,]}"#, "{} {}"] {
            assert_eq!(parse(odd, &keys.each_ref()), None, "{odd}");
        }
    }
}
