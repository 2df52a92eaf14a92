//! The text of the `--learn` file.

use std::path::Path;

use serde_json::{Value, json};

use crate::error::{Context, Error, Result};
use crate::text::{input, shown};

/// What earlier rounds wrote to `file`, which is in use as a policy and is about to be rewritten.
pub fn earlier(file: &Path) -> Result<Value> {
    let bytes = std::fs::read(file).unwrap_or_default();
    let text = &input::decode(&bytes).unwrap_or_default();
    let parsed: Option<Value> = if is_toml(file) { toml::from_str(text).ok() } else { serde_json::from_str(text).ok() };
    let hashes = |text: &str| text.matches('#').count();
    let loses_nothing = |policy: &Value| render(file, policy).is_ok_and(|again| hashes(&again) == hashes(text));
    parsed.filter(|policy| policy["version"] == 1 && loses_nothing(policy)).ok_or_else(|| {
        Error::new(format!("cannot add to {}: it is in use, and is not as --learn writes it", shown(file)))
            .origin("--learn")
            .help("learn into a file of its own, and name both with --policy")
    })
}

/// Adds the entries of `new` to the lists of `policy`.
pub fn add(policy: &mut Value, new: &Value) {
    match (policy, new) {
        (Value::Object(keys), Value::Object(more)) => {
            more.iter().for_each(|(key, value)| add(keys.entry(key).or_insert(json!(null)), value));
        }
        (Value::Array(entries), Value::Array(more)) => {
            let fresh: Vec<_> = more.iter().filter(|entry| !entries.contains(entry)).cloned().collect();
            entries.extend(fresh);
        }
        (policy @ Value::Null, _) => *policy = new.clone(),
        // A list that was written as its one entry.
        (single, Value::Array(_)) => {
            *single = json!([single.take()]);
            add(single, new);
        }
        _ => {}
    }
}

pub fn render(file: &Path, policy: &Value) -> Result<String> {
    if is_toml(file) {
        return toml::to_string_pretty(policy).context("cannot write the learned policy");
    }
    // JSON is YAML too.
    Ok(format!("{policy:#}\n"))
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|syntax| syntax.eq_ignore_ascii_case("toml"))
}
