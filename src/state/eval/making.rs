//! Fills a slot with the copy that a plan asks for.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::baseline;
use super::copying::{TreeCopier, TreePair};
use super::history::HistoryCopier;
use super::store::{CopyDir, Record, VERSION, Withheld};
use super::visible::VisiblePaths;
use crate::error::{Context, Result};
use crate::host::git::Repository;
use crate::host::paths::Resolver;
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::eval::{CopiedHistory, CopiedRepository, TREE, WorkspaceCopy};
use crate::plan::quarantine::HeldBack;
use crate::sys::files::Dir;
use crate::text::{command_line, shown};

pub fn make(plan: &Plan, copy: &WorkspaceCopy, slot: &CopyDir, copying: &TreeCopier) -> Result<Record> {
    let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let workspace = Dir::open(&plan.workspace).with_context(|| format!("cannot open {}", shown(&plan.workspace)))?;
    slot.dir.make_dir(TREE.as_ref(), 0o700).with_context(|| format!("cannot make {}", shown(&copy.tree)))?;
    let tree = slot.tree()?;

    let visible = VisiblePaths::new(&plan.access, &plan.workspace);
    // A git directory need not be called `.git`, if a pointer leads to it.
    let inside = copy.repositories.iter().flat_map(|it| it.common_dir.strip_prefix(&plan.workspace));
    let named_otherwise: Vec<_> = inside.filter(|path| !path.iter().any(|name| name == ".git")).collect();
    let is_git = |path: &Path| path.ends_with(".git") || named_otherwise.contains(&path);
    let in_git = |path: &Path| path.ancestors().any(is_git);
    let is_replaced = |path: &Path| {
        let replaces = |it: &CopiedRepository| it.history != CopiedHistory::InPlace && it.at.join(".git") == path;
        copy.head_only || copy.repositories.iter().any(replaces)
    };
    let found = Mutex::new(BTreeSet::new());
    copying.progress.set_message("copying the workspace");
    let mut entries = copying.tree(&TreePair { path: &plan.workspace, from: &workspace, to: &tree }, |path| {
        if !visible.shows(path) {
            return false;
        }
        if is_git(path) {
            found.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned());
            return !is_replaced(path);
        }
        !(is_lock(path) && in_git(path))
    })?;
    entries.retain(|(path, _)| !in_git(path.as_ref()));
    baseline::save(slot, entries.iter().map(|(path, entry)| (path, entry)))?;

    let mut apart = found.into_inner().unwrap_or_else(PoisonError::into_inner);
    let unplanned: Vec<_> = apart.iter().filter_map(|path| nested(plan, copy, &workspace, path)).collect();
    apart.extend(copy.repositories.iter().map(|repository| repository.at.join(".git")));
    copying.progress.set_message("copying git's history");
    let histories = HistoryCopier { plan, copy, tree: &tree, visible: &visible, copying };
    let repositories = copy.repositories.iter().chain(&unplanned).map(|repository| histories.give(repository));
    let mut repositories = repositories.collect::<Result<Vec<_>>>()?;
    repositories.iter_mut().for_each(|repository| repository.remember_state(&tree, &slot.tree_path()));
    outwait_clock(slot)?;

    let command = command_line(&plan.command);
    Ok(Record {
        version: VERSION,
        workspace: plan.workspace.clone().into(),
        created_ms: created.as_millis() as u64,
        command,
        engine: plan.engine.flag().into(),
        held_back: held_back(plan),
        withheld: withheld(plan, copy),
        apart: apart.into_iter().map(OsString::from).collect(),
        repositories,
        changed: None,
    })
}

/// A lock that the host's git holds right now would never be released in the copy.
pub fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}

/// The repository at `dot_git`, if it is a clone that lies in the workspace, or a submodule of such a clone.
fn nested(plan: &Plan, copy: &WorkspaceCopy, workspace: &Dir, dot_git: &Path) -> Option<CopiedRepository> {
    let at =
        dot_git.parent().filter(|at| dot_git.ends_with(".git") && copy.repositories.iter().all(|it| it.at != *at))?;
    let found = Repository::at(&plan.workspace.join(at), &Resolver::default())?;
    // A linked worktree's commits come back with its repository's.
    let git_dir = found.git_dir.filter(|git_dir| Some(git_dir) == found.common_dir.as_ref())?;
    let inside = git_dir.strip_prefix(&plan.workspace).ok().filter(|_| plan.access.allows(&git_dir, Right::Read))?;
    ["HEAD", "objects", "refs"].iter().try_for_each(|name| workspace.find(inside.join(name)).ok()?.map(drop))?;
    // Any other git directory has been copied as plain files, and comes back as those.
    if !inside.iter().any(|name| name == ".git") {
        return None;
    }
    let history = if copy.head_only { CopiedHistory::Head } else { CopiedHistory::InPlace };
    Some(CopiedRepository { at: at.into(), common_dir: git_dir.clone(), git_dir, history, ..Default::default() })
}

pub fn withheld(plan: &Plan, copy: &WorkspaceCopy) -> Withheld {
    let sorted = |paths: BTreeSet<OsString>| paths.into_iter().collect();
    let hidden = plan.access.rules().filter(|rule| rule.effect.hides() && plan.access.hiding(&rule.path).is_some());
    let paths = hidden.flat_map(|rule| rule.path.strip_prefix(&plan.workspace)).map(OsString::from);
    let cut = copy.repositories.iter().filter(|repository| repository.history == CopiedHistory::Head);
    let from_history = cut.flat_map(|repository| {
        let own = copy.protected.iter().filter(|(common_dir, _)| *common_dir == repository.common_dir);
        own.map(|(_, path)| repository.at.join(path).into())
    });
    Withheld { head_only: copy.head_only, paths: sorted(paths.collect()), from_history: sorted(from_history.collect()) }
}

/// The files that the host runs later, and whatever the command could not have written without a copy.
pub fn held_back(plan: &Plan) -> HeldBack {
    let mut held = plan.quarantine.held_back.clone();
    let denied = plan.access.rules().filter(|rule| !plan.access.allows(&rule.path, Right::Write));
    let denied: BTreeSet<_> = denied.flat_map(|rule| rule.path.strip_prefix(&plan.workspace)).collect();
    held.lifted.retain(|path| !denied.contains(Path::new(path)));
    held.paths.extend(denied.into_iter().map(OsString::from));
    held
}

/// File times move in steps. A change within the step in which the file was copied would leave its stamp as it is.
fn outwait_clock(slot: &CopyDir) -> Result<()> {
    let now =
        || slot.dir.set_permissions(".".as_ref(), 0o700).and_then(|()| slot.dir.stat(".")).map(|stat| stat.changed);
    let start = now().context("cannot read the file system's clock")?;
    // The longest step of any file system is two seconds.
    for _ in 0..2000 {
        if now().is_ok_and(|now| now != start) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
