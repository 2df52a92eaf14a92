//! The runtime's file rules, restated so that our precedence gives its answers.
//!
//! Ours lets the deepest rule win, and a deny win a tie. The runtime lets a write deny win from above and an allow
//! win a tie, and its grants follow no links. So each rule is first compared with the others by its real path.

use std::collections::HashSet;
use std::path::Path;

use super::guards::{GIT_CONFIG, Guards};
use super::pattern::is_wild;
use super::targets::{PathSet, Target, denied, lies_in, named, reals};
use super::{PathPattern, denies};
use crate::error::Result;
use crate::policy::document::{List, PathEntry};
use crate::policy::formats::Translation;
use crate::policy::formats::translation::{exactly, overlap, rule};
use crate::policy::tidy;
use crate::policy::{Place, WorkspaceMode};
use crate::text::shown;

#[derive(Default)]
pub struct Files {
    pub allow_read: List<PathPattern>,
    pub allow_write: List<PathPattern>,
    pub deny_read: List<PathPattern>,
    pub deny_write: List<PathPattern>,
    pub guards: Guards,
    /// Where the file asks that the host be hidden but for the system and what is granted.
    pub hides_host: Option<Place>,
}

/// The runtime's answers, by real path.
struct RuntimeAccess<'a> {
    read: PathSet<'a>,
    written: PathSet<'a>,
    read_only: PathSet<'a>,
    hidden: PathSet<'a>,
    /// Denied for reading, and reopened by a grant of the same path.
    lifted: PathSet<'a>,
}

impl RuntimeAccess<'_> {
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
    /// Each list, with its key.
    pub fn lists(&mut self) -> [(&'static str, &mut List<PathPattern>); 4] {
        [
            ("filesystem.allowRead", &mut self.allow_read),
            ("filesystem.allowWrite", &mut self.allow_write),
            ("filesystem.denyRead", &mut self.deny_read),
            ("filesystem.denyWrite", &mut self.deny_write),
        ]
    }

    pub(super) fn translate(&self, place: &Place, to: &mut Translation) -> Result<()> {
        let (hidden, read_only) = (denied(&self.deny_read, to)?, denied(&self.deny_write, to)?);
        let (hides, keeps) = (reals(&hidden), reals(&read_only));
        let mut readable = self.readable(to)?;
        let (mut writable, mut overruled) = self.writable(&hides, &keeps, to);
        let never_reopened = never_reopened(&hidden, &readable);
        keep_out_of_managed(&hidden, &readable, [&mut writable, &mut overruled], to);
        // A deny of the root spares the kernel's directories.
        let root = hidden.iter().find(|target| target.real.parent().is_none());
        readable.extend(root.map(|root| Target { entry: root.entry, named: "/sys".into(), real: "/sys".into() }));
        // A write grant reopens a denied directory, but not a denied file.
        let reopens = |real: &Path| !hides.contains(real) || real.is_dir();
        readable.extend(overruled.into_iter().filter(|target| reopens(&target.real)));
        let logs = place.holding(PathPattern::path("~/.npm/_logs"));
        let logs = Some(Target { entry: &logs, named: logs.front.clone(), real: to.real(&logs.front) });
        let logs = logs.filter(|_| self.hides_host.is_none());
        writable.extend(logs.filter(|logs| !lies_in(&hides, &logs.real) && !lies_in(&keeps, &logs.real)));

        let (read, written) = (reals(&readable), reals(&writable));
        let is_lifted = |real: &&Path| {
            !never_reopened.contains(real) && (read.contains(real) || (written.contains(real) && reopens(real)))
        };
        let (lifted, hides) = hides.iter().copied().partition(is_lifted);
        let access = RuntimeAccess { read, written, read_only: keeps, hidden: hides, lifted };
        grant(&readable, &writable, &access, place, to);
        self.deny(&hidden, &read_only, &access, to)?;
        let cwd = to.around.cwd;
        if access.written.iter().any(|path| overlap(path, cwd)) {
            self.guards.add(place, access.writes(&cwd.join(GIT_CONFIG)), &mut to.document.filesystem);
        }
        Ok(())
    }

    fn deny(
        &self,
        hidden: &[Target],
        read_only: &[Target],
        access: &RuntimeAccess,
        to: &mut Translation,
    ) -> Result<()> {
        let granted = &access.read | &access.written;
        let deny_read = denies::rules(&self.deny_read, hidden, &access.lifted, &granted, to)?;
        let deny_write = denies::rules(&self.deny_write, read_only, &PathSet::new(), &granted, to)?;
        let lifted = hidden.iter().filter(|it| access.lifted.contains(&*it.real));
        let stays_read_only = lifted.filter(|it| it.real.is_dir() && !access.written.contains(&*it.real));
        let files = &mut to.document.filesystem;
        files.deny_read.extend(deny_read);
        files.deny_write.extend(stays_read_only.map(|it| rule(&it.entry.place, exactly(&it.named))));
        files.deny_write.extend(deny_write);
        Ok(())
    }

    /// A grant names a link, and not where it leads.
    fn readable(&self, to: &mut Translation) -> Result<Vec<Target<'_>>> {
        let mut targets = Vec::new();
        for entry in &self.allow_read {
            if leaves_a_glob(entry, to) {
                continue;
            }
            let named = named(entry, false, to)?.into_iter().filter(|named| !to.absolute(named).is_symlink());
            targets.extend(named.map(|named| Target { entry, real: to.real(&named), named }));
        }
        Ok(targets)
    }

    /// The write grants that hold, and those that a deny leaves only readable.
    fn writable(
        &self,
        hidden: &PathSet,
        read_only: &PathSet,
        to: &mut Translation,
    ) -> (Vec<Target<'_>>, Vec<Target<'_>>) {
        let (mut targets, mut overruled) = (Vec::new(), Vec::new());
        for entry in &self.allow_write {
            let named = entry.literal();
            let target = Target { entry, real: to.real(&named), named: named.clone() };
            let why = if (!entry.parts.is_empty() && !target.real.exists()) || leaves_a_glob(entry, to) {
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

/// `[old]/../out` grants `out` only if there is an `[old]`.
fn leaves_a_glob(entry: &PathPattern, to: &Translation) -> bool {
    let mut left = entry.front.ancestors().filter(|path| path.ends_with("..")).flat_map(Path::ancestors);
    left.any(|path| {
        path.file_name().is_some_and(|name| is_wild(&name.to_string_lossy())) && !to.absolute(path).exists()
    })
}

/// The denied paths that no grant of the same path reopens. Beside a managed file, only its own `readable` are left.
fn never_reopened<'a>(hidden: &'a [Target], readable: &[Target]) -> PathSet<'a> {
    let read = reals(readable);
    reals(hidden.iter().filter(|it| it.entry.wins_ties || (it.entry.managed && !read.contains(&*it.real))))
}

/// A write grant lets the command read too, so other files get none in what a managed file hides.
fn keep_out_of_managed(hidden: &[Target], readable: &[Target], writes: [&mut Vec<Target>; 2], to: &mut Translation) {
    let hides = reals(hidden.iter().filter(|it| it.entry.managed));
    let grants = writes.iter().flat_map(|targets| targets.iter()).filter(|it| it.entry.managed);
    let shows: HashSet<_> = grants.map(|it| it.real.clone()).chain(readable.iter().map(|it| it.real.clone())).collect();
    for targets in writes {
        targets.retain(|Target { entry, named, real }| {
            let deciding = real.ancestors().find(|dir| shows.contains(*dir) || hides.contains(dir));
            let is_kept = deciding.is_none_or(|dir| shows.contains(dir));
            if !is_kept {
                to.note(&entry.place, format!("{} is not writable: a managed file hides it", shown(named)));
            }
            is_kept
        });
    }
}

/// The current directory is no grant to the runtime, so the workspace gets only what the rules give it.
fn grant(readable: &[Target], writable: &[Target], access: &RuntimeAccess, place: &Place, to: &mut Translation) {
    let (cwd, workspace) = (to.around.cwd, to.real(to.purpose.workspace));
    to.document.workspace.path = place.setting(".");
    // Writing is the default. To say so would undo a lower layer's `read` or `copy`.
    to.document.workspace.mode = (!access.writes(&workspace)).then(|| place.holding(WorkspaceMode::Read));
    let granted = |it: &Target| rule(&it.entry.place, PathEntry { best_effort: true, ..exactly(&it.named) });
    let files = &mut to.document.filesystem;
    files.allow_read.extend(readable.iter().map(granted));
    // The workspace's mode stands for its own grant, so that another layer can change it.
    files.allow_write.extend(writable.iter().filter(|target| target.real != workspace).map(granted));
    // What the compiler would grant by itself, such as a git directory elsewhere, loses to this.
    files.deny_write.push(rule(place, exactly(Path::new("/"))));
    files.deny_read.extend((!access.shows(cwd)).then(|| rule(place, exactly(Path::new(".")))));
}
