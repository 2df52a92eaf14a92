//! Finds the files that the host runs later. Those that exist are guarded, and the rest are watched.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashSet;

use super::listed::Listed;
use super::programs::{Programs, Runnable};
use super::writable::WritablePaths;
use super::{Configs, Data};
use crate::compile::automatic::Implied;
use crate::compile::inputs::Inputs;
use crate::host::git::config::{self, Config, Loader};
use crate::host::git::{file, layout};
use crate::host::paths::{FileKind, Resolved, joined};
use crate::origin::Origin;
use crate::plan::access::Effect;
use crate::plan::quarantine::{AtLaunch, GuardReason, KnownRepository, Pattern, Quarantine, Watched};
use crate::plan::view::{below, tree_order};
use crate::policy::or_default;
use crate::text::shown;

const ORIGIN: Origin = Origin::BuiltIn("a file that the host runs later");
const OTHER_WORKTREE: Origin = Origin::BuiltIn("the state of another worktree");

/// What is the main worktree's alone in a common directory. Its `HEAD` has to follow a branch that is renamed.
const WORKTREE_STATE: [&str; 4] = ["index", "rebase-apply", "rebase-merge", "sequencer"];

/// How many entries of a write root are looked at for repositories.
const MAX_CHILDREN: usize = 4096;

/// Of one config's files that cannot be read.
const MAX_NOTES: usize = 3;

/// What keeps an existing file as it is.
#[derive(Clone, Copy, PartialEq)]
enum Protection {
    Mount,
    /// For a file that ordinary work deletes.
    CheckAtExit,
}

pub struct Guards<'a> {
    inputs: &'a Inputs<'a>,
    writable: &'a WritablePaths<'a>,
    configs: &'a Configs,
    programs: &'a Programs,
    /// What git runs in every repository.
    shared: Rc<[Runnable]>,
    notes: &'a mut Vec<String>,
    roots: Vec<&'a Path>,
    lifted: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    mounts: &'a mut Vec<(PathBuf, Origin)>,
    plan: Quarantine,
}

impl<'a> Guards<'a> {
    pub fn plan(
        inputs: &'a Inputs,
        writable: &'a WritablePaths,
        data: &'a Data,
        configs: &'a Configs,
        implied: &'a mut Implied,
        notes: &'a mut Vec<String>,
    ) -> Quarantine {
        let grants = inputs.policy.filesystem.allow_write.iter().filter(|rule| rule.glob.is_none());
        let missing = grants.map(|rule| inputs.resolve(&rule.path).path);
        let granted = writable.access.rules().filter(|rule| rule.effect == Effect::AllowWrite);
        let mut lifted: Vec<_> = granted
            .map(|rule| rule.path.clone())
            .chain(missing)
            .flat_map(|path| inputs.mounts.all_paths(&path))
            .collect();
        lifted.sort_by(|a, b| tree_order(a, b));
        lifted.dedup();
        let (roots, mounts, agent_config) = (writable.roots(), &mut implied.guards, &implied.agent_config);
        let programs = &data.git.runs;
        let mut shared = programs.in_config(&configs.user, inputs.caller);
        shared.extend(programs.in_environment(inputs.caller));
        let mut guards = Self {
            inputs,
            writable,
            configs,
            programs,
            shared: shared.into(),
            notes,
            roots,
            lifted,
            seen: HashSet::default(),
            mounts,
            plan: Quarantine::default(),
        };
        guards.find_all(data);
        agent_config.iter().for_each(|path| guards.guard(path, GuardReason::Listed, Protection::Mount));
        guards.into_plan()
    }

    fn find_all(&mut self, data: &Data) {
        let Inputs { caller, workspace, repository, .. } = self.inputs;
        let roots = self.roots.clone();
        // Agents and shells also load these from where they are started.
        let on_the_way = caller.cwd.ancestors().filter(|dir| dir.starts_with(workspace) && dir != workspace);
        // A workspace that is only for reading may still lie in a write root.
        let unlisted =
            Some(workspace.as_path()).filter(|dir| !roots.contains(dir) && self.writable.inside(dir).is_some());
        for directory in roots.iter().copied().chain(on_the_way).chain(unlisted) {
            self.project(directory, data);
            self.worktree(directory, Protection::Mount);
        }
        // Its hooks or includes may lie in a write root, even if it is none itself.
        repository.iter().for_each(|repository| self.worktree(&repository.worktree, Protection::Mount));
        roots.into_iter().for_each(|root| self.repositories_in(root));
        self.config_files(&self.configs.user, Protection::Mount);
        // A workspace may become a repository, and a write root may hold what git runs in others.
        self.runnables(&self.shared.clone(), workspace, Protection::Mount);
        self.missing_denies();
    }

    fn project(&mut self, directory: &Path, data: &Data) {
        let Self { inputs, writable, .. } = *self;
        let Listed { paths, patterns, directories, unlisted } =
            Listed::in_project(directory, &data.files, inputs.paths);
        let moved = data.variables.iter().filter_map(|name| inputs.caller.var(name)).flat_map(std::env::split_paths);
        let moved = moved.filter_map(|value| config::path(value.as_os_str(), directory, inputs.caller));
        paths.into_iter().chain(moved).for_each(|path| self.guard(&path, GuardReason::Listed, Protection::Mount));
        for directory in directories.iter().filter(|_| inputs.engine.holds_denies) {
            let resolved = inputs.paths.resolve(directory);
            let is_plain =
                resolved.links.is_empty() && matches!(resolved.kind, FileKind::Directory | FileKind::Missing);
            if is_plain && !writable.is_only_copied(directory) {
                self.plan.directories.extend(writable.inside(directory));
            }
        }
        for pattern in patterns {
            let Some(directory) = writable.inside(&pattern.directory) else { continue };
            if writable.is_copied(&pattern.directory) {
                let path = pattern.below(&pattern.name);
                self.plan.held_back.patterns.extend(below(&path, &inputs.workspace).map(Into::into));
            }
            if !writable.is_only_copied(&pattern.directory) {
                self.plan.patterns.push(Pattern { directory, ..pattern });
            }
        }
        let dot_env = joined(directory, ".env");
        let inside = writable.inside(&dot_env).filter(|inside| !self.plan.dot_env.files.contains(inside));
        self.plan.dot_env.files.extend(inside.filter(|_| !writable.is_only_copied(&dot_env)));
        unlisted.iter().for_each(|directory| self.note_unread(directory, "it cannot be listed"));
    }

    fn config_files(&mut self, config: &Config, keep: Protection) {
        config.files.iter().for_each(|file| self.guard(file, GuardReason::GitConfig, keep));
        config.unread.iter().take(MAX_NOTES).for_each(|(file, cause)| self.note_unread(file, cause));
    }

    fn note_unread(&mut self, path: &Path, cause: impl std::fmt::Display) {
        let note = format!("cannot read {} ({cause}), so what it would make the host run is not guarded", shown(path));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn runnables(&mut self, runnables: &[Runnable], worktree: &Path, keep: Protection) {
        for runnable in runnables {
            match runnable {
                Runnable::Hooks(path) => self.guard(&worktree.join(path), GuardReason::GitHooks, keep),
                Runnable::Directory(path) => self.guard(&worktree.join(path), GuardReason::Listed, keep),
                Runnable::File(path) if self.inputs.paths.kind(&worktree.join(path)) == FileKind::Directory => {}
                // What such a program imports is not guarded, and the environment has to be made and removed.
                Runnable::File(path) if is_in_virtual_environment(path) => {}
                // Installing packages removes and remakes these.
                Runnable::File(path) if path.iter().any(|name| name == "node_modules") => {
                    self.guard(&worktree.join(path), GuardReason::Listed, Protection::CheckAtExit);
                }
                Runnable::File(path) => self.guard(&worktree.join(path), GuardReason::Listed, keep),
            }
        }
    }

    fn into_plan(self) -> Quarantine {
        let Self { inputs, writable, mut plan, .. } = self;
        let roots = self.roots.into_iter().chain(writable.git_dir.as_deref());
        plan.roots =
            roots.filter(|root| !writable.is_only_copied(root)).filter_map(|root| writable.inside(root)).collect();
        plan.may_shadow = inputs.engine.holds_denies && !plan.files.is_empty();
        // One that is made now would turn up in the user's tree.
        let is_apart = |dir: &PathBuf| {
            inputs.paths.kind(dir).exists()
                || writable.inside(dir).is_none() && !plan.roots.iter().any(|root| dir.starts_with(root))
        };
        plan.state_dir = inputs.state_dir.clone().filter(|dir| !plan.files.is_empty() && is_apart(dir));
        plan.state_is_moved = inputs.state_is_moved();
        plan.lifted = self.lifted.iter().filter_map(|path| writable.inside(path)).collect();
        let copied = self.lifted.iter().filter(|path| writable.is_copied(path));
        plan.held_back.lifted =
            copied.filter_map(|path| Some(path.strip_prefix(&inputs.workspace).ok()?.into())).collect();
        plan
    }

    /// A write root may be a bare repository, or a directory of projects, even if a run has given it a `.git`.
    fn repositories_in(&mut self, root: &Path) {
        let is_worktree = self.inputs.paths.kind(&root.join(".git")).exists();
        let keep = if is_worktree { Protection::CheckAtExit } else { Protection::Mount };
        if !is_worktree && layout::is_git_dir(root) {
            return self.git_dir(root, root, Protection::Mount);
        }
        for (child, _) in file::children(root).take(MAX_CHILDREN).filter(|(_, kind)| kind.is_dir()) {
            if self.inputs.paths.kind(&child.join(".git")).exists() {
                self.worktree(&child, keep);
            }
        }
    }

    /// Guards only narrow, so they follow a pointer whether or not it is honest.
    fn worktree(&mut self, worktree: &Path, keep: Protection) {
        let paths = self.inputs.paths;
        let worktree = paths.resolve(worktree).path;
        if self.seen.contains(&worktree.join(".git")) {
            return;
        }
        self.guard(&worktree.join(".git"), GuardReason::DotGit, keep);
        self.seen.insert(worktree.join(".git"));
        let Some(git_dir) = layout::claimed_git_dir(&worktree, paths) else { return };
        self.git_dir(&git_dir.path, &worktree, keep);
        // `git status` enters each submodule, also one that is checked out only later.
        let modules = worktree.join(".gitmodules");
        let entries = if paths.kind(&modules).exists() { config::try_read(&modules) } else { Ok(Vec::new()) };
        for entry in entries.inspect_err(|cause| self.note_unread(&modules, cause)).unwrap_or_default() {
            let submodule = worktree.join(OsStr::from_bytes(&entry.value));
            if entry.key == "submodule.path" && submodule.starts_with(&worktree) {
                self.worktree(&submodule, keep);
            }
        }
    }

    fn git_dir(&mut self, git_dir: &Path, worktree: &Path, keep: Protection) {
        let Inputs { caller, paths, .. } = *self.inputs;
        let has_common_dir = paths.kind(&git_dir.join("commondir")).exists();
        let claimed = has_common_dir.then(|| layout::claimed_common_dir(git_dir)).flatten();
        let common_dir = claimed.map_or_else(|| git_dir.into(), |claimed| paths.resolve(&claimed).path);
        self.record(worktree, git_dir, &common_dir);
        self.own_files(git_dir, keep);
        self.own_files(&common_dir, keep);
        if has_common_dir && let Some(main) = layout::main_worktree(&common_dir) {
            let state = WORKTREE_STATE.map(|name| common_dir.join(name));
            state.iter().filter(|path| paths.kind(path).exists()).for_each(|path| self.hold_if_foreign(path, &main));
        }

        let loader = Loader { caller, paths, git_dir: Some(git_dir), common_dir: Some(&common_dir) };
        let is_known = self.inputs.repository.as_ref().is_some_and(|known| {
            (known.git_dir.as_deref(), known.common_dir.as_deref()) == (loader.git_dir, loader.common_dir)
        });
        let own = if is_known { &self.configs.own } else { &loader.load_own() };
        self.config_files(own, keep);
        self.runnables(&self.programs.in_config(own, caller), worktree, keep);
        self.runnables(&self.shared.clone(), worktree, keep);
    }

    fn record(&mut self, worktree: &Path, git_dir: &Path, common_dir: &Path) {
        let is_written = |path: &Path| self.writable.inside(path).is_some() && !self.writable.is_only_copied(path);
        let is_reached =
            is_written(common_dir) || self.roots.iter().any(|root| root.starts_with(worktree) && is_written(root));
        if is_reached {
            let (worktree, git_dir, common_dir) = (worktree.into(), git_dir.into(), common_dir.into());
            self.plan.repositories.push(KnownRepository { worktree, git_dir, common_dir });
        }
    }

    fn own_files(&mut self, git_dir: &Path, keep: Protection) {
        if !self.seen.insert(git_dir.join("HEAD")) {
            return;
        }
        GuardReason::IN_GIT_DIR.iter().for_each(|&(name, purpose)| self.guard(&git_dir.join(name), purpose, keep));
        let Some(inside) = self.writable.inside(git_dir).filter(|_| !self.writable.is_only_copied(git_dir)) else {
            return;
        };
        self.plan.git_dirs.push(inside);
        layout::inner_git_dirs(git_dir).iter().for_each(|inner| self.inner_git_dir(inner, keep));
    }

    fn inner_git_dir(&mut self, path: &Path, mut keep: Protection) {
        let resolved = self.inputs.paths.resolve(path);
        self.links(&resolved);
        let git_dir = resolved.path;
        let linked = layout::linked_worktree(&git_dir);
        match &linked {
            // `git worktree remove` has to work on one that lies in a write root.
            Some(worktree) if self.writable.inside(worktree).is_some() && !self.roots.contains(&&**worktree) => {
                keep = Protection::CheckAtExit;
            }
            Some(worktree) => {
                self.guard(&git_dir.join("gitdir"), GuardReason::WorktreePlace, keep);
                self.hold_if_foreign(&git_dir, worktree);
            }
            None => {}
        }
        self.own_files(&git_dir, keep);
        let worktree = linked.or_else(|| layout::configured_worktree(&git_dir));
        if let Some(worktree) =
            worktree.filter(|worktree| self.writable.inside(&self.inputs.paths.resolve(worktree).path).is_some())
        {
            self.worktree(&worktree, keep);
        }
    }

    /// The index, HEAD and unfinished rebase of a worktree that the command cannot write are not its to change either.
    fn hold_if_foreign(&mut self, state: &Path, worktree: &Path) {
        let pointer = self.inputs.paths.resolve(&worktree.join(".git"));
        let is_foreign =
            pointer.kind.exists() && pointer.path.parent().is_some_and(|dir| self.writable.inside(dir).is_none());
        if is_foreign && self.can_mount(state) && self.writable.inside(state).is_some() {
            self.mounts.push((state.into(), OTHER_WORKTREE));
        }
    }

    fn can_mount(&self, path: &Path) -> bool {
        self.inputs.engine.capabilities.has_mounts() && !self.writable.is_only_copied(path)
    }

    fn missing_denies(&mut self) {
        let writable = self.writable;
        let denied = writable.access.rules().filter(|rule| rule.effect == Effect::DenyWrite).map(|rule| &*rule.path);
        let mut missing: Vec<_> = denied.filter(|path| self.inputs.paths.kind(path) == FileKind::Missing).collect();
        missing.sort();
        missing.dedup();
        for path in missing {
            let inside = path.parent().and_then(|parent| writable.inside(parent));
            if let Some((parent, name)) = inside.zip(path.file_name()) {
                self.watch(path, parent.join(name), GuardReason::Denied, AtLaunch::Missing, Protection::CheckAtExit);
            }
        }
    }

    fn guard(&mut self, path: &Path, purpose: GuardReason, keep: Protection) {
        let resolved = self.inputs.paths.resolve(path);
        let Resolved { path: target, kind, links } = &resolved;
        if self.lifted.binary_search_by(|lifted| tree_order(lifted, target)).is_ok() {
            return self.plan.granted.push(target.clone());
        }
        // A git directory stays writable. It is watched in case a pointer takes its place.
        let exists = kind.exists() && !(purpose == GuardReason::DotGit && *kind == FileKind::Directory);
        let inside = self.writable.inside(target);
        self.links(&resolved);
        if *kind == FileKind::Unreachable {
            // The command may be able to unlock the directory that is in the way, or to put another in its place.
            let in_the_way = target.ancestors().find(|above| self.inputs.paths.kind(above).exists());
            let locked = in_the_way.filter(|_| inside.is_some() && links.is_empty());
            return locked.iter().for_each(|directory| self.note_unread(directory, "it cannot be entered"));
        }
        let Some(inside) = inside.filter(|_| self.seen.insert(target.clone())) else { return };

        // An inner sandbox would get past a shadow, and a read-only file breaks git.
        let is_left_open = !self.inputs.engine.holds_denies
            && (purpose.may_have_shadow() || purpose == GuardReason::DotGit && self.is_submodules_pointer(path));
        let mounted = exists && keep == Protection::Mount && self.can_mount(target) && !is_left_open;
        if mounted {
            self.mounts.push((if links.is_empty() { target.clone() } else { path.into() }, ORIGIN));
        }
        let at_launch = match (exists, mounted && !or_default(&self.inputs.policy.nested)) {
            (false, _) => AtLaunch::Missing,
            (true, true) => AtLaunch::Held,
            (true, false) => AtLaunch::Unheld,
        };
        // Git's files are looked for at once, even where those that exist may be deleted.
        let is_urgent = !exists && purpose != GuardReason::Listed;
        self.watch(target, inside, purpose, at_launch, if is_urgent { Protection::Mount } else { keep });
        // A hook is often a link to a script in the worktree.
        if exists && *kind == FileKind::Directory && purpose != GuardReason::Linked {
            let links = file::children(target).filter(|(_, kind)| kind.is_symlink());
            links.for_each(|(link, _)| self.guard(&link, GuardReason::Linked, keep));
        }
    }

    /// Git rewrites, moves and removes these.
    fn is_submodules_pointer(&self, path: &Path) -> bool {
        let worktree = path.parent().filter(|_| path.ends_with(".git"));
        worktree.is_some_and(|worktree| !self.roots.iter().any(|root| root.starts_with(worktree)))
            && layout::pointer_target(path).is_some_and(|git_dir| git_dir.iter().any(|name| name == "modules"))
    }

    /// A link that is swapped would lead the host to a file that nothing guards.
    fn links(&mut self, resolved: &Resolved) {
        for link in &resolved.links {
            if let Some(inside) = self.writable.inside(&link.path).filter(|_| self.seen.insert(link.path.clone())) {
                self.watch(&link.path, inside, GuardReason::Linked, AtLaunch::Unheld, Protection::CheckAtExit);
            }
        }
    }

    fn watch(&mut self, path: &Path, inside: PathBuf, purpose: GuardReason, at_launch: AtLaunch, keep: Protection) {
        let in_copy = below(path, &self.inputs.workspace).filter(|_| self.writable.is_copied(path));
        self.plan.held_back.paths.extend(in_copy.map(Into::into));
        if !self.writable.is_only_copied(path) {
            self.plan.files.push(Watched {
                path: inside,
                purpose,
                at_launch,
                waits_for_exit: keep == Protection::CheckAtExit,
            });
        }
    }
}

/// By its name alone, since a run could put a `pyvenv.cfg` beside any `bin`.
fn is_in_virtual_environment(program: &Path) -> bool {
    program.parent().is_some_and(|dir| dir.ends_with(".venv/bin") || dir.ends_with("venv/bin"))
}
