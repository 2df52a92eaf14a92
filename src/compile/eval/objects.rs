//! Refuses a protected root that `git show` could read.

use std::collections::HashSet;
use std::path::Path;

use super::copy::is_git_dir_of;
use super::{RepositoryWithRoots, shown_elsewhere};
use crate::compile::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::git::Repository;
use crate::plan::access::{Access, Effect, Right, Rule};
use crate::plan::eval::{CopiedHistory, WorkspaceCopy};
use crate::policy::or_default;
use crate::text::{quoted, shown};

pub fn refuse_exposed(
    inputs: &Inputs,
    access: &Access,
    copy: Option<&WorkspaceCopy>,
    roots: &[&Rule],
    holders: &[RepositoryWithRoots],
) -> Result<()> {
    if roots.is_empty() {
        return Ok(());
    }
    inputs.repository.iter().try_for_each(Repository::check_worktree_records)?;
    let exposed = |common_dir: &&Path| is_visible(inputs, access, copy, common_dir);
    let mut audited = HashSet::new();
    for RepositoryWithRoots { repository, roots } in holders {
        let Some(common_dir) = repository.common_dir.as_deref().filter(exposed) else { continue };
        let index = repository.index()?;
        if let Some((_, root)) = roots.iter().find(|(path, _)| index.tracks(path)) {
            return Err(refusal(inputs, root, common_dir, "tracks it"));
        }
        // The same root in another worktree has the same history.
        let new: Vec<_> = roots.iter().filter(|(path, _)| audited.insert((common_dir, *path))).copied().collect();
        if or_default(&inputs.policy.audit)
            && let Some(root) = in_history(inputs, common_dir, &new)?
        {
            return Err(refusal(inputs, root, common_dir, "has it in its history"));
        }
    }
    // A protected worktree keeps its commits in the git directory that it shares.
    let own = inputs.repository.iter().flat_map(|own| own.other_worktrees(inputs.paths));
    for worktree in own.chain(roots.iter().map(|root| root.path.clone())) {
        let Some(root) = access.seal(&worktree).filter(|rule| rule.effect == Effect::Protected) else { continue };
        let common_dir = Repository::as_claimed(&worktree, inputs.paths).and_then(|repository| repository.common_dir);
        if let Some(common_dir) = common_dir.as_deref().filter(exposed) {
            return Err(refusal(inputs, root, common_dir, &format!("holds the commits of {}", shown(&worktree))));
        }
    }
    Ok(())
}

/// Whether the command can read the objects in `common_dir`, or a copy of them all.
fn is_visible(inputs: &Inputs, access: &Access, copy: Option<&WorkspaceCopy>, common_dir: &Path) -> bool {
    let objects = common_dir.join("objects");
    let copied = || copy.into_iter().flat_map(|copy| &copy.repositories);
    let absorbed = copied().any(|it| it.common_dir == common_dir && it.history == CopiedHistory::Absorbed);
    let is_cut = copy.is_some_and(|copy| copy.head_only)
        && common_dir.strip_prefix(&inputs.workspace).is_ok_and(|path| {
            path.iter().any(|name| name == ".git") || copied().any(|it| common_dir.starts_with(&it.common_dir))
        });
    absorbed || (access.allows(&objects, Right::Read) && !is_cut) || shown_elsewhere(inputs, access, &objects).is_some()
}

/// A root that any commit holds, also one that no ref leads to.
fn in_history<'a>(inputs: &Inputs, common_dir: &Path, roots: &[(&Path, &'a Rule)]) -> Result<Option<&'a Rule>> {
    if roots.is_empty() {
        return Ok(None);
    }
    let paths: Vec<_> = roots.iter().map(|(path, _)| *path).collect();
    let found = (inputs.search_history)(inputs.engine.capabilities.name, common_dir, &paths)?;
    Ok(found.map(|index| roots[index].1))
}

fn refusal(inputs: &Inputs, root: &Rule, common_dir: &Path, how: &str) -> Error {
    let help = if is_git_dir_of(inputs, common_dir) || common_dir.starts_with(&inputs.workspace) {
        "use --workspace-mode copy --git-history head, which gives the command a history without it".to_owned()
    } else {
        format!("hide that too, with --protect {}", quoted(common_dir))
    };
    let (path, common_dir) = (shown(&root.path), shown(common_dir));
    Error::new(format!("cannot protect {path}: {common_dir} {how}, so `git show` would read it"))
        .origin(&root.origin)
        .help(help)
}
