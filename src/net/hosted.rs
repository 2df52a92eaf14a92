//! Takes the tools that a provider would run out of a request's body.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::plan::network::ToolShapes;

/// Each takes far more room once it is parsed.
const MAX_VALUES: usize = 2_000_000;
const MAX_NAMES: usize = 32;

pub enum Unfit {
    Unreadable,
    /// It cannot be taken out.
    Needs(String),
}

/// Returns the new body, and what was taken out. It is always written afresh, so the server reads what we have read.
pub fn strip(shapes: &ToolShapes, body: &[u8]) -> Result<(Vec<u8>, BTreeSet<String>), Unfit> {
    if memchr::memchr3_iter(b',', b'[', b'{', body).nth(MAX_VALUES).is_some() {
        return Err(Unfit::Unreadable);
    }
    let mut request: Value = serde_json::from_slice(body).map_err(|_| Unfit::Unreadable)?;
    let mut walk = Walk { shapes, removed: BTreeSet::new() };
    walk.value("", &mut request)?;
    Ok((request.to_string().into(), walk.removed))
}

struct Walk<'a> {
    shapes: &'a ToolShapes,
    removed: BTreeSet<String>,
}

impl Walk<'_> {
    fn value(&mut self, key: &str, value: &mut Value) -> Result<(), Unfit> {
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.value(key, item)),
            Value::Object(fields) => self.object(key, fields),
            _ => Ok(()),
        }
    }

    fn object(&mut self, parent: &str, fields: &mut Map<String, Value>) -> Result<(), Unfit> {
        let (shapes, mut taken) = (self.shapes, Vec::new());
        fields.retain(|key, value| {
            if is_among(&shapes.fields, parent, key) {
                let is_idle = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
                taken.extend((!is_idle).then(|| key.clone()));
                return false;
            }
            !is_among(&shapes.lists, parent, key) || keep_local(shapes, value, &mut taken)
        });
        if !taken.is_empty() {
            // A choice of a tool that is gone would fail the request.
            let has_tools = fields.keys().any(|key| is_among(&shapes.lists, parent, key));
            let is_gone = |choice: &Value| {
                let mut names = ["type", "name"].into_iter().filter_map(|key| choice[key].as_str());
                !has_tools || names.any(|name| name != "tool" && taken.iter().any(|it| it.starts_with(name)))
            };
            fields.retain(|key, choice| !(is_among(&shapes.choices, parent, key) && is_gone(choice)));
            let room = MAX_NAMES.saturating_sub(self.removed.len());
            self.removed.extend(taken.into_iter().take(room));
        }
        for (key, value) in fields {
            let is_in = |list: &[String]| is_among(list, parent, key);
            let is_remote = |url: &str| !shapes.local_urls.iter().any(|start| url.starts_with(start));
            let searches = |model: &str| shapes.models.iter().any(|part| model.to_ascii_lowercase().contains(part));
            match value.as_str() {
                Some(url) if is_in(&shapes.urls) && is_remote(url) => return Err(Unfit::Needs("url".into())),
                Some(_) if is_in(&shapes.stored) => return Err(Unfit::Needs(format!("stored {key}"))),
                Some(name) if is_in(&["model".into()]) && searches(name) => {
                    return Err(Unfit::Needs(name.into()));
                }
                _ if value.is_object() && is_in(&shapes.data) => {}
                _ => self.value(key, value)?,
            }
        }
        Ok(())
    }
}

/// False if nothing is left of `tools`, which is a list or one tool.
fn keep_local(shapes: &ToolShapes, tools: &mut Value, taken: &mut Vec<String>) -> bool {
    let fields = match tools {
        Value::Array(list) if !list.is_empty() => {
            list.retain_mut(|tool| keep_local(shapes, tool, taken));
            return !list.is_empty();
        }
        Value::Object(fields) => fields,
        _ => return true,
    };
    let is_local = |key: &String| is_among(&shapes.local_keys, "", key);
    // The same type may run here or there.
    let place = fields.get("environment").and_then(|it| it["type"].as_str()).unwrap_or_default();
    match fields.get("type").filter(|kind| !kind.is_null()).map(|kind| kind.as_str().unwrap_or("unknown")) {
        Some(kind) if shapes.local_types.iter().any(|start| format!("{kind:.100}@{place:.100}").starts_with(start)) => {
            true
        }
        Some(kind) => {
            taken.push(kind.into());
            false
        }
        None if fields.contains_key("name") && fields.keys().any(is_local) => true,
        None => {
            taken.extend(fields.keys().filter(|key| !is_local(key)).cloned());
            fields.retain(|key, _| is_local(key));
            !fields.is_empty()
        }
    }
}

/// An entry is `key` or `parent.key`. Google takes each name in two spellings.
fn is_among(entries: &[String], parent: &str, key: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase())
    }
    entries.iter().any(|entry| match entry.split_once('.') {
        Some((outer, inner)) => folded(inner).eq(folded(key)) && folded(outer).eq(folded(parent)),
        None => folded(entry).eq(folded(key)),
    })
}
