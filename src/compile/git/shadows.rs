//! Chooses the guarded paths that get a shadow. It stands in for the read-only mount at one place in the view, so every
//! other route to the file stays closed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::compile::inputs::Inputs;
use crate::compile::system::OWN;
use crate::host::paths::FileKind;
use crate::plan::access::{Authority, Right};
use crate::plan::quarantine::{AtLaunch, GuardReason, SHADOWS, Watched};
use crate::plan::view::{EntryKind, ViewEntry, below, tree_order};
use crate::plan::{Plan, Variable};

/// Each costs a mount and a few descriptors. The paths past these stay read-only.
const MAX_SHADOWS: usize = 96;

const DISCOVERY: &str = "GIT_DISCOVERY_ACROSS_FILESYSTEM";

/// Leaves the entries' parents to be linked again.
pub fn place(inputs: &Inputs, plan: &mut Plan) {
    plan.quarantine.shadows_dir = inputs.generated_dir().join(SHADOWS);
    if !plan.quarantine.may_shadow {
        return;
    }
    let held = plan.quarantine.files.iter().filter(|it| it.at_launch == AtLaunch::Held && it.purpose.may_have_shadow());
    let pointers = plan.quarantine.files.iter().filter(|it| it.at_launch == AtLaunch::Held && is_submodules(it, plan));
    let in_order: Vec<&Path> = held.chain(pointers).map(|file| file.path.as_path()).collect();
    let held: HashSet<&OsStr> = in_order.iter().map(|path| path.as_os_str()).collect();
    // By a second route the command could make a file in it that we would take for the user's.
    let has_one_route = |directory: &&PathBuf| {
        let on_host = plan.host_path(directory);
        inputs.paths.kind(&on_host).exists() && inputs.routes(&plan.access, &on_host, Right::Write).len() <= 1
    };
    let is_lifted = |entry: &ViewEntry| !entry.what.is_directory() && plan.quarantine.lifted.contains(&entry.path);
    let mut shadows: Vec<PathBuf> = Vec::new();
    for path in
        plan.quarantine.directories.iter().filter(has_one_route).map(PathBuf::as_path).chain(in_order.iter().copied())
    {
        if shadows.len() == MAX_SHADOWS {
            break;
        }
        let is_covered = shadows.iter().any(|shadow| covers(shadow, path, &held));
        let are_guards =
            || plan.view.entries_below(path).iter().all(|it| held.contains(it.path.as_os_str()) || is_lifted(it));
        if !is_covered && are_guards() && plan.is_unrestricted(path) {
            shadows.retain(|shadow| !covers(path, shadow, &held));
            shadows.push(path.into());
        }
    }
    shadows.sort_by(|a, b| tree_order(a, b));
    let is_shadowed = |path: &&Path| shadows.iter().any(|shadow| covers(shadow, path, &held));
    let shadowed: HashSet<OsString> = in_order
        .iter()
        .copied()
        .chain(plan.quarantine.lifted.iter().map(PathBuf::as_path))
        .filter(is_shadowed)
        .map(OsString::from)
        .collect();
    plan.view.entries.retain(|entry| !shadowed.contains(entry.path.as_os_str()));
    for file in plan.quarantine.files.iter_mut().filter(|file| shadowed.contains(file.path.as_os_str())) {
        file.at_launch = AtLaunch::Shadowed;
    }
    pin_parents(&shadows, plan);
    let private =
        ViewEntry::new(&plan.quarantine.shadows_dir, EntryKind::Private { mode: 0o700 }, Authority::System, &OWN);
    let position = plan.view.entries.partition_point(|entry| tree_order(&entry.path, &private.path).is_lt());
    plan.view.entries.insert(position, private);
    // From a directory in a shadow, git would not look further up for the repository.
    let is_in_git_dir = |path: &Path| plan.quarantine.git_dirs.iter().any(|git_dir| below(path, git_dir).is_some());
    let is_in_the_way =
        |path: &PathBuf| !is_in_git_dir(path) && inputs.paths.kind(&plan.host_path(path)) == FileKind::Directory;
    if shadows.iter().any(is_in_the_way)
        && let Err(position) = plan.env.binary_search_by(|it| (*it.name).cmp(DISCOVERY.as_ref()))
    {
        plan.env.insert(
            position,
            Variable { name: DISCOVERY.into(), value: Some("1".into()), authority: Authority::System, origin: OWN },
        );
    }
    plan.quarantine.shadows = shadows;
}

/// Whether it is the pointer of a submodule that git may rewrite, move or remove.
fn is_submodules(file: &Watched, plan: &Plan) -> bool {
    let Some(worktree) = file.path.parent().filter(|_| file.purpose == GuardReason::DotGit) else { return false };
    let (on_host, quarantine) = (plan.host_path(worktree), &plan.quarantine);
    file.path.ends_with(".git")
        && !quarantine.roots.iter().any(|root| root.starts_with(worktree))
        && quarantine
            .repositories
            .iter()
            .any(|it| it.worktree == on_host && it.git_dir.iter().any(|name| name == "modules"))
}

/// Whether the shadow at `shadow` has a copy of `path`. It has none of a subdirectory that is not guarded.
fn covers(shadow: &Path, path: &Path, held: &HashSet<&OsStr>) -> bool {
    below(path, shadow).is_some_and(|rest| {
        rest.iter()
            .next()
            .is_none_or(|top| held.contains(shadow.as_os_str()) || held.contains(shadow.join(top).as_os_str()))
    })
}

/// A shadow must not move with its parent, while the command may remove what it covers. A submodule may move.
fn pin_parents(shadows: &[PathBuf], plan: &mut Plan) {
    let (pointers, others): (Vec<_>, Vec<_>) = shadows.iter().partition(|it| it.ends_with(".git"));
    for shadow in pointers.into_iter().chain(others) {
        let holder = plan.view.entries.iter_mut().rev().find(|entry| below(shadow, &entry.path).is_some());
        if let Some(ViewEntry { path, what: EntryKind::Host(tree), .. }) = holder
            && let Some(relative) = below(shadow, path)
        {
            let free = if shadow.ends_with(".git") { usize::MAX } else { 1 };
            for path in relative.ancestors().take(free) {
                // In tree order, what lies below a pin comes right after it.
                if let Ok(at) = tree.pins.binary_search_by(|pin| tree_order(pin, path))
                    && !tree.pins.get(at + 1).is_some_and(|next| next.starts_with(path))
                {
                    tree.pins.remove(at);
                }
            }
            for path in relative.ancestors().skip(free).filter(|pin| !pin.as_os_str().is_empty()) {
                if let Err(at) = tree.pins.binary_search_by(|pin| tree_order(pin, path)) {
                    tree.pins.insert(at, path.into());
                }
            }
        }
    }
}
