//! The generated ignore file. Without it, `git add -A` would stop at the first hidden file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::compile::draft::Inputs;
use crate::host::git::config::{self, Config};
use crate::host::git::file;
use crate::host::paths::Kind;
use crate::plan::access::{Access, Effect, Right};
use crate::policy::{WorkspaceMode, or_default};
use crate::text::shown;

const NAMED_IN_NOTE: usize = 3;

/// The user's own patterns, then one for each hidden path in the worktree.
pub fn generate(inputs: &Inputs, access: &Access, user: &Config, notes: &mut Vec<String>) -> Vec<u8> {
    let mut excludes = user_patterns(inputs, access, user).unwrap_or_default();
    let is_copy = or_default(&inputs.policy.workspace.mode) == WorkspaceMode::Copy;
    let visible = |worktree| access.allows(worktree, Right::Read) && !is_copy;
    let Some(repository) = inputs.repository.as_ref().filter(|repository| visible(&repository.worktree)) else {
        return excludes;
    };
    let hidden = hidden_in(&repository.worktree, inputs, access);
    if hidden.is_empty() {
        return excludes;
    }
    for path in &hidden {
        excludes.push(b'\n');
        excludes.extend(pattern(path));
    }
    excludes.push(b'\n');
    let index = repository.index().unwrap_or_default();
    let tracked: Vec<_> = hidden.into_iter().filter(|path| index.tracks(path)).collect();
    notes.extend(tracked_note(&tracked));
    excludes
}

fn user_patterns(inputs: &Inputs, access: &Access, user: &Config) -> Option<Vec<u8>> {
    let path = match config::last(&user.entries, "core.excludesfile") {
        Some(value) => config::path(value, &inputs.workspace, inputs.caller)?,
        None => inputs.caller.xdg_dir("XDG_CONFIG_HOME", ".config")?.join("git/ignore"),
    };
    let resolved = Some(inputs.paths.resolve(&path)).filter(|resolved| resolved.kind == Kind::File)?;
    // Its content enters the sandbox, so it is held to the rules of an automatic grant.
    let is_planted = |link: &Path| link.starts_with(&inputs.workspace) || access.allows(link, Right::Write);
    let decision = access.decide(&resolved.path, Right::Read);
    let is_hidden = decision.rule.is_some_and(|rule| rule.effect.hides());
    if !decision.allowed && (is_hidden || resolved.links.iter().any(|link| is_planted(&link.path))) {
        return None;
    }
    file::read(&resolved.path, config::MAX_BYTES).ok()
}

/// Relative to `worktree`, and sorted. A directory with a grant inside is left out, since git can enter it.
fn hidden_in<'a>(worktree: &Path, inputs: &Inputs, access: &'a Access) -> Vec<&'a Path> {
    let within = || access.rules().filter(|rule| rule.path.starts_with(worktree) && rule.path != worktree);
    let shown: Vec<_> = within().filter(|rule| rule.effect < Effect::DenyRead).map(|rule| &rule.path).collect();
    let mut hidden: Vec<_> = within()
        .filter(|rule| rule.effect == Effect::DenyRead || rule.effect.seals())
        .map(|rule| &rule.path)
        .filter(|path| !access.allows(path, Right::Read) && inputs.paths.kind(path).exists())
        .filter(|path| !shown.iter().any(|below| below.starts_with(path) && access.allows(below, Right::Read)))
        .filter_map(|path| path.strip_prefix(worktree).ok())
        .collect();
    hidden.sort();
    hidden.dedup();
    hidden
}

fn pattern(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            // A pattern cannot hold the end of a line.
            b'\n' | b'\r' => pattern.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', byte]),
            _ => pattern.push(byte),
        }
    }
    pattern
}

fn tracked_note(tracked: &[&Path]) -> Option<String> {
    let mut names = tracked.iter().take(NAMED_IN_NOTE).map(shown).reduce(|names, name| format!("{names}, {name}"))?;
    if tracked.len() > NAMED_IN_NOTE {
        names += &format!(" and {} more", tracked.len() - NAMED_IN_NOTE);
    }
    Some(format!(
        "hidden, but tracked by git: {names}; `git show` can read what was committed, and `git add -A` may fail"
    ))
}
