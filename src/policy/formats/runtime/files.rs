//! The runtime's file rules, restated so that our precedence gives its answers.
//!
//! Ours lets the deepest rule win, and a deny win a tie. The runtime lets a write deny win from above and an allow
//! win a tie, and its grants follow no links. So each rule is first compared with the others by its real path.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Written;
use super::guards::{GIT_CONFIG, Guards};
use crate::error::Result;
use crate::policy::document::{List, PathEntry, Paths};
use crate::policy::formats::Translation;
use crate::policy::formats::translation::{exactly, overlap, rule, tidy, unexpanded};
use crate::policy::{At, Place, WorkspaceMode};
use crate::text::shown;

#[derive(Default)]
pub struct Files {
    pub allow_read: List<Written>,
    pub allow_write: List<Written>,
    pub deny_read: List<Written>,
    pub deny_write: List<Written>,
    pub guards: Guards,
}

/// One path that an entry stands for.
struct Target<'a> {
    entry: &'a At<Written>,
    named: PathBuf,
    real: PathBuf,
}

type Set<'a> = HashSet<&'a Path>;

/// The runtime's answers, by real path.
struct Verdicts<'a> {
    read: Set<'a>,
    written: Set<'a>,
    read_only: Set<'a>,
    hidden: Set<'a>,
    /// Denied for reading, and reopened by a grant of the same path.
    lifted: Set<'a>,
}

impl Verdicts<'_> {
    fn shows(&self, path: &Path) -> bool {
        let decides = |dir: &&Path| [&self.hidden, &self.read, &self.written].iter().any(|set| set.contains(dir));
        path.ancestors().find(decides).is_none_or(|dir| !self.hidden.contains(dir))
    }

    fn writes(&self, path: &Path) -> bool {
        let decides = |dir: &&Path| {
            self.written.contains(dir) || self.hidden.contains(dir) || (self.lifted.contains(dir) && dir.is_dir())
        };
        let deciding = path.ancestors().find(decides);
        deciding.is_some_and(|dir| self.written.contains(dir) && !self.hidden.contains(dir))
            && !lies_in(&self.read_only, path)
    }
}

impl Files {
    pub(super) fn translate(&self, place: &Place, to: &mut Translation) -> Result<()> {
        let (hidden, read_only) = (denied(&self.deny_read, to)?, denied(&self.deny_write, to)?);
        let (hides, keeps) = (reals(&hidden), reals(&read_only));
        let mut readable = self.readable(to)?;
        let (mut writable, overruled) = self.writable(&hides, &keeps, to);
        // A deny of the root spares the kernel's directories.
        let root = hidden.iter().find(|target| target.real.parent().is_none());
        readable.extend(root.map(|root| Target { entry: root.entry, named: "/sys".into(), real: "/sys".into() }));
        // A write grant reopens a denied directory, but not a denied file.
        let reopens = |real: &Path| !hides.contains(real) || real.is_dir();
        readable.extend(overruled.into_iter().filter(|target| reopens(&target.real)));
        let logs = place.holding(Written::path("~/.npm/_logs"));
        let logs = Some(Target { entry: &logs, named: logs.front.clone(), real: to.real(&logs.front) });
        writable.extend(logs.filter(|logs| !lies_in(&hides, &logs.real) && !lies_in(&keeps, &logs.real)));

        let (read, written) = (reals(&readable), reals(&writable));
        let is_lifted = |real: &&Path| read.contains(real) || (written.contains(real) && reopens(real));
        let (lifted, hides) = hides.iter().copied().partition(is_lifted);
        let verdicts = Verdicts { read, written, read_only: keeps, hidden: hides, lifted };
        grant(&readable, &writable, &verdicts, place, to);
        self.deny(&hidden, &read_only, &verdicts, to);
        let cwd = to.around.cwd;
        if verdicts.written.iter().any(|path| overlap(path, cwd)) {
            self.guards.add(place, verdicts.writes(&cwd.join(GIT_CONFIG)), &mut to.document.filesystem);
        }
        Ok(())
    }

    /// An import keeps its globs. A run has their matches.
    fn deny(&self, hidden: &[Target], read_only: &[Target], verdicts: &Verdicts, to: &mut Translation) {
        let (lifted, hidden): (Vec<_>, Vec<_>) = hidden.iter().partition(|it| verdicts.lifted.contains(&*it.real));
        let import = to.purpose.import;
        if import {
            let (deny_read, deny_write) = (globs(&self.deny_read, &lifted, to), globs(&self.deny_write, &[], to));
            to.document.filesystem.deny_read.extend(deny_read);
            to.document.filesystem.deny_write.extend(deny_write);
        }
        let exact = |target: &Target| rule(&target.entry.place, exactly(&target.named));
        let is_kept = |target: &&Target| !import || target.entry.parts.is_empty();
        let adds = |it: &&Target| it.entry.parts.is_empty() || it.real.parent().is_none_or(|dir| verdicts.shows(dir));
        let stays_read_only = |target: &&Target| target.real.is_dir() && !verdicts.written.contains(&*target.real);
        let files = &mut to.document.filesystem;
        files.deny_read.extend(hidden.into_iter().filter(is_kept).filter(adds).map(exact));
        files.deny_write.extend(lifted.into_iter().filter(stays_read_only).map(exact));
        files.deny_write.extend(read_only.iter().filter(is_kept).map(exact));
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

    /// The write grants that hold, and those that a deny leaves only readable.
    fn writable(&self, hidden: &Set, read_only: &Set, to: &mut Translation) -> (Vec<Target<'_>>, Vec<Target<'_>>) {
        let (mut targets, mut overruled) = (Vec::new(), Vec::new());
        for entry in &self.allow_write {
            let named = entry.literal();
            let target = Target { entry, real: to.real(&named), named: named.clone() };
            let why = if !entry.parts.is_empty() && !target.real.exists() {
                "a glob grants no writes on Linux"
            } else if target.real != tidy(&to.absolute(&named)) {
                "it goes through a link"
            } else if target.real.parent().is_none() {
                // What most work needs of it. Unlike grants of their own, these reopen nothing that is denied.
                let parts = [".", "~"].map(|path| Target { entry, real: to.real(Path::new(path)), named: path.into() });
                targets
                    .extend(parts.into_iter().filter(|it| !lies_in(hidden, &it.real) && !lies_in(read_only, &it.real)));
                "only the current directory and the home are"
            } else if lies_in(read_only, &target.real) {
                overruled.push(target);
                "a denyWrite covers it"
            } else if self.guards.cover(&target.real, to.around.cwd) {
                overruled.push(target);
                "the format keeps it read-only"
            } else {
                targets.push(target);
                continue;
            };
            to.note(&entry.place, format!("{} is not writable: {why}", shown(&named)));
        }
        (targets, overruled)
    }
}

/// The current directory is no grant to the runtime, so the workspace gets only what the rules give it.
fn grant(readable: &[Target], writable: &[Target], verdicts: &Verdicts, place: &Place, to: &mut Translation) {
    let (cwd, workspace) = (to.around.cwd, to.real(to.purpose.workspace));
    let mode = if verdicts.writes(&workspace) { WorkspaceMode::Write } else { WorkspaceMode::Read };
    to.document.workspace.path = place.setting(".");
    to.document.workspace.mode = place.setting(mode);
    let granted = |it: &Target| rule(&it.entry.place, PathEntry { best_effort: true, ..exactly(&it.named) });
    let files = &mut to.document.filesystem;
    files.allow_read.extend(readable.iter().map(granted));
    // The workspace's mode stands for its own grant, so that a later layer can change it.
    files.allow_write.extend(writable.iter().filter(|target| target.real != workspace).map(granted));
    // What the compiler would grant by itself, such as a git directory elsewhere, loses to this.
    files.deny_write.push(rule(place, exactly(Path::new("/"))));
    files.deny_read.extend((!verdicts.shows(cwd)).then(|| rule(place, exactly(Path::new(".")))));
}

/// The paths that an entry names now.
fn named(entry: &At<Written>, denies: bool, to: &mut Translation) -> Result<Vec<PathBuf>> {
    let (literal, front) = (entry.literal(), to.real(&entry.front));
    let mut paths = Vec::from_iter((entry.parts.is_empty() || to.absolute(&literal).exists()).then(|| literal.clone()));
    if !entry.parts.is_empty() && front.parent().is_none() {
        let why = "a glob that starts at the root has no effect on Linux in this format";
        to.note(&entry.place, format!("{} is skipped: {why}", shown(literal)));
    } else if !entry.parts.is_empty() {
        let matches = entry.find(front, denies).map_err(|error| error.origin(&entry.place))?;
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
fn globs(entries: &List<Written>, lifted: &[&Target], to: &Translation) -> Paths {
    let globs = entries.iter().filter(|entry| !entry.parts.is_empty() && to.real(&entry.front).parent().is_some());
    let native = |entry: &At<Written>| {
        let front = to.real(&entry.front);
        let own = lifted.iter().filter(|target| std::ptr::eq(target.entry, entry) && !target.real.is_dir());
        let except = own.filter_map(|target| target.named.strip_prefix(&front).ok()?.to_str());
        let except = except.map(|path| format!("./{}", globset::escape(path))).collect();
        let path = unexpanded(&entry.front).join(entry.native_parts().join("/"));
        rule(&entry.place, PathEntry { path, optional: true, except, ..PathEntry::default() })
    };
    globs.map(native).collect()
}

fn reals<'a>(targets: &'a [Target]) -> Set<'a> {
    targets.iter().map(|target| &*target.real).collect()
}

fn lies_in(roots: &Set, path: &Path) -> bool {
    path.ancestors().any(|dir| roots.contains(dir))
}
