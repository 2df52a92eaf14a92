//! Tells what an honest `git init`, `clone` or `worktree add` writes from what would make the host's git run something.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{FileType, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::disk::{self, ChangeTime, Lookup};
use super::harmless::{adds_only_harmless, harmless_part, in_roots, is_lfs_hook};
use super::{StandIn, Suspect};
use crate::events::{Guarded, Replacement};
use crate::host::git::index::Index;
use crate::host::git::layout;
use crate::plan::quarantine::{GuardReason, KnownRepository, Quarantine, Watched};
use crate::text::shown;

/// How far below a write root changed directories are searched for repositories.
const MAX_DEPTH: usize = 4;

/// How many entries of an unchanged write root are looked at.
const MAX_CHILDREN: usize = 256;

/// Set where we do not know what was there at launch. Then only what changed since is judged.
type Since = Option<ChangeTime>;

/// One look at the write roots.
pub struct Inspection<'a> {
    plan: &'a Quarantine,
    started: ChangeTime,
    at_exit: bool,
    /// A queue rather than recursion, since the command decides how deep repositories nest.
    pending: Vec<(PathBuf, Since)>,
    /// Worktrees and their git directories, whose index may name more repositories.
    worktrees: Vec<(PathBuf, PathBuf)>,
    visited: HashSet<PathBuf>,
    /// The directories that `search_all` has entered.
    searched: HashSet<PathBuf>,
    /// The plan's `files` and `lifted`.
    planned: HashSet<&'a Path>,
    known_git_dirs: HashSet<&'a Path>,
    /// With whether it is missing.
    last_directory: (PathBuf, bool),
    /// Whether it has met a file or a git directory that the command can change.
    pub has_met_any: bool,
    pub suspects: Vec<Suspect>,
    /// What could not be looked at, at exit.
    pub unchecked: Vec<Guarded>,
}

impl<'a> Inspection<'a> {
    pub fn new(plan: &'a Quarantine, started: ChangeTime, at_exit: bool) -> Self {
        let pending = plan.git_dirs.iter().map(|git_dir| (git_dir.clone(), None)).collect();
        Self {
            plan,
            started,
            at_exit,
            pending,
            worktrees: Vec::new(),
            visited: HashSet::new(),
            searched: HashSet::new(),
            planned: plan.lifted.iter().chain(plan.files.iter().map(|file| &file.path)).map(PathBuf::as_path).collect(),
            known_git_dirs: plan.git_dirs.iter().map(PathBuf::as_path).collect(),
            last_directory: Default::default(),
            has_met_any: false,
            suspects: Vec::new(),
            unchecked: Vec::new(),
        }
    }

    /// Judges what stands at `path`, if anything does.
    pub fn new_file(&mut self, path: &Path, purpose: GuardReason, since: Since) {
        if self.is_in_missing_directory(path) {
            return;
        }
        match self.find(path) {
            Lookup::Missing => {}
            Lookup::Failed(errno) => self.cannot_check(path, errno.desc()),
            Lookup::Exists(meta) => {
                if !self.is_harmless(path, &meta, purpose, since) && is_changed(&meta, since) {
                    let kept = (purpose == GuardReason::GitConfig).then(|| harmless_part(path, self.plan)).flatten();
                    let stand_in = kept.map(|bytes| StandIn {
                        mode: meta.mode() & 0o666,
                        bytes,
                        kind: Replacement::HarmlessSettings,
                    });
                    self.suspects.push(Suspect { stand_in, ..Suspect::new(path, purpose) });
                }
            }
            Lookup::LinkAbove(link) => {
                if link.symlink_metadata().ok().is_none_or(|meta| is_changed(&meta, since)) {
                    self.suspects.push(Suspect::new(link, purpose));
                }
            }
        }
    }

    pub fn find(&mut self, path: &Path) -> Lookup {
        let found = disk::find(path, &self.plan.roots);
        self.has_met_any |= match &found {
            Lookup::Missing => false,
            Lookup::Exists(meta) => !meta.is_dir() || !self.known_git_dirs.contains(path),
            Lookup::LinkAbove(_) | Lookup::Failed(_) => true,
        };
        found
    }

    /// Until the run ends, the command may be changing it.
    pub fn cannot_check(&mut self, path: &Path, cause: impl Display) {
        self.unchecked.extend(self.at_exit.then(|| Guarded::Unchecked { path: shown(path), cause: cause.to_string() }));
    }

    /// Whether a clone or a worktree took the place of one that was removed. It is then judged as a new one.
    pub fn is_honest_successor(&mut self, file: &Watched, meta: &Metadata) -> bool {
        let is_a_roots_own = self.plan.roots.iter().any(|root| file.path.parent() == Some(root));
        let git_dir = || layout::pointer_target(&file.path).unwrap_or_else(|| file.path.clone());
        file.purpose == GuardReason::DotGit
            && !is_a_roots_own
            && layout::is_git_dir(&git_dir())
            && self.is_harmless(&file.path, meta, file.purpose, None)
    }

    /// Most of the list lies in a few directories that a project does not have, so one look settles a run of names.
    fn is_in_missing_directory(&mut self, path: &Path) -> bool {
        let Some(parent) = path.parent() else { return false };
        if self.last_directory.0.as_os_str() != parent.as_os_str() {
            let is_known = self.known_git_dirs.contains(parent) || self.plan.roots.iter().any(|root| root == parent);
            self.last_directory = (parent.into(), !is_known && disk::is_missing(parent));
        }
        self.last_directory.1
    }

    /// Judges the git directories that are new, and at exit looks for nested repositories.
    pub fn repositories(&mut self) {
        for root in &self.plan.roots {
            // Git takes the directory itself for the repository once `.git` is broken.
            if layout::is_git_dir(root) {
                self.pending.push((root.clone(), Some(self.started)));
            }
            if self.at_exit && !self.plan.git_dirs.contains(root) {
                let is_changed = root.metadata().ok().is_none_or(|meta| is_changed(&meta, Some(self.started)));
                self.search(root, if is_changed { usize::MAX } else { MAX_CHILDREN }, MAX_DEPTH);
            }
        }
        for pointer in self.plan.files.iter().filter(|file| self.at_exit && file.purpose == GuardReason::DotGit) {
            if !self.visited.contains(&pointer.path) {
                self.worktrees
                    .extend(pointer.path.parent().map(PathBuf::from).zip(layout::pointer_target(&pointer.path)));
            }
        }
        // The known git directories come first, so that their new submodules are judged whatever their age.
        self.pending.sort_by_key(|(_, since)| since.is_none());
        loop {
            if let Some((git_dir, since)) = self.pending.pop() {
                self.git_dir(git_dir, since);
            } else if let Some((worktree, git_dir)) = self.worktrees.pop().filter(|_| self.at_exit) {
                self.gitlinks(&worktree, &git_dir);
            } else {
                break;
            }
        }
    }

    fn is_harmless(&mut self, path: &Path, meta: &Metadata, purpose: GuardReason, since: Since) -> bool {
        let parent = path.parent().unwrap_or(path);
        match purpose {
            GuardReason::Listed | GuardReason::Denied | GuardReason::Linked => false,
            // The next run could write it by its other name.
            _ if self.at_exit && meta.is_file() && meta.nlink() > 1 => false,
            // Git cannot read a repository that has an empty one.
            GuardReason::GitCommonDir if self.at_exit && meta.is_file() && meta.len() == 0 => false,
            GuardReason::WorktreePlace => true,
            GuardReason::GitConfig => adds_only_harmless(path, &[], self.plan),
            GuardReason::GitHooks => {
                let is_open = meta.is_dir() && meta.mode() & 0o500 == 0o500;
                for (hook, kind) in if is_open { self.children(path, usize::MAX) } else { Vec::new() } {
                    // No hook's name has a dot in it.
                    let is_hook =
                        !kind.is_dir() && hook.file_name().is_some_and(|name| !name.as_bytes().contains(&b'.'));
                    if is_hook && !is_lfs_hook(&hook) {
                        self.new_file(&hook, GuardReason::Linked, since);
                    }
                }
                is_open
            }
            // Git creates a pointer before it fills it.
            GuardReason::DotGit | GuardReason::GitCommonDir if meta.is_file() && meta.len() == 0 => true,
            GuardReason::DotGit => {
                let git_dir =
                    if meta.is_dir() { Some(path.into()) } else { self.in_roots(layout::pointer_target(path), parent) };
                self.visited.insert(path.into());
                git_dir.iter().for_each(|git_dir| self.moved_submodule(parent, git_dir));
                self.pending.extend(git_dir.clone().map(|git_dir| (git_dir, since)));
                self.worktrees.extend(git_dir.clone().map(|git_dir| (parent.into(), git_dir)));
                git_dir.is_some()
            }
            GuardReason::GitCommonDir => {
                let owner = parent.parent().filter(|dir| dir.ends_with("worktrees")).and_then(Path::parent);
                let claimed =
                    self.in_roots(layout::claimed_common_dir(parent), parent).filter(|dir| Some(&**dir) == owner);
                self.pending.extend(claimed.clone().map(|common_dir| (common_dir, since)));
                claimed.is_some()
            }
        }
    }

    /// Without shadows, a submodule can take along the hooks and programs that its settings name.
    fn moved_submodule(&mut self, worktree: &Path, git_dir: &Path) {
        let Quarantine { repositories, files, .. } = self.plan;
        let is_moved = |it: &&KnownRepository| it.git_dir == git_dir && it.worktree != worktree;
        let is_submodule = git_dir.iter().any(|name| name == "modules");
        let Some(old) = repositories.iter().find(is_moved).filter(|_| is_submodule) else { return };
        for file in files.iter().filter(|file| file.purpose.may_have_shadow()) {
            let Ok(path) = file.path.strip_prefix(&old.worktree).map(|rest| worktree.join(rest)) else { continue };
            let purpose = if path.is_dir() { GuardReason::GitHooks } else { GuardReason::Linked };
            self.unplanned(&path, purpose, Some(self.started));
        }
    }

    fn git_dir(&mut self, git_dir: PathBuf, since: Since) {
        if !self.visited.insert(git_dir.join("HEAD")) {
            return;
        }
        let is_known = self.known_git_dirs.contains(git_dir.as_path());
        if !is_known {
            GuardReason::IN_GIT_DIR
                .iter()
                .for_each(|&(name, purpose)| self.unplanned(&git_dir.join(name), purpose, since));
        }
        if matches!(self.find(&git_dir), Lookup::Exists(meta) if meta.is_dir()) {
            let inner =
                layout::inner_git_dirs(&git_dir).into_iter().filter(|inner| !self.planned.contains(inner.as_path()));
            self.pending.extend(inner.map(|inner| (inner, since)).collect::<Vec<_>>());
        }
        // A worktree that was added anywhere in a write root.
        let is_new = self.at_exit && !is_known;
        if let Some(worktree) = is_new.then(|| self.in_roots(layout::linked_worktree(&git_dir), &git_dir)).flatten() {
            self.unplanned(&worktree.join(".git"), GuardReason::DotGit, Some(self.started));
        }
    }

    /// The host's `git status` enters every repository that the index names, whatever `.gitmodules` says.
    fn gitlinks(&mut self, worktree: &Path, git_dir: &Path) {
        let Ok(index) = Index::read_nested(git_dir) else { return self.search_all(worktree) };
        let is_below = |path: &&Path| path.components().all(|component| matches!(component, Component::Normal(_)));
        for gitlink in index.gitlinks().filter(is_below) {
            self.unplanned(&worktree.join(gitlink).join(".git"), GuardReason::DotGit, Some(self.started));
        }
        index.folded().filter(is_below).for_each(|folded| self.search_all(&worktree.join(folded)));
    }

    /// Looks at every directory, where the index does not say which are repositories.
    fn search_all(&mut self, top: &Path) {
        let mut pending = vec![top.components().collect::<PathBuf>()];
        while let Some(directory) = pending.pop() {
            // Git enters no repository that lies behind a link.
            let is_directory = match disk::find(&directory, &self.plan.roots) {
                Lookup::Exists(meta) => meta.is_dir(),
                Lookup::Missing | Lookup::LinkAbove(_) => false,
                Lookup::Failed(_) => true,
            };
            if is_directory && self.searched.insert(directory.clone()) {
                self.unplanned(&directory.join(".git"), GuardReason::DotGit, Some(self.started));
                let children = self.children(&directory, usize::MAX).into_iter();
                pending
                    .extend(children.filter(|(child, kind)| kind.is_dir() && !child.ends_with(".git")).map(|it| it.0));
            }
        }
    }

    fn children(&mut self, directory: &Path, limit: usize) -> Vec<(PathBuf, FileType)> {
        disk::children(directory, limit).unwrap_or_else(|error| {
            self.cannot_check(directory, error);
            Vec::new()
        })
    }

    /// Enters only directories whose own entries changed, so the cost follows the work and not the tree.
    fn search(&mut self, directory: &Path, limit: usize, depth: usize) {
        let since = Some(self.started);
        for (child, _) in self.children(directory, limit).into_iter().filter(|(_, kind)| kind.is_dir()) {
            if child.ends_with(".git") || child.symlink_metadata().is_ok_and(|meta| !is_changed(&meta, since)) {
                continue;
            }
            if !self.has_only_new_modes(&child) {
                self.unplanned(&child.join(".git"), GuardReason::DotGit, since);
            }
            if layout::is_git_dir(&child) {
                self.pending.push((child, since));
            } else if depth > 1 {
                self.search(&child, usize::MAX, depth - 1);
            }
        }
    }

    /// Whether a repository that nothing guards is as it was, as after `chmod -R`. These times can be forged, which gains
    /// no more than changing its hooks in place would. One that the index names is judged anyway.
    fn has_only_new_modes(&self, worktree: &Path) -> bool {
        let git_dir = worktree.join(".git");
        let is_old = |path: &PathBuf| {
            let times = path.symlink_metadata().and_then(|meta| Ok([meta.created()?, meta.modified()?]));
            times.is_ok_and(|times| times.iter().all(|&time| self.started.is_after(time)))
        };
        let own =
            || disk::children(&git_dir.join("hooks"), usize::MAX).map(|hooks| hooks.into_iter().map(|(hook, _)| hook));
        [worktree.into(), git_dir.clone(), git_dir.join("config")].iter().all(is_old)
            && own().is_ok_and(|mut hooks| hooks.all(|hook| is_old(&hook)))
    }

    fn unplanned(&mut self, path: &Path, purpose: GuardReason, since: Since) {
        if !self.visited.contains(path) && !self.planned.contains(path) {
            self.new_file(path, purpose, since);
        }
    }

    fn in_roots(&self, path: Option<PathBuf>, base: &Path) -> Option<PathBuf> {
        in_roots(&path?, base, self.plan)
    }
}

fn is_changed(meta: &Metadata, since: Since) -> bool {
    since.is_none_or(|since| ChangeTime::of(meta) >= since)
}
