//! An agent's own files, settings and logins alike, as trees of values.

mod key;
mod login;

use std::io::{Error, Read, Result};
use std::path::Path;

pub use key::Key;
pub use login::{Broker, Lock, LockKind};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Context;
use crate::sys::files::Dir;
use crate::text::shown;

/// A file of a role's is as large as the command made it.
const LARGEST: u64 = 64 << 20;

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

/// The API key that a settings file holds at `key`.
pub fn secret(file: &Path, key: &Key) -> crate::error::Result<String> {
    let found =
        read(file).and_then(|tree| Ok(key.text(&tree).ok_or_else(|| Error::other("it is gone"))?.trim().to_owned()));
    found.with_context(|| format!("cannot read {key} in {}", shown(file)))
}

pub fn bytes_in(dir: &Dir, path: &Path) -> Result<Vec<u8>> {
    let (file, stat) = dir.file(path)?;
    if stat.size > LARGEST {
        return Err(Error::other("it is larger than 64 MiB"));
    }
    let mut bytes = Vec::new();
    file.take(LARGEST).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads TOML if `name` says so, and else JSON with comments. An error quotes nothing, since the file may hold secrets.
pub fn parse(name: &Path, bytes: &[u8]) -> Result<Value> {
    let text = str::from_utf8(bytes).map_err(Error::other)?.trim_start_matches('\u{feff}');
    let tree: Value = if is_toml(name) {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Error::other(format!("invalid TOML at line {}", before.matches('\n').count() + 1))
        })?
    } else {
        match crate::policy::plain_json(text).trim_end() {
            "" => empty(),
            json => serde_json::from_str(json)?,
        }
    };
    if tree.is_object() { Ok(tree) } else { Err(Error::other("it is not a mapping")) }
}

pub fn print(name: &Path, tree: &Value) -> Result<Vec<u8>> {
    if is_toml(name) {
        // By way of a table, which knows a date when it sees one.
        toml::to_string(&toml::Table::deserialize(tree)?).map(String::into_bytes).map_err(Error::other)
    } else {
        Ok(format!("{tree:#}\n").into_bytes())
    }
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "toml")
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
