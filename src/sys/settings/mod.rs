//! Another program's JSON, TOML and YAML files, settings and logins alike, as trees of values. No link is followed to one.

mod dotenv;
mod key;
mod part;
mod yaml;

use std::borrow::Cow;
use std::io::{Error, Read, Result};
use std::path::Path;

use jsonc_parser::errors::ParseErrorKind;
pub use key::{Key, items};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::de::{DeTable, DeValue};

use crate::error::Context;
use crate::sys::files::Dir;
use crate::text::input::{self, MAX_NESTING};
use crate::text::shown;

/// A file of a role's is as large as the command made it.
const LARGEST: u64 = 64 << 20;

/// Past this, it pays to skip what is not wanted.
const LARGE: usize = 64 << 10;

/// Node writes half an emoji as `\ud83d`, which no Rust string can hold. From reading to writing, this noncharacter
/// stands for the `\u` of such an escape, and of its own.
const ESCAPE: char = '\u{fdd0}';

pub fn empty() -> Value {
    Map::new().into()
}

/// The bytes of the regular file at a resolved path.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    bytes_in(&Dir::open(path.parent().unwrap_or(path))?, Path::new(path.file_name().unwrap_or_default()))
}

/// The settings in the file at a resolved path.
pub fn read(path: &Path) -> Result<Value> {
    parse(path, &bytes(path)?)
}

/// The API key that a settings file holds at `key`. `name` gives its syntax, which a link's target may not.
pub fn secret(file: &Path, name: &Path, key: &Key) -> crate::error::Result<String> {
    let found = bytes(file)
        .and_then(|bytes| parse(name, &bytes))
        .and_then(|tree| Ok(key.text(&tree).ok_or_else(|| Error::other("it is gone"))?.trim().to_owned()));
    found.with_context(|| format!("cannot read {key} in {}", shown(file)))
}

pub fn bytes_in(dir: &Dir, path: &Path) -> Result<Vec<u8>> {
    let (file, stat) = dir.file(path)?;
    if stat.size > LARGEST {
        return Err(Error::other("it is larger than 64 MiB"));
    }
    let mut bytes = Vec::with_capacity(stat.size as usize);
    file.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads TOML, YAML or `.env` if `name` says so, and else JSON with comments. An error quotes nothing, since the file may hold secrets.
pub fn parse(name: &Path, bytes: &[u8]) -> Result<Value> {
    parse_part(name, bytes, None)
}

/// The same, but it may leave out what none of the `wanted` keys leads to or through.
pub fn parse_part(name: &Path, bytes: &[u8], wanted: Option<&[&Key]>) -> Result<Value> {
    let text = input::decode(bytes).map_err(|_| Error::other("it is not UTF-8 or UTF-16 text"))?;
    let tree = if is_dotenv(name) {
        dotenv::parse(&text)
    } else if is_toml(name) {
        parse_toml(&text)?
    } else if name.extension().is_some_and(|extension| extension == "yml" || extension == "yaml") {
        yaml::parse(&text)?
    } else {
        parse_json(&text, wanted)?
    };
    if tree.is_object() { Ok(tree) } else { Err(Error::other("it is not a mapping")) }
}

fn parse_json(text: &str, wanted: Option<&[&Key]>) -> Result<Value> {
    let is_marked = |unit: &u16| input::SURROGATES.contains(unit) || *unit == ESCAPE as u16;
    let has_escape = memchr::memmem::find(text.as_bytes(), ESCAPE.to_string().as_bytes()).is_some();
    let text: Cow<str> = if has_escape { text.replace(ESCAPE, r"\ufdd0").into() } else { text.into() };
    let text = input::replace_escapes(&text, |unit| is_marked(&unit).then(|| format!("{ESCAPE}{unit:04x}")));
    if input::json_exceeds(&text, 3_000_000) {
        return Err(Error::other("it has more than 3,000,000 keys and values"));
    }
    // Most files have no comments, and the strict parser is the faster one.
    let part = match wanted.filter(|_| text.len() > LARGE) {
        Some(wanted) => part::parse(&text, wanted),
        None => serde_json::from_str(&text).ok(),
    };
    let tree =
        part.map_or_else(|| jsonc_parser::parse_to_serde_value(&text, &input::JSON), Ok).map_err(
            |error| match error.kind() {
                ParseErrorKind::NestingDepthExceeded => too_deep(),
                _ => Error::other(format!("invalid JSON at line {}", error.line_display())),
            },
        )?;
    match tree {
        // The file has only comments, or nothing.
        Value::Null => Ok(empty()),
        tree => count(&tree, 0).map(|_| tree).ok_or_else(too_deep),
    }
}

fn parse_toml(text: &str) -> Result<Value> {
    fn is_shallow(value: &DeValue, depth: usize) -> bool {
        let is_shallow = |child: &toml::Spanned<DeValue>| depth < MAX_NESTING && is_shallow(child.get_ref(), depth + 1);
        value.as_array().is_none_or(|items| items.iter().all(is_shallow))
            && value.as_table().is_none_or(|table| table.values().all(is_shallow))
    }
    if text.len() > 8 << 20 || input::toml_exceeds(text, 250_000) {
        return Err(Error::other("it is larger than 8 MiB, or has more than 250,000 values"));
    }
    let invalid = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Error::other(format!("invalid TOML at line {}", before.matches('\n').count() + 1))
    };
    let table = DeTable::parse(text).map_err(invalid)?;
    // Dotted keys inside inline tables nest far deeper than the parser's own limit on either.
    if !table.get_ref().values().all(|value| is_shallow(value.get_ref(), 1)) {
        return Err(too_deep());
    }
    Value::deserialize(toml::Deserializer::from(table)).map_err(invalid)
}

/// The values in `tree`, which lies at `depth`, unless they are nested too deep.
pub fn count(tree: &Value, depth: usize) -> Option<usize> {
    let children = tree.as_array().into_iter().flatten().chain(tree.as_object().into_iter().flat_map(Map::values));
    let below: Option<usize> = children.map(|child| count(child, depth + 1)).sum();
    below.filter(|_| depth <= MAX_NESTING).map(|below| below + 1)
}

fn too_deep() -> Error {
    Error::other(format!("it is nested more than {MAX_NESTING} deep"))
}

pub fn print(name: &Path, tree: &Value) -> Result<Vec<u8>> {
    if is_dotenv(name) {
        Ok(dotenv::print(tree).into_bytes())
    } else if is_toml(name) {
        // By way of a table, which knows a date when it sees one.
        toml::to_string(&toml::Table::deserialize(tree)?).map(String::into_bytes).map_err(Error::other)
    } else {
        let text = format!("{tree:#}\n");
        let restored = text.split(ESCAPE).enumerate().flat_map(|(index, piece)| match piece.get(..4) {
            _ if index == 0 => ["", piece],
            Some(digits) if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => [r"\u", piece],
            // From a path, say, and not from a file.
            _ => [r"\ufdd0", piece],
        });
        Ok(restored.collect::<String>().into_bytes())
    }
}

fn is_dotenv(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().ends_with(b".env")
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "toml")
}

/// Every text in `tree`.
pub fn texts(tree: &Value) -> Vec<&str> {
    let children = tree.as_array().into_iter().flatten().chain(tree.as_object().into_iter().flat_map(Map::values));
    tree.as_str().into_iter().chain(children.flat_map(texts)).collect()
}

/// Lays `top` over `tree`. Mappings are merged, and anything else is replaced.
pub fn merge(tree: &mut Value, top: &Value) {
    match (tree, top) {
        (Value::Object(tree), Value::Object(top)) => {
            for (name, value) in top {
                merge(tree.entry(name).or_insert(Value::Null), value);
            }
        }
        (tree, top) => *tree = top.clone(),
    }
}
