//! Renames files that the host would run later, if they appear during the run.
//!
//! It runs in init, which outlives a killed runner. Init sees each write root at the host's own path.

mod disk;
mod git;
mod harmless;
mod snapshot;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::events::{Event, Guarded, Replacement};
use crate::plan::quarantine::{AtLaunch, Purpose, Quarantine, Watched};
use crate::text::{quoted, shown};
use disk::{Found, Moment};
use git::Inspection;
use snapshot::Snapshot;

pub struct Watch<'a> {
    plan: &'a Quarantine,
    started: Moment,
    /// One for each of the plan's files.
    states: Vec<State>,
    /// A command that keeps writing the same file gets one line.
    reported: HashSet<PathBuf>,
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
    purpose: Purpose,
    stand_in: Option<StandIn>,
}

/// A file to put in a suspect's place: what was there at launch, or else the suspect's harmless part.
struct StandIn {
    mode: u32,
    bytes: Vec<u8>,
    is_original: bool,
}

impl Suspect {
    fn new(path: impl Into<PathBuf>, purpose: Purpose) -> Self {
        Self { path: path.into(), purpose, stand_in: None }
    }
}

impl<'a> Watch<'a> {
    /// Runs before the command starts.
    pub fn new(plan: &'a Quarantine) -> Self {
        let state = |file: &Watched| match file.at_launch {
            AtLaunch::Missing => State::Missing,
            AtLaunch::Held => disk::inode(&file.path).map_or(State::Missing, |inode| State::Held(inode, None)),
            AtLaunch::Unheld => State::Unheld(Snapshot::of(&file.path)),
        };
        Self { plan, started: Moment::now(), states: plan.files.iter().map(state).collect(), reported: HashSet::new() }
    }

    /// Runs a few times a second.
    pub fn poll(&mut self) -> Vec<Event> {
        self.check(false)
    }

    /// Runs once every other process inside is gone.
    pub fn sweep(&mut self) -> Vec<Event> {
        self.check(true)
    }

    fn check(&mut self, at_exit: bool) -> Vec<Event> {
        let mut inspection = Inspection::new(self.plan, self.started, at_exit);
        for (file, state) in self.plan.files.iter().zip(&mut self.states) {
            if let State::Held(inode, snapshot) = state {
                if !disk::is_still_guarded(&file.path, *inode) {
                    *state = snapshot.take().map_or(State::Missing, State::Removed);
                } else if snapshot.is_none() && !at_exit && file.purpose == Purpose::Listed {
                    *snapshot = Some(Snapshot::of(&file.path));
                }
            }
            match state {
                State::Missing if at_exit || !matches!(file.purpose, Purpose::Listed | Purpose::Denied) => {
                    inspection.new_file(&file.path, file.purpose, None);
                }
                State::Removed(snapshot) if at_exit => {
                    let is_there = matches!(disk::find(&file.path, &self.plan.roots), Found::It(_));
                    if !is_there || !snapshot.changes(file, self.plan).is_empty() {
                        inspection.new_file(&file.path, file.purpose, None);
                    }
                }
                State::Unheld(snapshot) if at_exit => match disk::find(&file.path, &self.plan.roots) {
                    Found::Nothing => {}
                    Found::Failed(errno) => inspection.cannot_check(&file.path, errno.desc()),
                    Found::LinkAbove(link) => inspection.suspects.push(Suspect::new(link, file.purpose)),
                    Found::It(meta) => {
                        let changes = snapshot.changes(file, self.plan);
                        if !changes.is_empty() && !inspection.is_honest_successor(file, &meta) {
                            inspection.suspects.extend(changes);
                        }
                    }
                },
                _ => {}
            }
        }
        inspection.repositories();
        let is_remounted = |suspect: &&Suspect| !at_exit && self.was_held(&suspect.path);
        inspection.suspects.iter().filter(is_remounted).for_each(|suspect| disk::unmount(&suspect.path));
        let Inspection { suspects, unchecked, .. } = inspection;
        let renamed = suspects.into_iter().filter_map(|suspect| self.quarantine(suspect, at_exit));
        renamed.chain(unchecked).map(Event::Guarded).collect()
    }

    fn was_held(&self, path: &Path) -> bool {
        self.plan.files.iter().any(|file| file.at_launch == AtLaunch::Held && file.path == path)
    }

    fn quarantine(&mut self, Suspect { path, purpose, stand_in }: Suspect, at_exit: bool) -> Option<Guarded> {
        if purpose != Purpose::Denied && self.plan.lifted.contains(&path) {
            return None;
        }
        let finding = match disk::set_aside(&path, stand_in.as_ref()) {
            // Another run in the same workspace was faster.
            Err(Errno::ENOENT) => return None,
            // A guard was mounted on it meanwhile. At exit it is gone.
            Err(Errno::EBUSY | Errno::EROFS) if !at_exit => return None,
            Ok((name, is_placed)) => Guarded::Quarantined {
                path: shown(&path),
                new_name: shown(name),
                replacement: stand_in.filter(|_| is_placed).map(|placed| match placed.is_original {
                    true => Replacement::Original,
                    false => Replacement::HarmlessSettings,
                }),
                fix: (purpose != Purpose::Denied).then(|| format!("--allow-write {}", quoted(&path))),
            },
            Err(cause) => Guarded::NotQuarantined { path: shown(&path), cause: cause.desc().into() },
        };
        self.reported.insert(path).then_some(finding)
    }
}
