//! Rules that could be written, and would not hold.

use std::path::Path;

use nix::unistd::{AccessFlags, access};

use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::globs::{self, Match, MatchKind, Search, remainders};
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::view::{below, process_in_proc};
use crate::policy::PathRule;
use crate::text::shown;

/// The processes inside do not exist yet, so nothing can be laid over their entries in `/proc`. `path` is the
/// rule's, resolved.
pub fn can_deny(inputs: &Inputs, rule: &PathRule, path: &Path, notes: &mut Vec<String>) -> Result<bool> {
    let is_hosts = |id| !inputs.engine.capabilities.has_mounts() && id != std::process::id();
    if path != Path::new("/proc") && process_in_proc(path).is_none_or(is_hosts) {
        return Ok(true);
    }
    let named = shown(rule.glob.as_ref().map_or(rule.path.clone(), |glob| rule.path.join(&glob.literal)));
    let why = "no rule can cover the sandbox's own processes in /proc";
    if !rule.optional {
        let error = Error::new(format!("cannot deny {named}: {why}")).origin(&rule.origin);
        return Err(error.help("drop the rule, or name a file there that is no process's, such as /proc/cpuinfo"));
    }
    notes.push(format!("{} has no effect on {named}: {why}", rule.origin));
    Ok(false)
}

/// A directory is granted whole, so an exception inside one would not hold.
pub fn refuse_granted_exception<'a>(
    inputs: &Inputs,
    search: &Search,
    granted: impl Iterator<Item = &'a Match>,
    origin: &Origin,
) -> Result<()> {
    let mut inside = Vec::new();
    for found in granted.filter(|found| found.kind != MatchKind::Unlistable) {
        let directory = Some(inputs.paths.resolve(&found.path)).filter(|resolved| resolved.kind == FileKind::Directory);
        if let Some((directory, way)) = directory.zip(below(&found.path, &search.base)) {
            let patterns = search.except.iter().flat_map(|pattern| remainders(pattern, way));
            inside.extend(patterns.map(|pattern| (directory.path.clone(), pattern)));
        }
    }
    // The walk looks at each path once for each search, so one that another covers is left out.
    inside.sort_by(|a, b| (&a.1, &a.0).cmp(&(&b.1, &b.0)));
    inside.dedup_by(|inner, outer| inner.1 == outer.1 && outer.1.starts_with("**/") && inner.0.starts_with(&outer.0));
    let searches: Vec<_> = inside
        .iter()
        .map(|(base, pattern)| Search { base: base.clone(), pattern, except: &[], grants: false })
        .collect();
    let excepted = globs::find(&searches).map_err(|(_, error)| Error::new(shown(error.to_string())).origin(origin))?;
    // A directory that can be searched and not listed may hold a match that the command can open.
    let is_closed = |it: &Match| it.kind == MatchKind::Unlistable && access(&it.path, AccessFlags::X_OK).is_err();
    let excepted = excepted.iter().filter(|found| !is_closed(found)).map(|found| &found.path);
    let Some(path) = excepted.min() else { return Ok(()) };
    let error = Error::new(format!("cannot except {}: the rule grants a directory above it", shown(path)));
    Err(error.origin(origin).help("use a denyRead or a denyWrite for it instead"))
}
