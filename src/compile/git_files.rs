//! Keeps a wildcard that restricts from breaking git, which names its files after branches, worktrees and submodules.

use std::path::Path;

use super::inputs::Inputs;

/// What a git directory holds besides `config` and `hooks`: git's bookkeeping, which is nobody's secret by its name.
const BOOKKEEPING: &str = "objects refs logs reftable info lfs rr-cache worktrees sequencer rebase-apply \
    rebase-merge index packed-refs shallow commondir gitdir locked description";

/// Parts of names such as `ORIG_HEAD` and `COMMIT_EDITMSG`.
const STATE: [&str; 5] = ["HEAD", "MSG", "MERGE", "BISECT", "sharedindex."];

/// Whether `found`, a match of `pattern` below `base`, is git's own, and the rule does not say that it means such files.
pub fn is_matched_in_passing(inputs: &Inputs, base: &Path, pattern: &str, found: &Path) -> bool {
    // By the name too, since a run could make any directory look like one from within.
    let is_repository = |dir: &&Path| {
        let is_known = inputs.repository.as_ref().is_some_and(|own| own.common_dir.as_deref() == Some(dir));
        is_known || dir.as_os_str().as_encoded_bytes().ends_with(b".git") && has_head(inputs, dir)
    };
    let mut above = found.ancestors().skip(1).take_while(|dir| *dir != base);
    let Some(repository) = above.find(is_repository) else { return false };
    let is_git_dir = |dir: &&Path| *dir == repository || has_head(inputs, dir) && is_inner(inputs, dir);
    let git_dir = found.ancestors().skip(1).find(is_git_dir).unwrap_or(repository);
    let first = found.strip_prefix(git_dir).ok().and_then(|rest| rest.iter().next()?.to_str()).unwrap_or_default();
    let is_own = BOOKKEEPING.split(' ').any(|name| name == first)
        || STATE.iter().any(|word| first.contains(word))
        // One submodule's directory stays a match: it holds the history of a worktree with the same name.
        || found == git_dir.join("modules");
    is_own && !pattern.split('/').any(|name| name.ends_with(".git"))
}

fn has_head(inputs: &Inputs, directory: &Path) -> bool {
    inputs.paths.kind(&directory.join("HEAD")).exists()
}

/// A submodule's or a worktree's, and not `logs` or a remote's directory, which have a `HEAD` too.
fn is_inner(inputs: &Inputs, directory: &Path) -> bool {
    ["objects", "commondir"].iter().any(|name| inputs.paths.kind(&directory.join(name)).exists())
}
