//! Claude Code's permission rules, as far as they feed its sandbox.

use std::path::Path;

use crate::error::Result;
use crate::policy::At;
use crate::policy::formats::Translation;
use crate::policy::formats::runtime::{Rules, Written, check_host};
use crate::policy::tree::Node;
use crate::text::shown;

/// A deny that names one of these looks like a rule on files or hosts.
const TOOLS: [&str; 6] = ["Read", "Edit", "Write", "MultiEdit", "NotebookEdit", "WebFetch"];

pub fn read(tree: &Node, start: &Path, rules: &mut Rules, to: &mut Translation) -> Result<()> {
    for (key, denies) in [("permissions.allow", false), ("permissions.deny", true)] {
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
            let path = || permission_path(&place.holding(subject), denies, start);
            match (tool, subject.strip_prefix("domain:"), denies) {
                ("Edit", _, false) if !subject.is_empty() => rules.files.allow_write.push(path()?),
                ("Edit", _, true) if !subject.is_empty() => rules.files.deny_write.push(path()?),
                ("Read", _, true) if !subject.is_empty() => rules.files.deny_read.push(Written::firm(path()?)),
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
    }
    for directory in tree.list("permissions.additionalDirectories")? {
        rules.files.allow_write.push(Written::at(&directory, true, Path::new(""))?);
    }
    Ok(())
}

/// `//` is the root, `/` is `start`, and a deny of a bare name holds at any depth, as in gitignore.
fn permission_path(subject: &At<String>, denies: bool, start: &Path) -> Result<At<Written>> {
    let (path, start) = match subject.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => (absolute.to_owned(), start),
        Some(relative) => (format!("./{relative}"), start),
        None if denies
            && !subject.trim_end_matches('/').contains('/')
            && !matches!(subject.as_str(), "~" | "~/" | "." | "./" | "**") =>
        {
            (format!("**/{}", subject.value), Path::new(""))
        }
        None => (subject.value.clone(), Path::new("")),
    };
    Written::at(&subject.place.holding(path), false, start)
}
