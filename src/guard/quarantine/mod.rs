//! Sets aside what the host would run later, where no shadow keeps it from appearing.
//!
//! It runs in init. The runner keeps a `Backstop` for a killed init.

mod backstop;
mod disk;
mod dotenv;
mod git;
mod harmless;
mod patterns;
mod snapshot;
mod verdict;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::records::Records;
use super::shadows::{Lifted, Shadows};
use super::version::Version;
use crate::events::{Event, Replacement};
use crate::host::git::layout;
use crate::plan::quarantine::{AtLaunch, GuardReason, Pattern, Quarantine, Watched};
use crate::sys::files::{Alarm, Dir};
pub use backstop::Backstop;
pub use disk::reserve;
use disk::{ChangeTime, Lookup};
use git::Inspection;
pub use harmless::in_roots;
use snapshot::Snapshot;

pub struct Watch<'a> {
    plan: Cow<'a, Quarantine>,
    started: ChangeTime,
    /// One for each of the plan's files.
    states: Vec<State>,
    dot_envs: dotenv::Originals,
    /// The suspects of the last look that may have been half written, and since when they are suspects.
    unsettled: HashMap<PathBuf, Instant>,
    /// With whether it was renamed. A command that keeps writing the same file gets one line.
    reported: HashSet<(PathBuf, bool)>,
    /// Room on each root's disk for putting the originals back.
    reserves: Vec<OwnedFd>,
    /// Whether the last look met nothing that the command can write, so that only a new name could matter.
    pub(super) is_quiet: bool,
}

enum State {
    /// Or under a shadow, which knows the originals.
    Missing,
    /// Read-only, with its inode. The snapshot is taken at the first look, which a short run never pays for.
    Held(u64, Option<Snapshot>),
    Unheld(Snapshot),
}

/// Something to rename.
struct Suspect {
    path: PathBuf,
    purpose: GuardReason,
    stand_in: Option<StandIn>,
    /// What stood here before.
    original: Version,
}

/// A file to put in a suspect's place: what was there at launch, or else the suspect made harmless.
struct StandIn {
    mode: u32,
    bytes: Vec<u8>,
    kind: Replacement,
}

impl Suspect {
    fn new(path: impl Into<PathBuf>, purpose: GuardReason) -> Self {
        Self { path: path.into(), purpose, stand_in: None, original: Version::Missing }
    }
}

impl<'a> Watch<'a> {
    /// Runs before the command starts.
    pub(super) fn new(plan: &'a Quarantine, shadows: &Shadows) -> Self {
        let at_launch = |file: &Watched| match file.at_launch {
            AtLaunch::Shadowed | AtLaunch::Unheld if shadows.covers(&file.path) => AtLaunch::Missing,
            other => other,
        };
        let mut watch = Self::over(Cow::Borrowed(plan), at_launch);
        for root in &plan.roots {
            let snapshots = watch.states.iter().filter_map(|state| match state {
                State::Unheld(snapshot) => Some(snapshot),
                _ => None,
            });
            let originals = snapshots.flat_map(Snapshot::contents).filter(|(path, _)| path.starts_with(root));
            watch.reserves.extend(disk::reserve(root, originals.map(|(_, bytes)| bytes.len())));
        }
        watch
    }

    fn over(plan: Cow<'a, Quarantine>, at_launch: impl Fn(&Watched) -> AtLaunch) -> Self {
        let state = |file: &Watched| match at_launch(file) {
            AtLaunch::Missing => State::Missing,
            AtLaunch::Held => disk::inode(&file.path).map_or(State::Missing, |inode| State::Held(inode, None)),
            AtLaunch::Shadowed | AtLaunch::Unheld => State::Unheld(Snapshot::of(&file.path)),
        };
        let (started, states) = (ChangeTime::now(), plan.files.iter().map(state).collect());
        let (dot_envs, (unsettled, reported, reserves)) = (dotenv::Originals::read(&plan), Default::default());
        Self { plan, started, states, dot_envs, unsettled, reported, reserves, is_quiet: false }
    }

    /// Runs a few times a second, and `at_exit` once every other process inside is gone.
    pub(super) fn check(&mut self, at_exit: bool, shadows: &mut Shadows, records: &mut Records) -> Vec<Event> {
        self.is_quiet = shadows.lifted.is_empty();
        std::mem::take(&mut shadows.lifted).into_iter().for_each(|lifted| self.take_over(lifted, records));
        let mut inspection = Inspection::new(&self.plan, self.started, at_exit);
        for (file, state) in self.plan.files.iter().zip(&mut self.states) {
            if (at_exit || !file.waits_for_exit) && !shadows.covers(&file.path) {
                inspection.watched(file, state, at_exit, &self.plan);
            }
        }
        let is_due = |pattern: &&Pattern| patterns::is_due(pattern, at_exit) && !shadows.covers(&pattern.directory);
        patterns::inspect(self.plan.patterns.iter().filter(is_due), &self.plan, self.started, &mut inspection);
        if at_exit {
            inspection.suspects.extend(self.dot_envs.suspects(&self.plan, self.started));
        }
        inspection.repositories();
        let Inspection { suspects, unchecked, has_met_any, .. } = inspection;
        self.is_quiet &= !has_met_any;
        let findings = self.deal_with(suspects, at_exit, shadows, records);
        findings.into_iter().chain(unchecked).map(Event::Guarded).collect()
    }

    /// Has `alarm` ring when a name comes or goes where `check` looks before the exit.
    pub(super) fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        let Quarantine { files, patterns, roots, git_dirs, .. } = &*self.plan;
        let parents = files.iter().filter(|file| !file.waits_for_exit).filter_map(|file| file.path.parent());
        let listed = patterns.iter().filter(|it| patterns::is_due(it, false)).map(|it| &it.directory);
        let mut directories = BTreeSet::new();
        for directory in parents.chain(listed.chain(roots).chain(git_dirs).map(PathBuf::as_path)) {
            if directories.insert(directory) {
                directories.extend(directory.ancestors().take_while(|above| self.plan.holds([*above])));
            }
        }
        // Each comes after its parent, which tells if it is missing now and made later.
        directories.into_iter().try_for_each(|directory| alarm.add_path(directory))?;
        let known: HashSet<_> = git_dirs.iter().collect();
        for git_dir in git_dirs {
            let leads_to_more = |path: &Path| layout::may_hold_git_dirs(path) && !known.contains(&git_dir.join(path));
            Dir::open(git_dir).and_then(|top| alarm.add_tree(&top, leads_to_more))?;
        }
        Ok(())
    }

    fn take_over(&mut self, Lifted { path, originals }: Lifted, records: &mut Records) {
        for (file, state) in self.plan.files.iter().zip(&mut self.states).filter(|(it, _)| it.path.starts_with(&path)) {
            let own: Vec<_> = originals.iter().filter(|(path, _)| path.starts_with(&file.path)).cloned().collect();
            if !own.is_empty() {
                *state = State::Unheld(Snapshot::from_iter(own));
            }
        }
        // The host may have made a file that a pattern stands for.
        originals.iter().filter(|(path, _)| self.plan.lists(path)).for_each(|(path, it)| records.vouch(path, it));
    }
}

impl Inspection<'_> {
    fn watched(&mut self, file: &Watched, state: &mut State, at_exit: bool, plan: &Quarantine) {
        if let State::Held(inode, snapshot) = state {
            if !disk::is_still_guarded(&file.path, *inode) {
                // The host removed it, as a checkout does.
                *state = snapshot.take().map_or(State::Missing, State::Unheld);
            } else if snapshot.is_none() && !at_exit && file.purpose == GuardReason::Listed {
                *snapshot = Some(Snapshot::of(&file.path));
            }
        }
        match state {
            State::Missing => self.new_file(&file.path, file.purpose, None),
            State::Held(..) => {}
            State::Unheld(snapshot) => match self.find(&file.path) {
                Lookup::Missing => {}
                Lookup::Failed(errno) => self.cannot_check(&file.path, errno.desc()),
                Lookup::LinkAbove(link) => self.suspects.push(Suspect::new(link, file.purpose)),
                Lookup::Exists(meta) => {
                    let changes = snapshot.changes(file, plan, at_exit);
                    if !changes.is_empty() && !self.is_honest_successor(file, &meta) {
                        self.suspects.extend(changes);
                    }
                }
            },
        }
    }
}
