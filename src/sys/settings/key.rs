//! A dotted key into a tree of values.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DIRECTORY: &str = "{directory}";

/// In a profile, a name may start with `*`, which stands for any text, and `{directory}` stands for a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Key(Vec<String>);

impl From<String> for Key {
    fn from(dotted: String) -> Self {
        Self(dotted.split('.').map(String::from).collect())
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.0.join(".")
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::shown(self.0.join(".")))
    }
}

impl Key {
    pub fn last_name(&self) -> Option<&str> {
        self.0.last().map(String::as_str)
    }

    pub fn child(&self, name: &str) -> Self {
        Self([&self.0[..], &[name.into()]].concat())
    }

    pub(super) fn depth(&self) -> usize {
        self.0.len()
    }

    /// Whether its name at `depth` stands for `name`.
    pub(super) fn may_pass(&self, depth: usize, name: &str) -> bool {
        self.0.get(depth).is_some_and(|pattern| fits(name, pattern))
    }

    /// Whether this key is, or lies below, one that `pattern` stands for.
    pub fn is_within(&self, pattern: &Self) -> bool {
        self.0.len() >= pattern.0.len() && self.0.iter().zip(&pattern.0).all(|(name, pattern)| fits(name, pattern))
    }

    /// What this key stands for in `tree`, with each item of any list on the way, and the key of each.
    pub fn values<'a>(&self, tree: &'a Value) -> Vec<(Self, &'a Value)> {
        let mut found = vec![(Self(Vec::new()), tree)];
        for pattern in &self.0 {
            let mut deeper = Vec::new();
            for (key, value) in found {
                let fields = items(value).iter().filter_map(Value::as_object).flatten();
                deeper.extend(fields.filter(|(name, _)| fits(name, pattern)).map(|(name, it)| (key.child(name), it)));
            }
            found = deeper;
        }
        found
    }

    /// The texts among `values`, and in those that are lists.
    pub fn texts<'a>(&self, tree: &'a Value) -> impl Iterator<Item = &'a str> + use<'a> {
        self.values(tree).into_iter().flat_map(|(_, value)| items(value)).filter_map(Value::as_str)
    }

    pub fn get<'a>(&self, tree: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(tree, |value, name| value.get(name)).filter(|value| !value.is_null())
    }

    /// The text at this key, unless it is empty.
    pub fn text<'a>(&self, tree: &'a Value) -> Option<&'a str> {
        self.get(tree)?.as_str().filter(|text| !text.is_empty())
    }

    /// Makes the mappings on the way, in place of anything else.
    pub fn set(&self, tree: &mut Value, value: impl Into<Value>) {
        let slot = self.0.iter().fold(tree, |parent, name| {
            if !parent.is_object() {
                *parent = Map::new().into();
            }
            &mut parent[name]
        });
        *slot = value.into();
    }

    pub fn remove(&self, tree: &mut Value) {
        if let Some((last, parents)) = self.0.split_last()
            && let Some(Value::Object(parent)) = parents.iter().try_fold(tree, |value, name| value.get_mut(name))
        {
            parent.shift_remove(last);
        }
    }

    /// The keys of `tree` that this one stands for.
    pub fn matches(&self, tree: &Value) -> Vec<Self> {
        let mut found = vec![(Vec::new(), tree)];
        for pattern in &self.0 {
            let mut deeper = Vec::new();
            for (names, value) in found {
                let children = value.as_object().into_iter().flatten().filter(|(name, _)| fits(name, pattern));
                deeper.extend(children.map(|(name, child)| ([&names[..], std::slice::from_ref(name)].concat(), child)));
            }
            found = deeper;
        }
        found.into_iter().map(|(names, _)| Self(names)).collect()
    }

    /// The keys to write for this one: itself, or with a `*`, those that `tree` has.
    pub fn targets(self, tree: &Value) -> Vec<Self> {
        if self.0.iter().any(|name| name.starts_with('*')) { self.matches(tree) } else { vec![self] }
    }

    /// This key once for each of `directories`, if it has a place for one.
    pub fn in_each(&self, directories: &[&str]) -> Vec<Self> {
        if !self.0.iter().any(|name| name == DIRECTORY) {
            return vec![self.clone()];
        }
        let filled = |directory: &&str| self.0.iter().map(|name| name.replace(DIRECTORY, directory)).collect();
        directories.iter().map(filled).map(Self).collect()
    }

    /// Copies whatever this key stands for.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        for key in self.matches(from) {
            key.set(to, key.get(from).cloned());
        }
    }
}

fn fits(name: &str, pattern: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some("") => true,
        Some(ending) => name.to_lowercase().ends_with(&ending.to_lowercase()),
        None => name == pattern,
    }
}

/// The items of a list, or else the value itself.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn key(dotted: &str) -> Key {
        dotted.to_owned().into()
    }

    #[test]
    fn a_star_stands_for_the_start_of_a_name_in_any_case() {
        let tree = json!({"env": {"A_KEY": 1, "b_key": 2, "KEYS": 3}, "other": 4});
        assert_eq!(key("*.*_KEY").matches(&tree), [key("env.A_KEY"), key("env.b_key")]);
    }

    #[test]
    fn a_directory_with_dots_stays_one_name() {
        let mut tree = json!({"projects": "not a mapping"});
        key("projects.{directory}.ok").in_each(&["/a.b"])[0].set(&mut tree, true);
        assert_eq!(tree, json!({"projects": {"/a.b": {"ok": true}}}));
    }
}
