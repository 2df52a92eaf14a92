//! The runtime's file rules, restated so that our precedence gives its answers.
//!
//! Ours lets the deepest rule win, and a deny win a tie. The runtime lets a write deny win from above and an allow
//! win a tie, and its grants follow no links. So each rule is first compared with the others by its real path.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Written;
use crate::error::Result;
use crate::policy::document::{List, PathEntry};
use crate::policy::formats::Translation;
use crate::policy::formats::translation::{exactly, overlap, rule, tidy, unexpanded};
use crate::policy::{At, Place, WorkspaceMode};
use crate::text::shown;

/// Read-only in the current directory and below, whatever allows them.
const GUARDED_FILES: [&str; 9] = [
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".gitconfig",
    ".gitmodules",
    ".ripgreprc",
    ".mcp.json",
];
const GUARDED_DIRECTORIES: [&str; 4] = [".vscode", ".idea", ".claude/commands", ".claude/agents"];
const GIT_HOOKS: &str = ".git/hooks";
const GIT_CONFIG: &str = ".git/config";
const DEFAULT_DEPTH: usize = 3;

#[derive(Default)]
pub struct Files {
    pub allow_read: List<Written>,
    pub allow_write: List<Written>,
    pub deny_read: List<Written>,
    pub deny_write: List<Written>,
    pub allow_git_config: Option<Place>,
    /// How deep the guarded names are sought.
    pub depth: Option<usize>,
}

/// One path that an entry stands for.
struct Target<'a> {
    entry: &'a At<Written>,
    named: PathBuf,
    real: PathBuf,
}

type Set<'a> = HashSet<&'a Path>;

impl Files {
    pub(super) fn translate(&self, place: &Place, to: &mut Translation) -> Result<()> {
        let cwd = to.around.cwd;
        let (hidden, read_only) = (denied(&self.deny_read, to)?, denied(&self.deny_write, to)?);
        let readable = self.readable(to)?;
        let mut writable = self.writable(&reals(&read_only), to);
        let logs = place.holding(Written::path("~/.npm/_logs"));
        let logs = Some(Target { entry: &logs, named: logs.front.clone(), real: to.real(&logs.front) });
        let is_open = |logs: &Target| !lies_in(&reals(&hidden), &logs.real) && !lies_in(&reals(&read_only), &logs.real);
        writable.extend(logs.filter(is_open));

        let (read, written) = (reals(&readable), reals(&writable));
        let reopened = |path: &Path| read.contains(path) || (written.contains(path) && path.is_dir());
        let (lifted, hidden): (Vec<_>, Vec<_>) = hidden.into_iter().partition(|target| reopened(&target.real));
        let hides = reals(&hidden);
        let is_shown = |path: &Path| {
            let decides = |dir: &&Path| hides.contains(dir) || read.contains(dir) || written.contains(dir);
            path.ancestors().find(decides).is_none_or(|dir| !hides.contains(dir))
        };

        let works_here = to.real(to.purpose.workspace) == cwd;
        let (import, files) = (to.purpose.import, &mut to.document.filesystem);
        // What the compiler would grant by itself, such as a git directory elsewhere, loses to this.
        files.deny_write.push(rule(place, exactly(Path::new("/"))));
        let granted =
            |target: &Target| rule(&target.entry.place, PathEntry { best_effort: true, ..exactly(&target.named) });
        files.allow_read.extend(readable.iter().map(granted));
        // The workspace's mode says this one, so that a later layer can change it.
        files.allow_write.extend(writable.iter().filter(|target| !works_here || target.real != cwd).map(granted));
        let stays_read_only = lifted.iter().filter(|target| target.real.is_dir() && !written.contains(&*target.real));
        files.deny_write.extend(stays_read_only.map(|target| rule(&target.entry.place, exactly(&target.named))));
        let is_kept = |target: &&Target| !import || target.entry.parts.is_empty();
        let exact = |target: &Target| rule(&target.entry.place, exactly(&target.named));
        let adds = |target: &&Target| target.entry.parts.is_empty() || target.real.parent().is_none_or(is_shown);
        files.deny_read.extend(hidden.iter().filter(is_kept).filter(adds).map(exact));
        files.deny_write.extend(read_only.iter().filter(is_kept).map(exact));
        if import {
            let (deny_read, deny_write) = (globs(&self.deny_read, &lifted, to), globs(&self.deny_write, &[], to));
            to.document.filesystem.deny_read.extend(deny_read.iter().map(|glob| rule(&glob.place, glob.value.clone())));
            to.document
                .filesystem
                .deny_write
                .extend(deny_write.iter().map(|glob| rule(&glob.place, glob.value.clone())));
        }

        // The current directory is no grant to the runtime, so the workspace gets only what the rules give it.
        let decides_write = |dir: &&Path| {
            written.contains(dir) || hides.contains(dir) || lifted.iter().any(|it| it.real == *dir && dir.is_dir())
        };
        let writes_here =
            cwd.ancestors().find(decides_write).is_some_and(|dir| written.contains(dir) && !hides.contains(dir));
        let writes_here = writes_here && !lies_in(&reals(&read_only), cwd);
        to.document.workspace.path = place.setting(".");
        to.document.workspace.mode =
            place.setting(if writes_here { WorkspaceMode::Write } else { WorkspaceMode::Read });
        if !is_shown(cwd) {
            to.document.filesystem.deny_read.push(rule(place, exactly(Path::new("."))));
        }
        if written.iter().any(|path| overlap(path, cwd)) {
            self.guard(place, writes_here && !lies_in(&reals(&read_only), &cwd.join(GIT_CONFIG)), to);
        }
        Ok(())
    }

    /// A grant names a link, and not where it leads.
    fn readable(&self, to: &mut Translation) -> Result<Vec<Target<'_>>> {
        let mut targets = Vec::new();
        for entry in &self.allow_read {
            let named = named(entry, false, to)?.into_iter().filter(|named| !to.absolute(named).is_symlink());
            targets.extend(named.map(|named| Target { entry, real: to.real(&named), named }));
        }
        Ok(targets)
    }

    fn writable(&self, read_only: &Set, to: &mut Translation) -> Vec<Target<'_>> {
        let mut targets = Vec::new();
        for entry in &self.allow_write {
            let named = entry.literal();
            let real = to.real(&named);
            let why = if !entry.parts.is_empty() && !real.exists() {
                "a glob grants no writes on Linux"
            } else if real != tidy(&to.absolute(&named)) {
                "it goes through a link"
            } else if lies_in(read_only, &real) {
                "a denyWrite covers it"
            } else if self.is_guarded(&real, to.around.cwd) {
                "the format keeps it read-only"
            } else if real.parent().is_none() {
                "the root directory cannot be granted"
            } else {
                targets.push(Target { entry, named, real });
                continue;
            };
            to.note(&entry.place, format!("{} is not writable: {why}", shown(&named)));
        }
        targets
    }

    fn is_guarded(&self, real: &Path, cwd: &Path) -> bool {
        let git = [GIT_HOOKS].into_iter().chain(self.allow_git_config.is_none().then_some(GIT_CONFIG));
        let names = GUARDED_FILES.into_iter().chain(GUARDED_DIRECTORIES).chain(git);
        let below = real.strip_prefix(cwd).unwrap_or(Path::new(""));
        below.ancestors().any(|path| names.clone().any(|name| path.ends_with(name)))
    }

    fn guard(&self, place: &Place, config_is_in_reach: bool, to: &mut Translation) {
        let files = &mut to.document.filesystem;
        let here = GUARDED_FILES.into_iter().chain(GUARDED_DIRECTORIES);
        files.deny_write.extend(here.map(|name| rule(place, exactly(Path::new(name)))));
        let depth = self.depth.unwrap_or(DEFAULT_DEPTH);
        // Globs, which cover only what exists: an honest `git init` may make its hooks and config.
        let git = if self.allow_git_config.is_some() { ".git/hook[s]" } else { ".git/{hooks,config}" };
        let sought = [
            (format!("{{{}}}", GUARDED_FILES.join(",")), 1..depth),
            ("{.vscode,.idea}".to_owned(), 1..depth - 1),
            (".claude/{commands,agents}".to_owned(), 1..depth - 1),
            (git.to_owned(), 0..(depth - 1).max(1)),
        ];
        for (names, levels) in sought {
            files.deny_write.extend(levels.map(|level| {
                let path = format!("./{}{names}", "*/".repeat(level)).into();
                rule(
                    place,
                    PathEntry { path, optional: true, except: vec!["node_modules/".into()], ..PathEntry::default() },
                )
            }));
        }
        if let Some(place) = self.allow_git_config.as_ref().filter(|_| config_is_in_reach) {
            files.allow_write.push(rule(place, PathEntry { best_effort: true, ..exactly(Path::new(GIT_CONFIG)) }));
        }
    }
}

/// The paths that an entry names now.
fn named(entry: &At<Written>, denies: bool, to: &mut Translation) -> Result<Vec<PathBuf>> {
    let (literal, front) = (entry.literal(), to.real(&entry.front));
    let mut paths = Vec::from_iter((entry.parts.is_empty() || to.absolute(&literal).exists()).then(|| literal.clone()));
    if !entry.parts.is_empty() && front.parent().is_none() {
        let why = "a glob that starts at the root has no effect on Linux in this format";
        to.note(&entry.place, format!("{} is skipped: {why}", shown(literal)));
    } else if !entry.parts.is_empty() {
        let matches = entry.find(front).map_err(|error| error.origin(&entry.place))?;
        paths.extend(matches.paths.into_iter().chain(matches.unlistable.into_iter().filter(|_| denies)));
    }
    Ok(paths)
}

fn denied<'a>(entries: &'a List<Written>, to: &mut Translation) -> Result<Vec<Target<'a>>> {
    let mut targets = Vec::new();
    for entry in entries {
        let found = named(entry, true, to)?.into_iter().map(|named| Target { entry, real: to.real(&named), named });
        // A match that is a link to the root must not hide everything.
        targets.extend(found.filter(|target| entry.parts.is_empty() || target.real.parent().is_some()));
    }
    Ok(targets)
}

/// The globs among `entries` as native ones, less the matches that a grant has `lifted`.
fn globs(entries: &List<Written>, lifted: &[Target], to: &Translation) -> List<PathEntry> {
    let globs = entries.iter().filter(|entry| !entry.parts.is_empty() && to.real(&entry.front).parent().is_some());
    let native = |entry: &At<Written>| {
        let front = to.real(&entry.front);
        let own = lifted.iter().filter(|target| std::ptr::eq(target.entry, entry) && !target.real.is_dir());
        let except = own.filter_map(|target| target.named.strip_prefix(&front).ok()?.to_str());
        let except = except.map(|path| format!("./{}", globset::escape(path))).collect();
        let path = unexpanded(&entry.front).join(entry.native_parts().join("/"));
        entry.place.holding(PathEntry { path, optional: true, except, ..PathEntry::default() })
    };
    globs.map(native).collect()
}

fn reals<'a>(targets: &'a [Target]) -> Set<'a> {
    targets.iter().map(|target| &*target.real).collect()
}

fn lies_in(roots: &Set, path: &Path) -> bool {
    path.ancestors().any(|dir| roots.contains(dir))
}
