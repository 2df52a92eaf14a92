//! Ignore patterns for the hidden paths, at which `git add -A` would stop, and for what is set aside.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::compile::inputs::Inputs;
use crate::plan::access::{Access, Effect, Right};
use crate::plan::view::{below, tree_order};
use crate::policy::{WorkspaceMode, or_default};
use crate::text::listed;

const SET_ASIDE: &[u8] = b"\n*.quarantined\n*.quarantined.[0-9]*";

/// Each line is begun with a newline.
pub fn generate(inputs: &Inputs, access: &Access, notes: &mut Vec<String>) -> Vec<u8> {
    [SET_ASIDE, &hidden_patterns(inputs, access, notes)].concat()
}

/// One line for each hidden path in the worktree, also a missing one.
fn hidden_patterns(inputs: &Inputs, access: &Access, notes: &mut Vec<String>) -> Vec<u8> {
    let is_copy = or_default(&inputs.policy.workspace.mode) == WorkspaceMode::Copy;
    let visible = |worktree| access.allows(worktree, Right::Read) && !is_copy;
    let Some(repository) = inputs.repository.as_ref().filter(|repository| visible(&repository.worktree)) else {
        return Vec::new();
    };
    let hidden = hidden_in(&repository.worktree, access);
    if hidden.is_empty() {
        return Vec::new();
    }
    let index = repository.index().unwrap_or_else(|error| {
        notes.push(format!("cannot tell whether git tracks what is hidden, which `git show` could read: {error}"));
        Default::default()
    });
    let tracked: Vec<_> = hidden.iter().copied().filter(|path| index.tracks(path)).collect();
    notes.extend(tracked_note(&tracked));
    hidden.into_iter().flat_map(pattern).collect()
}

/// Relative to `worktree`, and sorted. A directory with a grant inside is left out, since git can enter it.
fn hidden_in<'a>(worktree: &Path, access: &'a Access) -> Vec<&'a Path> {
    let within =
        || access.rules().filter(|rule| below(&rule.path, worktree).is_some_and(|rest| !rest.as_os_str().is_empty()));
    let shown: Vec<_> = within().filter(|rule| rule.effect < Effect::DenyRead).map(|rule| &rule.path).collect();
    let mut hidden: Vec<_> = within()
        .filter(|rule| rule.effect == Effect::DenyRead || rule.effect.seals())
        .map(|rule| &rule.path)
        .filter(|path| !access.allows(path, Right::Read))
        .filter(|path| !shown.iter().any(|inner| below(inner, path).is_some() && access.allows(inner, Right::Read)))
        .filter_map(|path| below(path, worktree))
        .collect();
    hidden.sort_unstable_by(|a, b| tree_order(a, b));
    hidden.dedup();
    hidden
}

fn pattern(path: &Path) -> Vec<u8> {
    let mut pattern = vec![b'\n', b'/'];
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
    let why = "`git show` can read what was committed, and `git add -A` may fail";
    (!tracked.is_empty()).then(|| format!("hidden, but tracked by git: {}; {why}", listed(tracked)))
}
