//! Renames files that the host would run later, if they appear during the run.
//!
//! It runs in init, which outlives a killed runner. The runner keeps a `Backstop` for a killed init.

mod backstop;
mod disk;
mod dotenv;
mod git;
mod harmless;
mod patterns;
mod snapshot;

use std::borrow::Cow;
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::events::{Event, Guarded, Replacement};
use crate::plan::quarantine::{AtLaunch, GuardReason, Quarantine, Watched};
use crate::text::{quoted, shown};
pub use backstop::Backstop;
use disk::{ChangeTime, Lookup};
use git::Inspection;
use snapshot::Snapshot;

const NOT_KEPT: &str = "it was a link, could not be read, or lay past the first 4 MiB";

pub struct Watch<'a> {
    plan: Cow<'a, Quarantine>,
    started: ChangeTime,
    /// One for each of the plan's files.
    states: Vec<State>,
    dot_envs: dotenv::Originals,
    /// With whether it was renamed. A command that keeps writing the same file gets one line.
    reported: HashSet<(PathBuf, bool)>,
    /// Room on each root's disk for putting the originals back.
    reserves: Vec<OwnedFd>,
}

enum State {
    Missing,
    /// With its inode. The snapshot is taken at the first look, which a short run never pays for.
    Held(u64, Option<Snapshot>),
    /// The host removed it, as a checkout does. It may come back as it was.
    Removed(Snapshot),
    Unheld(Snapshot),
}

/// Something to rename.
struct Suspect {
    path: PathBuf,
    purpose: GuardReason,
    stand_in: Option<StandIn>,
    /// Something else stood here at launch.
    had_original: bool,
}

/// A file to put in a suspect's place: what was there at launch, or else the suspect made harmless.
struct StandIn {
    mode: u32,
    bytes: Vec<u8>,
    kind: Replacement,
}

impl Suspect {
    fn new(path: impl Into<PathBuf>, purpose: GuardReason) -> Self {
        Self { path: path.into(), purpose, stand_in: None, had_original: false }
    }
}

impl<'a> Watch<'a> {
    /// Runs before the command starts.
    pub fn new(plan: &'a Quarantine) -> Self {
        let mut watch = Self::over(Cow::Borrowed(plan));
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

    fn over(plan: Cow<'a, Quarantine>) -> Self {
        let state = |file: &Watched| match file.at_launch {
            AtLaunch::Missing => State::Missing,
            AtLaunch::Held => disk::inode(&file.path).map_or(State::Missing, |inode| State::Held(inode, None)),
            AtLaunch::Unheld => State::Unheld(Snapshot::of(&file.path)),
        };
        let (started, states) = (ChangeTime::now(), plan.files.iter().map(state).collect());
        let dot_envs = dotenv::Originals::read(&plan);
        Self { plan, started, states, dot_envs, reported: HashSet::new(), reserves: Vec::new() }
    }

    /// Runs a few times a second.
    pub fn poll(&mut self) -> Vec<Event> {
        self.check(false)
    }

    /// Runs once every other process inside is gone.
    pub fn sweep(&mut self) -> Vec<Event> {
        self.reserves.clear();
        self.check(true)
    }

    fn check(&mut self, at_exit: bool) -> Vec<Event> {
        let mut inspection = Inspection::new(&self.plan, self.started, at_exit);
        for (file, state) in self.plan.files.iter().zip(&mut self.states) {
            if let State::Held(inode, snapshot) = state {
                if !disk::is_still_guarded(&file.path, *inode) {
                    *state = snapshot.take().map_or(State::Missing, State::Removed);
                } else if snapshot.is_none() && !at_exit && file.purpose == GuardReason::Listed {
                    *snapshot = Some(Snapshot::of(&file.path));
                }
            }
            match state {
                State::Missing if at_exit || !matches!(file.purpose, GuardReason::Listed | GuardReason::Denied) => {
                    inspection.new_file(&file.path, file.purpose, None);
                }
                State::Removed(snapshot) if at_exit => {
                    let is_there = matches!(disk::find(&file.path, &self.plan.roots), Lookup::Exists(_));
                    if !is_there || !snapshot.changes(file, &self.plan).is_empty() {
                        inspection.new_file(&file.path, file.purpose, None);
                    }
                }
                State::Unheld(snapshot) if at_exit => match disk::find(&file.path, &self.plan.roots) {
                    Lookup::Missing => {}
                    Lookup::Failed(errno) => inspection.cannot_check(&file.path, errno.desc()),
                    Lookup::LinkAbove(link) => inspection.suspects.push(Suspect::new(link, file.purpose)),
                    Lookup::Exists(meta) => {
                        let changes = snapshot.changes(file, &self.plan);
                        if !changes.is_empty() && !inspection.is_honest_successor(file, &meta) {
                            inspection.suspects.extend(changes);
                        }
                    }
                },
                _ => {}
            }
        }
        if at_exit {
            patterns::inspect(&self.plan, self.started, &mut inspection);
            inspection.suspects.extend(self.dot_envs.suspects(&self.plan, self.started));
        }
        inspection.repositories();
        let is_remounted = |suspect: &&Suspect| !at_exit && self.was_held(&suspect.path);
        inspection.suspects.iter().filter(is_remounted).for_each(|suspect| disk::unmount(&suspect.path));
        let Inspection { suspects, unchecked, .. } = inspection;
        let renamed = suspects.into_iter().flat_map(|suspect| self.quarantine(suspect, at_exit));
        renamed.chain(unchecked).map(Event::Guarded).collect()
    }

    fn was_held(&self, path: &Path) -> bool {
        self.plan.files.iter().any(|file| file.at_launch == AtLaunch::Held && file.path == path)
    }

    fn quarantine(
        &mut self,
        Suspect { path, purpose, stand_in, had_original }: Suspect,
        at_exit: bool,
    ) -> Vec<Guarded> {
        if purpose != GuardReason::Denied && self.plan.lifted.contains(&path) {
            return Vec::new();
        }
        let (renamed, unplaced) = match disk::set_aside(&path, stand_in.as_ref()) {
            // Another run in the same workspace was faster.
            Err(Errno::ENOENT) => return Vec::new(),
            // A guard was mounted on it meanwhile. At exit it is gone.
            Err(Errno::EBUSY | Errno::EROFS) if !at_exit => return Vec::new(),
            Err(errno) => (Err(errno), had_original.then(|| errno.desc().to_owned())),
            Ok((name, Err(error))) => (Ok(name), Some(error.to_string())),
            Ok((name, Ok(()))) => (Ok(name), (had_original && stand_in.is_none()).then(|| NOT_KEPT.to_owned())),
        };
        if !self.reported.insert((path.clone(), renamed.is_ok())) {
            return Vec::new();
        }
        let replacement = stand_in.filter(|_| unplaced.is_none()).map(|placed| placed.kind);
        let finding = match renamed {
            // The new file has every line. A second one would hold its secrets under a name that git does not ignore.
            Ok(name) if replacement == Some(Replacement::Commented) && disk::remove_beside(&path, &name).is_ok() => {
                Guarded::Commented { path: shown(&path) }
            }
            Ok(name) => Guarded::Quarantined {
                path: shown(&path),
                new_name: shown(name),
                replacement,
                fix: (purpose != GuardReason::Denied).then(|| format!("--allow-write {}", quoted(&path))),
            },
            Err(errno) => Guarded::NotQuarantined { path: shown(&path), cause: errno.desc().into() },
        };
        let unplaced = unplaced.map(|cause| Guarded::NotRestored { path: shown(&path), cause, saved_as: None });
        [finding].into_iter().chain(unplaced).collect()
    }
}
