//! `.env` files, as the `dotenv` package reads them: it passes over any line that sets nothing.

use serde_json::{Map, Value};

const QUOTES: [char; 3] = ['\'', '`', '"'];

pub fn parse(text: &str) -> Value {
    let (mut variables, text) = (Map::new(), text.replace("\r\n", "\n").replace('\r', "\n"));
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or(rest);
        if let Some((name, start)) = name(line) {
            let (value, after) = value(rest[start..].trim_start_matches([' ', '\t']));
            variables.insert(name.into(), value.into());
            rest = after;
        }
        rest = rest.split_once('\n').unwrap_or_default().1;
    }
    variables.into()
}

/// The variable that `line` sets, and where its value starts.
fn name(line: &str) -> Option<(&str, usize)> {
    let end = line.find(['=', ':'])?;
    let name = line[..end].trim();
    let name = name.strip_prefix("export ").unwrap_or(name).trim_start();
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    is_name.then_some((name, end + 1))
}

/// The value at the start of `text`, and what follows it.
fn value(text: &str) -> (String, &str) {
    let quoted = QUOTES.into_iter().find_map(|quote| {
        let inner = text.strip_prefix(quote)?;
        let (end, _) = inner.match_indices(quote).find(|(at, _)| !inner[..*at].ends_with('\\'))?;
        let value = if quote == '"' { inner[..end].replace("\\n", "\n") } else { inner[..end].into() };
        Some((value, &inner[end..]))
    });
    quoted.unwrap_or_else(|| (text.split(['#', '\n']).next().unwrap_or(text).trim().into(), text))
}

pub fn print(tree: &Value) -> String {
    let line = |(name, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let quote = QUOTES.into_iter().find(|&quote| !text.contains(quote)).map(String::from).unwrap_or_default();
        format!("{name}={quote}{text}{quote}\n")
    };
    tree.as_object().into_iter().flatten().map(line).collect()
}
