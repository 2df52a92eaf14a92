//! Chooses the workspace, and the path of the private home.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::{FileKind, Resolved, Resolver};
use crate::host::second_mounts::SecondMounts;
use crate::origin::{Origin, Sourced};
use crate::policy::Policy;
use crate::text::shown;

pub(super) const SPARE_HOME: &str = "/home/sandbox";

/// The root of the enclosing git worktree, unless that is or holds a home. Else the current directory.
pub fn default_for(caller: &Caller, paths: &Resolver, mounts: &SecondMounts) -> PathBuf {
    let holds_home = |root: &PathBuf| caller.homes().any(|home| holds(root, home, paths, mounts));
    let root = Repository::enclosing(&caller.cwd, paths).map(|repository| repository.worktree);
    root.filter(|root| !holds_home(root)).unwrap_or_else(|| caller.cwd.clone())
}

pub(super) fn choose(
    policy: &Policy,
    caller: &Caller,
    paths: &Resolver,
    mounts: &SecondMounts,
    notes: &mut Vec<String>,
) -> Result<Sourced<Resolved>> {
    let Sourced { value: named, origin } = policy.workspace.path.clone().unwrap_or_else(|| {
        let root = default_for(caller, paths, mounts);
        if root != caller.cwd {
            notes.push(format!("the workspace is the repository at {}; --workspace . narrows it", shown(&root)));
        }
        Sourced { value: root, origin: Origin::BuiltIn("the workspace") }
    });
    let workspace = paths.resolve(&named);
    let refuse = |why: String| Error::new(format!("cannot use {} as the workspace: {why}", shown(&named)));
    if workspace.kind != FileKind::Directory {
        let why = if workspace.kind.exists() { "it is not a directory" } else { "it does not exist" };
        return Err(refuse(why.into()).origin(origin).help("name an existing directory"));
    }
    if opens_home(&workspace.path, caller, paths, mounts) {
        let help = "change to a project's directory, or name one with --workspace DIR";
        let doubt = if caller.has_passwd_line { "" } else { "; if HOME is only set for this job, unset it" };
        return Err(refuse("that would open your whole home".into()).help(format!("{help}{doubt}")));
    }
    Ok(Sourced { value: workspace, origin })
}

/// Whether the resolved `directory` is `/`, or is or holds the account's home.
pub fn opens_home(directory: &Path, caller: &Caller, paths: &Resolver, mounts: &SecondMounts) -> bool {
    directory.parent().is_none() || caller.account_home.iter().any(|home| holds(directory, home, paths, mounts))
}

fn holds(directory: &Path, home: &Path, paths: &Resolver, mounts: &SecondMounts) -> bool {
    mounts.all_paths(&paths.resolve(home).path).iter().any(|home| home.starts_with(directory))
}

/// The caller's own `$HOME` path, where a private directory can stand in for it.
pub(super) fn home(caller: &Caller, paths: &Resolver, workspace: &Path) -> PathBuf {
    let usable = |home: &Resolved| {
        let in_the_way = ["/usr", "/etc", "/proc", "/sys", "/dev"].iter().any(|system| home.path.starts_with(system));
        let is_place = matches!(home.kind, FileKind::Directory | FileKind::Missing | FileKind::Unreachable);
        is_place && home.path.parent().is_some() && !home.path.starts_with(workspace) && !in_the_way
    };
    let given = caller.home.as_ref().map(|home| paths.resolve(home)).filter(usable);
    given.unwrap_or_else(|| paths.resolve(Path::new(SPARE_HOME))).path
}
