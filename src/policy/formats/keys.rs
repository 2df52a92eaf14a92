//! What becomes of each key. A format lists them all in a table, so none can be passed over.

use super::Translation;
use crate::error::Result;
use crate::policy::Place;
use crate::policy::tree::{Content, Node, nearest, suggestion};
use crate::text::shown;

/// Each holds the words that `check` prints after it.
#[derive(Clone, Copy)]
pub enum Treatment {
    Enforced(&'static str),
    Irrelevant(&'static str),
    /// A grant that we do not support.
    Closed(&'static str),
    /// A restriction that we do not support, and what to do about it.
    Refused(&'static str),
}

/// Dotted keys, set apart by spaces, and their treatment.
pub type Table = &'static [(&'static str, Treatment)];

/// What the tool does with a key that it does not know.
#[derive(Clone, Copy)]
pub enum Unknown {
    Fails,
    Dropped,
    /// Most keys here are about other things, so only a likely typo is worth a note.
    Common,
}

/// The keys of a mapping.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub tables: &'a [Table],
    /// By the dotted key of the mapping that it stands in, which is empty at the top.
    pub unknown: fn(&str) -> Unknown,
    /// What the file has in front of these keys.
    pub prefix: &'a str,
}

impl Keys<'_> {
    /// Records, notes or refuses each key of `node`.
    pub fn treat(self, node: &Node, to: &mut Translation) -> Result<()> {
        self.treat_below("", node, to)
    }

    /// The same for each mapping in the list under `key`.
    pub fn treat_items(self, node: &Node, key: &str, to: &mut Translation) -> Result<()> {
        let mut items = node.get(key).into_iter().flat_map(Node::items).filter(|item| item.as_str().is_none());
        items.try_for_each(|item| Keys { prefix: &format!("{}{key}[].", self.prefix), ..self }.treat(item, to))
    }

    fn treat_below(self, parent: &str, node: &Node, to: &mut Translation) -> Result<()> {
        if !matches!(node.content, Content::Map(_)) && !node.is_null() {
            return Err(node.place.error("expected a mapping"));
        }
        let rows = self.tables.iter().copied().flatten();
        let keys = rows.flat_map(|(keys, how)| keys.split_whitespace().map(move |key| (key, *how)));
        let here: Vec<_> = keys.filter_map(|(key, how)| Some((key.strip_prefix(parent)?, how))).collect();
        let first = |key: &'static str| key.split('.').next().unwrap_or(key);
        for (name, place, value) in node.entries() {
            let key = format!("{}{parent}{}", self.prefix, shown(name));
            match here.iter().find(|(known, _)| first(known) == name) {
                Some((known, _)) if *known != name => self.treat_below(&format!("{parent}{name}."), value, to)?,
                Some((_, Treatment::Closed(_) | Treatment::Refused(_))) if asks_nothing(value) => {
                    to.treat(&key, place, Treatment::Irrelevant("it asks for nothing"))?;
                }
                Some((_, how)) => to.treat(&key, place, *how)?,
                None => {
                    let mut valid: Vec<_> = here.iter().map(|(known, _)| first(known)).collect();
                    valid.sort_unstable();
                    valid.dedup();
                    unknown((self.unknown)(parent.trim_end_matches('.')), &key, name, place, &valid, to)?;
                }
            }
        }
        Ok(())
    }
}

fn unknown(rule: Unknown, key: &str, name: &str, place: &Place, valid: &[&str], to: &mut Translation) -> Result<()> {
    // As in `"permissions.deny"`, written for a key inside another.
    let outer = name.split('.').next().filter(|outer| valid.contains(outer));
    match (rule, nearest(name, valid)) {
        (Unknown::Fails, _) => {
            return Err(place.error(format!("unknown key `{key}`")).help(suggestion(name, "keys here", valid)));
        }
        (Unknown::Common, near) if outer.is_none() && near.is_none_or(|near| near.len().abs_diff(name.len()) > 1) => {}
        _ if name == "$schema" => {}
        (_, near) => {
            let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            to.note(place, format!("the unknown key `{key}` is ignored{hint}"));
        }
    }
    to.treat(key, place, Treatment::Irrelevant("not a sandbox setting"))
}

fn asks_nothing(value: &Node) -> bool {
    match &value.content {
        Content::List(items) => items.is_empty(),
        Content::Map(entries) => entries.is_empty(),
        _ => value.is_null() || value.as_bool() == Some(false),
    }
}
