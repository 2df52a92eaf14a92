//! Claude Code's permission rules, as far as they feed its sandbox.

use std::path::Path;

use crate::error::Result;
use crate::policy::At;
use crate::policy::formats::Translation;
use crate::policy::formats::runtime::{PathPattern, Rules, check_host};
use crate::policy::tree::Node;
use crate::text::shown;

/// A deny that names one of these looks like a rule on files or hosts.
const TOOLS: [&str; 6] = ["Read", "Edit", "Write", "MultiEdit", "NotebookEdit", "WebFetch"];

/// `is_projects` says that `start` is the project whose file this is.
pub fn read(
    tree: &Node,
    key: &'static str,
    (start, is_projects): (&Path, bool),
    rules: &mut Rules,
    to: &mut Translation,
) -> Result<()> {
    let denies = key == "permissions.deny";
    for At { value, place } in tree.list::<String>(key)? {
        let (tool, rest) = value.trim().split_once('(').unwrap_or((value.trim(), ")"));
        let restricts = denies && TOOLS.iter().any(|known| known.eq_ignore_ascii_case(tool.trim()));
        let subject = match rest.strip_suffix(')') {
            Some(subject) => subject,
            None if restricts => {
                return Err(place.error(format!("cannot read the rule `{}`", shown(&value))).help("end it with )"));
            }
            None => continue,
        };
        // Claude Code writes `\(` and `\[` for the plain character, and a name may hold a backslash as well.
        let mut spellings = vec![unescaped(subject)];
        spellings.extend((denies && spellings[0] != subject).then(|| subject.to_owned()));
        // Claude Code starts these at the current directory, and whoever wrote them meant the project.
        if denies && is_projects && !start.as_os_str().is_empty() && !subject.starts_with(['/', '~']) {
            let from_project = |it: &String| format!("/{}{it}", if is_bare_name(it) { "**/" } else { "" });
            spellings.extend(Vec::from_iter(spellings.iter().map(from_project)));
        }
        let paths = || -> Result<Vec<_>> {
            spellings.iter().map(|path| permission_path(&place.holding(path), denies, start)).collect()
        };
        match (tool, subject.strip_prefix("domain:"), denies) {
            ("Edit", _, false) if !subject.is_empty() => rules.files.allow_write.extend(paths()?),
            ("Edit", _, true) if !subject.is_empty() => rules.files.deny_write.extend(paths()?),
            ("Read", _, true) if !subject.is_empty() => {
                rules.files.deny_read.extend(paths()?.into_iter().map(PathPattern::winning_ties))
            }
            ("WebFetch", Some(host), true) => rules.denied_hosts.push(place.holding(host)),
            // The agent's own tool takes more patterns than the sandbox does. Those grant nothing here.
            ("WebFetch", Some(host), false) => rules.allowed_hosts.extend(check_host(place.holding(host), false)),
            // Common, and plainly about the agent's own tool.
            ("WebFetch", ..) if subject.is_empty() => {}
            _ if restricts => {
                let why = "only Read(PATH), Edit(PATH) and WebFetch(domain:HOST) reach the sandbox";
                to.note(&place, format!("the deny `{}` has no effect: {why}", shown(&value)));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Claude Code does not hand its `ask` rules to its sandbox, though they look as if they kept a command out.
pub fn note_questions(tree: &Node, to: &mut Translation) -> Result<()> {
    for rule in tree.list::<String>("permissions.ask")? {
        if rule.split_once('(').is_some_and(|(tool, _)| TOOLS.contains(&tool.trim())) {
            to.note(&rule.place, format!("the ask `{}` binds no command; a deny does", shown(&rule.value)));
        }
    }
    Ok(())
}

/// `subject` less its escapes. A wildcard that was escaped becomes a class of one.
fn unescaped(subject: &str) -> String {
    let subject = subject.replace(r"\(", "(").replace(r"\)", ")").replace(r"\\", r"\");
    let (mut plain, mut characters) = (String::new(), subject.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some(mark @ ('*' | '?' | '[')) => plain.extend(['[', mark, ']']),
            escaped => plain.push(escaped.unwrap_or(character)),
        }
    }
    plain
}

/// `//` is the root, `/` is `start`, and a deny of a bare name holds at any depth, as in gitignore.
fn permission_path(subject: &At<String>, denies: bool, start: &Path) -> Result<At<PathPattern>> {
    let (path, start) = match subject.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => (absolute.to_owned(), start),
        Some(relative) => (format!("./{relative}"), start),
        None if denies && is_bare_name(subject) => (format!("**/{}", subject.value), Path::new("")),
        None => (subject.value.clone(), Path::new("")),
    };
    PathPattern::at(&subject.place.holding(path), false, start)
}

fn is_bare_name(subject: &str) -> bool {
    !subject.trim_end_matches('/').contains('/') && !matches!(subject, "~" | "~/" | "." | "./" | "**")
}
