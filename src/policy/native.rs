//! Reads one of our own policy files, and says what a file that is not one may have meant.

use super::document::Document;
use super::tree::{Node, Syntax, suggestion};
use super::{At, Format};
use crate::error::{Error, Result};
use crate::text::shown;

pub fn parse(syntax: Syntax, file: &str, bytes: &[u8]) -> Result<Document> {
    let tree = syntax.parse(file, bytes)?;
    if let Some(format) = Format::of(&tree) {
        let error = tree.read::<Document>("").err().unwrap_or_else(|| tree.place.error("this is not a native policy"));
        return Err(error.help(format.hint()));
    }
    // Before the keys, which a later version may have more of.
    if let Some(Ok(At { value: version @ (0 | 2..), place })) =
        tree.get("version").map(|node| node.read::<At<u64>>("version"))
    {
        return Err(place.error(format!("cannot read a policy of version {version}")).help("the only version is 1"));
    }
    let document: Document = tree.read("").map_err(|error| misplaced(&tree).unwrap_or(error))?;
    for (name, role) in &document.roles.0 {
        check_role_name(name).map_err(|error| error.origin(&name.place))?;
        refuse_roles(role)?;
        if let Some(version) = role.version.as_ref().filter(|version| version.value != 1) {
            return Err(version.place.error("a role has the version of its file"));
        }
    }
    Ok(document)
}

/// For a role's own document, and for what it extends.
pub fn refuse_roles(document: &Document) -> Result<()> {
    document.roles.0.first().map_or(Ok(()), |(name, _)| Err(name.place.error("a role cannot declare roles")))
}

/// Any valid name will do if no role is `declared`.
pub fn check_role(role: &str, declared: &[String]) -> Result<()> {
    if declared.iter().any(|name| name == role) {
        return Ok(());
    }
    check_role_name(role)?;
    if declared.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("the policy declares no role `{role}`")).help(suggestion(role, "roles", declared)))
}

pub fn check_role_name(name: &str) -> Result<()> {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(fits) && name.len() <= 128 {
        return Ok(());
    }
    Err(Error::new(format!("`{}` is not a valid role name", shown(name)))
        .help("use up to 128 letters, digits, _ and -, and start with a letter or a digit"))
}

/// A key that exists, but in another section: a slip of indentation, or a dotted key outside TOML.
fn misplaced(tree: &Node) -> Option<Error> {
    let outline = serde_json::to_value(Document::default()).ok()?;
    let help = |key: &str| {
        let name = key.rsplit('.').next()?;
        let sections = outline.as_object()?.iter().filter(|(_, keys)| keys.get(name).is_some());
        let sections: Vec<_> = sections.map(|(section, _)| format!("`{section}`")).collect();
        match outline.get(name) {
            Some(_) => Some(format!("`{name}` goes at the top")),
            None => (!sections.is_empty()).then(|| format!("`{name}` goes inside {}", sections.join(" or "))),
        }
    };
    let stray = |(key, place, _): (&str, &super::Place, &Node), valid: &serde_json::Value| {
        let is_unknown = valid.as_object().is_some_and(|keys| !keys.is_empty() && !keys.contains_key(key));
        Some(place.error(format!("unknown key `{}`", shown(key))).help(help(key).filter(|_| is_unknown)?))
    };
    let roles = tree.get("roles").into_iter().flat_map(Node::entries).map(|(.., role)| role);
    [tree].into_iter().chain(roles).flat_map(Node::entries).find_map(|top @ (section, _, keys)| {
        stray(top, &outline).or_else(|| keys.entries().find_map(|entry| stray(entry, &outline[section])))
    })
}
