//! Chooses the guarded paths that get a shadow. It stands in for the read-only mount at one place in the view, so every
//! other route to the file stays closed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use nix::sys::resource::{Resource, getrlimit};

use crate::compile::inputs::Inputs;
use crate::compile::system::OWN;
use crate::host::paths::FileKind;
use crate::plan::access::{Authority, Right};
use crate::plan::quarantine::{AtLaunch, GuardReason, Quarantine, SHADOWS, Watched};
use crate::plan::view::{EntryKind, ViewEntry, below, lineage, tree_order};
use crate::plan::{Plan, Variable};
use crate::text::shown;

/// A submodule has three. The paths past these stay read-only.
const MAX_SHADOWS: u64 = 4096;
/// Init keeps up to four for a shadow, and needs as many again to watch it.
const DESCRIPTORS_PER_SHADOW: u64 = 8;

const DISCOVERY: &str = "GIT_DISCOVERY_ACROSS_FILESYSTEM";

/// Leaves the entries' parents to be linked again.
pub fn place(inputs: &Inputs, plan: &mut Plan) {
    plan.quarantine.shadows_dir = inputs.generated_dir().join(SHADOWS);
    if !plan.quarantine.may_shadow {
        return;
    }
    let in_order = candidates(plan);
    let held: HashSet<&OsStr> = in_order.iter().map(|path| path.as_os_str()).collect();
    let (chosen, note) = choose(inputs, plan, &in_order, &held);
    let is_covered = |path: &Path, by: &Path| chosen.contains(by.as_os_str()) && covers(by, path, &held);
    let outermost = chosen.iter().map(Path::new).filter(|path| !lineage(path).skip(1).any(|by| is_covered(path, by)));
    let mut shadows = Vec::from_iter(outermost.map(PathBuf::from));
    shadows.sort_by(|a, b| tree_order(a, b));
    let guarded = in_order.iter().copied().chain(plan.quarantine.lifted.iter().map(PathBuf::as_path));
    let shadowed: HashSet<OsString> =
        guarded.filter(|path| lineage(path).any(|by| is_covered(path, by))).map(OsString::from).collect();
    plan.notes.extend(note);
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

/// The read-only paths that may have a shadow. Those of submodules come last, in case there is no room for all.
fn candidates(plan: &Plan) -> Vec<&Path> {
    let Quarantine { files, repositories, roots, .. } = &plan.quarantine;
    let submodules = repositories.iter().filter(|it| it.git_dir.iter().any(|name| name == "modules"));
    let submodules: HashSet<&OsStr> = submodules.map(|it| it.worktree.as_os_str()).collect();
    // Git rewrites, moves and removes these.
    let is_submodules_pointer = |file: &Watched| {
        let worktree =
            file.path.parent().filter(|_| file.purpose == GuardReason::DotGit && file.path.ends_with(".git"));
        worktree.is_some_and(|worktree| {
            submodules.contains(plan.host_path(worktree).as_os_str())
                && !roots.iter().any(|it| it.starts_with(worktree))
        })
    };
    let held = files.iter().filter(|file| file.at_launch == AtLaunch::Held);
    let may_have_one = held.filter(|file| file.purpose.may_have_shadow() || is_submodules_pointer(file));
    let mut paths = Vec::from_iter(may_have_one.map(|file| file.path.as_path()));
    paths.sort_by_cached_key(|path| path.ends_with(".git") || path.iter().any(|name| name == "modules"));
    paths
}

/// One of the paths may cover another. It also gives a note if some are left read-only.
fn choose<'p>(
    inputs: &Inputs,
    plan: &'p Plan,
    candidates: &[&'p Path],
    held: &HashSet<&OsStr>,
) -> (HashSet<&'p OsStr>, Option<String>) {
    // By a second route the command could make a file in it that we would take for the user's.
    let has_one_route = |directory: &&PathBuf| {
        let on_host = plan.host_path(directory);
        inputs.paths.kind(&on_host).exists() && inputs.routes(&plan.access, &on_host, Right::Write).len() <= 1
    };
    let is_lifted = |entry: &ViewEntry| !entry.what.is_directory() && plan.quarantine.lifted.contains(&entry.path);
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, most)| most);
    let room = MAX_SHADOWS.min(descriptors / DESCRIPTORS_PER_SHADOW);
    let directories = plan.quarantine.directories.iter().filter(has_one_route).map(PathBuf::as_path);
    let (mut chosen, is_unrestricted) = (HashSet::default(), plan.test_for_unrestricted());
    for path in directories.chain(candidates.iter().copied()) {
        let is_covered = lineage(path).any(|by| chosen.contains(by.as_os_str()) && covers(by, path, held));
        let are_guards =
            || plan.view.entries_below(path).iter().all(|it| held.contains(it.path.as_os_str()) || is_lifted(it));
        if is_covered || !are_guards() || !is_unrestricted(path) {
            continue;
        } else if chosen.len() as u64 == room {
            let fix = if room < MAX_SHADOWS { "; for more, raise `ulimit -Hn`" } else { "" };
            return (
                chosen,
                Some(format!("guarded paths past the first {room} are read-only, as is {}{fix}", shown(path))),
            );
        }
        chosen.insert(path.as_os_str());
    }
    (chosen, None)
}

/// Whether the shadow at `shadow` has a copy of `path`. It has none of a subdirectory that is not guarded.
fn covers(shadow: &Path, path: &Path, held: &HashSet<&OsStr>) -> bool {
    below(path, shadow).is_some_and(|rest| {
        rest.iter()
            .next()
            .is_none_or(|top| held.contains(shadow.as_os_str()) || held.contains(shadow.join(top).as_os_str()))
    })
}

/// A shadow must not move with its parent, while the command may remove what it covers. A submodule may move, unless
/// that would carry a mask or a read-only mount away from its path.
fn pin_parents(shadows: &[PathBuf], plan: &mut Plan) {
    let (pointers, others): (Vec<_>, Vec<_>) = shadows.iter().partition(|it| it.ends_with(".git"));
    for shadow in pointers.into_iter().chain(others) {
        let is_pointer = shadow.ends_with(".git");
        let free = if is_pointer {
            lineage(shadow).take_while(|it| plan.view.entries_below(it).is_empty()).count()
        } else {
            1
        };
        let holder = plan.view.entries.iter_mut().rev().find(|entry| below(shadow, &entry.path).is_some());
        if let Some(ViewEntry { path, what: EntryKind::Host(tree), .. }) = holder
            && let Some(relative) = below(shadow, path)
        {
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
