//! Takes each setting of a file through the filter. Comments stay behind, since people keep old tokens in them.

use roxmltree::Node;
use serde::Deserialize;
use serde_json::Value;

use super::filter::Filter;
use crate::policy;
use crate::sys::settings;
use crate::text::input::{self, MAX_NESTING};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    /// INI and its relatives: a name, then `=` or a space, then a value.
    #[default]
    Lines,
    Toml,
    Yaml,
    Xml,
}

impl Syntax {
    /// Empty if no setting is left. An error quotes nothing, since the file may hold secrets.
    pub fn filtered(self, bytes: &[u8], filter: &mut Filter) -> Result<String, String> {
        let (Ok(text) | Err(text)) = input::decode(bytes);
        // JSON is YAML too.
        let (name, tree) = match self {
            Self::Lines => return Ok(lines(&text, filter)),
            Self::Xml => return xml(&text, filter).ok_or_else(|| "it is not valid XML".into()),
            Self::Toml => ("a.toml", settings::parse("a.toml".as_ref(), bytes).map_err(|_| "it is not valid TOML")?),
            Self::Yaml => ("a.json", policy::read_yaml(bytes).map_err(|_| "it is not valid YAML")?),
        };
        let Value::Object(mut tables) = tree else { return Ok(String::new()) };
        tables.retain(|name, value| {
            (filter.spec.keep.is_empty() || filter.spec.keep.contains(name)) && keeps(name, value, filter)
        });
        if tables.is_empty() {
            return Ok(String::new());
        }
        let printed = settings::print(name.as_ref(), &tables.into()).map_err(|cause| cause.to_string())?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }
}

fn keeps(key: &str, value: &mut Value, filter: &mut Filter) -> bool {
    match value {
        _ if filter.is_dropped(key) => return false,
        Value::Object(fields) => fields.retain(|name, value| keeps(name, value, filter)),
        Value::Array(items) => items.retain_mut(|item| keeps(key, item, filter)),
        Value::String(text) => return filter.value(key, text).map(|kept| *text = kept).is_some(),
        Value::Number(_) => return !filter.is_secret(key),
        _ => {}
    }
    true
}

fn lines(text: &str, filter: &mut Filter) -> String {
    let (mut kept, mut has_setting, mut is_continuing) = (String::new(), false, false);
    for line in text.split(['\n', '\r']) {
        let setting = line.trim();
        if setting.is_empty() || setting.starts_with(['#', ';']) {
            continue;
        }
        let end = setting.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(setting.len());
        let (key, value) = (&setting[..end], setting[end..].trim_start_matches(['=', ':', ' ', '\t']));
        let value = without_comment(value).trim_matches(['"', '\'']);
        let is_header = setting.starts_with('[');
        // pip lets a list of URLs go on in indented lines.
        let is_more = line.starts_with([' ', '\t']) && (value.is_empty() || key.contains("://"));
        let filtered = if is_header || is_more || key.contains("://") && !filter.is_secret(key) {
            (is_continuing || !is_more).then(|| filter.without_secrets(without_comment(line)))
        } else {
            let line = without_comment(line);
            let filtered = filter.value(key, value);
            // A word alone is a switch, as `ignore-scripts` is to npm, or else a token that someone has pasted.
            let is_setting = setting.len() > end || key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            filtered.filter(|_| is_setting).map(|new| match line.rsplit_once(value) {
                Some((before, after)) => [before, &new, after].concat(),
                None => line.into(),
            })
        };
        is_continuing = filtered.is_some();
        has_setting |= filtered.is_some() && !is_header;
        kept.extend(filtered.map(|line| line + "\n"));
    }
    if has_setting { kept } else { String::new() }
}

fn without_comment(line: &str) -> &str {
    let start = [" #", " ;"].iter().filter_map(|mark| line.find(mark)).min().filter(|_| !line.ends_with(['"', '\'']));
    line[..start.unwrap_or(line.len())].trim_end()
}

fn xml(text: &str, filter: &mut Filter) -> Option<String> {
    let (document, mut kept) = (roxmltree::Document::parse(text).ok()?, String::new());
    element(document.root_element(), 0, filter, &mut kept)?;
    Some(kept)
}

/// Maven's settings have no attribute that matters, and no text beside an element.
fn element(node: Node, depth: usize, filter: &mut Filter, kept: &mut String) -> Option<()> {
    let name = Some(node.tag_name().name()).filter(|_| depth <= MAX_NESTING)?;
    if !node.children().any(|child| child.is_element()) {
        let text: String = node.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
        let escaped = filter.value(name, text.trim()).map(|value| value.replace('&', "&amp;").replace('<', "&lt;"));
        kept.extend(escaped.map(|value| format!("<{name}>{value}</{name}>\n")));
    } else if !filter.is_secret(name) && !filter.is_unused_proxy(name) {
        *kept += &format!("<{name}>\n");
        node.children().filter(Node::is_element).try_for_each(|child| element(child, depth + 1, filter, kept))?;
        *kept += &format!("</{name}>\n");
    }
    Some(())
}
