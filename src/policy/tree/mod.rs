//! One tree for JSON, YAML and TOML, in which every value knows its line and column.

mod de;
mod json;
mod source;
mod suggest;
mod toml;
mod yaml;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub use source::PolicyReader;
pub use suggest::{nearest, suggestion};

use super::Place;
use crate::error::{Context, Error, Result};
use crate::text::input::{self, MAX_NESTING};
use crate::text::shown;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_RULES: usize = 50_000;
/// Keys and values of any kind, counted before a tree is built. Each rule may have ten.
const MAX_VALUES: usize = 10 * MAX_RULES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    /// Another tool's JSON. Half a character in it is U+FFFD, as it is to Node in a path.
    NodeJson,
    Yaml,
    Toml,
}

impl Syntax {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "json" | "jsonc" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }

    /// `file` is the name that messages give.
    pub fn parse(self, file: &str, bytes: &[u8]) -> Result<Node> {
        let file = Arc::from(file);
        let mut text = source::decode(&file, bytes)?;
        if self == Self::NodeJson {
            text = input::replace_escapes(&text, |unit| input::SURROGATES.contains(&unit).then(|| r"\ufffd".into()))
                .into();
        }
        let too_many = || too_many_values(&file);
        match self {
            Self::Json | Self::NodeJson if input::json_exceeds(&text, MAX_VALUES) => Err(too_many()),
            Self::Toml if input::toml_exceeds(&text, MAX_VALUES) => Err(too_many()),
            Self::Json | Self::NodeJson => json::parse(&source::Lines::new(&file, &text), &text),
            Self::Yaml => yaml::parse(&file, &text),
            Self::Toml => toml::parse(&source::Lines::new(&file, &text), &text),
        }
    }
}

/// The files in `dir` whose names tell their syntax, in order. Where there is no such directory, this costs one
/// system call.
pub fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let files = match dir.read_dir() {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        // `HOME` is someone else's, as after `su`.
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied && !dir.exists() => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut files: Vec<PathBuf> = files.with_context(|| format!("cannot list {}", shown(dir)))?;
    files.retain(|file| Syntax::of(file).is_some());
    files.sort();
    Ok(files)
}

/// Reads a file that is no policy, such as a profile, with the same syntaxes and errors.
pub fn read_file<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T> {
    let name = shown(file);
    Syntax::of(file).unwrap_or(Syntax::Json).parse(&name, &source::read(file, &name)?)?.read("")
}

/// Reads another program's YAML.
pub fn read_yaml(bytes: &[u8]) -> Result<serde_json::Value> {
    Syntax::Yaml.parse("", bytes)?.read("")
}

/// Cheap to clone, which is all that a YAML alias does.
#[derive(Clone, Debug)]
pub struct Node {
    pub content: Content,
    pub place: Place,
    weight: Weight,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    Bool(bool),
    Number(Rc<str>),
    Text(Rc<str>),
    /// An unquoted YAML scalar. The key decides its type, so `~` can be a path and `1.10` a string.
    Plain(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[(Node, Node)]>),
}

/// What a node would come to with every alias written out.
#[derive(Clone, Copy, Debug, Default)]
struct Weight {
    bytes: usize,
    items: usize,
    nesting: usize,
}

impl Node {
    /// Every node is made here, so none is ever over a limit or has a key twice.
    pub fn new(content: Content, place: Place) -> Result<Self> {
        let weight = match &content {
            Content::Null | Content::Bool(_) => Weight { bytes: 1, ..Weight::default() },
            Content::Number(text) | Content::Text(text) | Content::Plain(text) => {
                Weight { bytes: text.len() + 1, ..Weight::default() }
            }
            Content::List(items) => weigh(items.iter(), items.len()),
            Content::Map(entries) => {
                refuse_duplicates(entries)?;
                weigh(entries.iter().flat_map(|(key, value)| [key, value]), 0)
            }
        };
        if weight.bytes > MAX_BYTES {
            Err(too_large(&place))
        } else if weight.items > MAX_RULES {
            Err(too_many_rules().origin(place))
        } else if weight.nesting > MAX_NESTING {
            Err(too_deep(&place))
        } else {
            Ok(Self { content, place, weight })
        }
    }

    pub fn nothing(place: &Place) -> Self {
        Self { content: Content::Null, place: place.clone(), weight: Weight::default() }
    }

    pub fn is_null(&self) -> bool {
        match &self.content {
            Content::Plain(text) => matches!(&**text, "" | "~" | "null" | "Null" | "NULL"),
            kind => matches!(kind, Content::Null),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) if &**text == "~" || !self.is_null() => Some(text),
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match &self.content {
            Content::Bool(value) => Some(*value),
            Content::Plain(text) => match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => Some(true),
                "false" | "no" | "off" => Some(false),
                _ => None,
            },
            _ => None,
        }
    }

    /// A mapping's keys, where they stand, and their values. Anything else has none.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Place, &Node)> {
        let entries = if let Content::Map(entries) = &self.content { &entries[..] } else { &[] };
        entries.iter().map(|(key, value)| (key.as_str().unwrap_or_default(), &key.place, value))
    }

    /// Whether it has one of the dotted `keys`, which spaces set apart.
    pub fn has_any(&self, keys: &str) -> bool {
        keys.split(' ').any(|key| self.get(key).is_some())
    }

    /// A list's items. Anything else has none.
    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    /// The value under a dotted key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let found = key.split('.').try_fold(self, |node, name| Some(node.entries().find(|entry| entry.0 == name)?.2));
        found.filter(|node| !node.is_null())
    }
}

fn weigh<'a>(children: impl Iterator<Item = &'a Node>, items: usize) -> Weight {
    children.fold(Weight { bytes: 1, items, nesting: 1 }, |sum, child| Weight {
        bytes: sum.bytes + child.weight.bytes,
        items: sum.items + child.weight.items,
        nesting: sum.nesting.max(child.weight.nesting + 1),
    })
}

fn refuse_duplicates(entries: &[(Node, Node)]) -> Result<()> {
    let mut seen = HashMap::new();
    for (key, _) in entries {
        let name = key.as_str().ok_or_else(|| key.place.error("a key must be a string"))?;
        if let Some(first) = seen.insert(name, &key.place) {
            let error = key.place.error(format!("duplicate key `{}`", shown(name)));
            return Err(error.help(format!("it is also at {first}; merge the two")));
        }
    }
    Ok(())
}

pub fn too_many_rules() -> Error {
    Error::new("the policy has more than 50,000 rules").help("name a directory, or use a glob")
}

fn too_many_values(file: &str) -> Error {
    Error::new("the policy has more than 50,000 rules, or 500,000 keys and values").origin(file)
}

fn too_deep(place: &Place) -> Error {
    place.error(format!("the policy is nested more than {MAX_NESTING} deep"))
}

fn too_large(place: &Place) -> Error {
    place.error("the policy is larger than 8 MiB once its aliases are expanded")
}
