//! Private copies that are mounted over guarded files. Inside they are ordinary files, and the host gets only what is
//! the user's.

mod caller;
mod calls;
mod directory;
mod file;
mod mount;
mod tree;
mod unfinished;

use std::io;
use std::path::{Path, PathBuf};

use super::records::Records;
use super::settings;
use super::version::Version;
use crate::events::{Event, Guarded};
use crate::plan::Plan;
use crate::plan::quarantine::{GuardReason, Watched};
use crate::plan::view::{below, lineage, tree_order};
use crate::sys::files::{Alarm, Dir};
use crate::text::{quoted, shown};
use calls::Names;
use directory::DirectoryShadow;
use file::FileShadow;
use unfinished::Unfinished;

pub struct Shadows<'a> {
    plan: &'a Plan,
    /// Both are in `tree_order`.
    files: Vec<FileShadow>,
    directories: Vec<DirectoryShadow<'a>>,
    names: Names,
    unfinished: Vec<Unfinished>,
    /// Whether the calls that a mount would make fail come to us.
    is_listening: bool,
    made: usize,
    /// Whether the last `poll` could not look at a directory.
    has_failed: bool,
    /// The shadows that are gone, until the quarantine has taken over from them.
    pub lifted: Vec<Lifted>,
    events: Vec<Event>,
}

pub struct Lifted {
    pub path: PathBuf,
    /// The host's files at and below it.
    pub originals: Vec<(PathBuf, Version)>,
}

/// What the command has at a path, against what the host has.
struct Difference {
    path: PathBuf,
    base: Version,
    held: Version,
    /// The role did not start with it.
    is_new: bool,
    is_git_config: bool,
}

struct PrivateDirectory {
    path: PathBuf,
    dir: Dir,
}

impl<'a> Shadows<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let (files, directories, names, unfinished, lifted, events) = Default::default();
        Self {
            plan,
            files,
            directories,
            names,
            unfinished,
            is_listening: false,
            made: 0,
            has_failed: false,
            lifted,
            events,
        }
    }

    /// Runs in the finished view, before the command starts.
    pub fn mount(&mut self, records: &mut Records) {
        for path in &self.plan.quarantine.shadows {
            self.names.add(path);
            if let Err(cause) = self.add(path, !is_pointer(path), records)
                && cause.kind() != io::ErrorKind::NotFound
            {
                self.tell(Guarded::Unshadowed { path: shown(path), cause: cause.to_string() });
            }
        }
    }

    /// Those that init has to hear of.
    pub fn calls(&self) -> &'static [libc::c_long] {
        match self.is_in_the_way() {
            true => calls::CALLS,
            false if self.files.iter().any(|file| file.is_git_config) => calls::CONFIG_CALLS,
            false => &[],
        }
    }

    /// Whether git may have to remove or rename something that a mount of ours is in the way of.
    fn is_in_the_way(&self) -> bool {
        let is_in_worktree =
            |path: &Path| !self.plan.quarantine.git_dirs.iter().any(|git_dir| below(path, git_dir).is_some());
        let files = self.files.iter().map(|file| &file.path);
        files.chain(self.directories.iter().map(|directory| &directory.path)).any(|path| is_in_worktree(path))
    }

    pub fn listen(&mut self) {
        self.is_listening = self.is_in_the_way();
    }

    /// Git could not replace a tracked file or a submodule's pointer that is mounted on, and we would not hear of it.
    pub fn lift_tracked_files(&mut self, records: &mut Records) {
        for index in (0..self.files.len()).rev() {
            let FileShadow { path, is_git_config, .. } = &self.files[index];
            if !is_git_config && (is_pointer(path) || records.is_tracked(path)) {
                self.lift_file(index, records);
            }
        }
    }

    /// Whether the command sees a copy at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        self.file_at(path).is_ok() || self.around(path).any(|(index, rest)| !self.directories[index].is_passed(rest))
    }

    fn file_at(&self, path: &Path) -> Result<usize, usize> {
        self.files.binary_search_by(|file| tree_order(&file.path, path))
    }

    fn directory_at(&self, path: &Path) -> Result<usize, usize> {
        self.directories.binary_search_by(|directory| tree_order(&directory.path, path))
    }

    /// The directories that are or hold `path`, nearest first, each with the rest of the path.
    fn around<'p>(&self, path: &'p Path) -> impl Iterator<Item = (usize, &'p Path)> {
        lineage(path).filter_map(move |above| self.directory_at(above).ok().zip(below(path, above)))
    }

    /// Runs a few times a second, and when a mount changes.
    pub fn poll(&mut self, records: &mut Records) {
        self.has_failed = false;
        self.catch_up();
        for index in (0..self.directories.len()).rev() {
            let directory = &mut self.directories[index];
            let is_in_place = directory.is_in_place();
            // The command may be in the middle of a change. The look at exit tells of an error that lasts.
            self.has_failed |= is_in_place && directory.exchange(false, records).is_err();
            if !is_in_place || directory.is_bypassed {
                self.lift_directory(index, records);
            }
        }
        for index in (0..self.files.len()).rev() {
            if self.files[index].follow_host().is_err() {
                self.finish_file(index, records);
                self.lift_file(index, records);
            }
        }
    }

    /// Whether `watch` tells of all that `poll` could find. It would miss a write through a mapping of the host's file.
    pub fn is_quiet(&self) -> bool {
        !self.has_failed
            && self.unfinished.is_empty()
            && self.files.iter().all(FileShadow::has_users_base)
            && self.directories.iter().all(|directory| directory.is_sealed)
    }

    pub fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.watch(alarm))?;
        self.directories.iter().try_for_each(|directory| directory.watch(alarm))
    }

    /// Where a shadow could show the `versions` that were just set aside from the `guarded` path.
    pub fn place_for<'p>(&self, guarded: &'p Path, versions: &[(PathBuf, Version)]) -> Option<&'p Path> {
        let quarantine = &self.plan.quarantine;
        let place =
            guarded.parent().filter(|parent| quarantine.directories.iter().any(|it| it == parent)).unwrap_or(guarded);
        let is_directory = versions.iter().all(|(path, _)| path != place);
        let is_free = quarantine.may_shadow && self.plan.is_plain(place) && !settings::is_repositorys_own(place);
        (is_free && !versions.is_empty() && (is_directory || self.is_listening)).then_some(place)
    }

    /// Lets the command go on with those versions.
    pub fn adopt(&mut self, place: &Path, versions: &[(PathBuf, Version)], records: &mut Records) -> bool {
        let is_directory = versions.iter().all(|(path, _)| path != place);
        // It is the command's own, and was renamed a moment ago.
        let made = || Dir::open_or_make(place, 0o777).map(drop);
        if !self.covers(place) && (is_directory && made().is_err() || self.add(place, false, records).is_err()) {
            return false;
        }
        versions.iter().all(|(path, version)| self.put(path, version).is_ok())
    }

    /// Runs once every other process inside is gone. A shadow that stays needs no further check.
    pub fn finish(&mut self, records: &mut Records) {
        self.catch_up();
        for index in (0..self.files.len()).rev() {
            if self.files[index].is_untouched() && records.held_below(&self.files[index].path).is_empty() {
                continue;
            }
            let is_there = self.files[index].follow_host().is_ok();
            self.finish_file(index, records);
            if !is_there || !self.files[index].is_sealed {
                self.lift_file(index, records);
            }
        }
        for index in (0..self.directories.len()).rev() {
            let directory = &mut self.directories[index];
            if !directory.is_in_place() {
                self.lift_directory(index, records);
                continue;
            }
            let (exchanged, path) = (directory.exchange(false, records), directory.path.clone());
            if let Err(cause) = exchanged {
                self.tell(Guarded::NotHeld { path: shown(&path), cause: cause.to_string() });
            }
            let directory = &self.directories[index];
            if directory.needs_check() || directory.is_removed {
                let is_removed = directory.is_removed && directory.is_empty();
                self.lift_directory(index, records);
                let _ = is_removed.then(|| std::fs::remove_dir(&path));
            } else {
                directory.differences().into_iter().for_each(|difference| self.hold(difference, records));
            }
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn add(&mut self, path: &Path, is_sealed: bool, records: &mut Records) -> io::Result<()> {
        let quarantine = &self.plan.quarantine;
        let is_directory = path.symlink_metadata()?.is_dir();
        self.made += 1;
        let (top, name) = (Dir::open(&quarantine.shadows_dir)?, self.made.to_string());
        top.make_dir(name.as_ref(), 0o700)?;
        let private = PrivateDirectory { path: quarantine.shadows_dir.join(&name), dir: top.dir(name)? };
        self.names.add(path);
        if is_directory {
            let (Ok(index) | Err(index)) = self.directory_at(path);
            self.directories.insert(index, DirectoryShadow::new(path, quarantine, is_sealed, private, records)?);
        } else {
            let is_this =
                |it: &Watched| it.purpose == GuardReason::GitConfig && it.path.as_os_str() == path.as_os_str();
            let is_config = settings::is_repositorys_own(path) && quarantine.files.iter().any(is_this);
            let (Ok(index) | Err(index)) = self.file_at(path);
            self.files.insert(index, FileShadow::new(path, is_config, is_sealed, private, records)?);
        }
        Ok(())
    }

    /// Writes to whichever file the command sees at `path`.
    fn put(&mut self, path: &Path, version: &Version) -> io::Result<()> {
        match self.file_at(path).ok().map(|index| &mut self.files[index]) {
            Some(file) => file.write(version).and_then(|()| file.follow_host()),
            None => version.write(&Dir::open(Path::new("/"))?, path.strip_prefix("/").unwrap_or(path)),
        }
    }

    fn finish_file(&mut self, index: usize, records: &mut Records) {
        match self.files[index].finish(&self.plan.quarantine, records) {
            Ok(difference) => self.hold(difference, records),
            Err(cause) => {
                self.tell(Guarded::NotHeld { path: shown(&self.files[index].path), cause: cause.to_string() })
            }
        }
    }

    fn lift_file(&mut self, index: usize, records: &mut Records) {
        let mut file = self.files.remove(index);
        file.unmount();
        if file.is_sealed {
            records.vouch(&file.path, &file.base);
        }
        if file.has_users_base() {
            self.lifted.push(Lifted { path: file.path.clone(), originals: vec![(file.path, file.base)] });
        }
    }

    fn lift_directory(&mut self, index: usize, records: &mut Records) {
        let mut directory = self.directories.remove(index);
        directory.unmount();
        // What the command wrote since the last look, if the host has taken the directory away.
        let _ = directory.look_inside();
        directory.differences().into_iter().for_each(|difference| self.hold(difference, records));
        self.lifted
            .extend(directory.originals(records).map(|originals| Lifted { path: directory.path.clone(), originals }));
    }

    fn hold(&mut self, Difference { path, base, held, is_new, is_git_config }: Difference, records: &mut Records) {
        let is_held = base != held;
        match records.settle(&path, &base, &held, is_git_config) {
            Ok(()) if is_held && is_new => {
                let quarantine = &self.plan.quarantine;
                let state_dir = quarantine.state_dir.as_ref().filter(|_| quarantine.state_is_moved).map(quoted);
                self.tell(Guarded::Held { path: shown(records.on_host(&path)), state_dir });
            }
            Err(cause) if is_held => self.tell(Guarded::NotHeld { path: shown(&path), cause: cause.to_string() }),
            _ => {}
        }
    }

    fn tell(&mut self, finding: Guarded) {
        self.events.push(Event::Guarded(finding));
    }
}

/// A submodule's. It can move with its directory, so another file in its place is not known to be the user's.
fn is_pointer(path: &Path) -> bool {
    path.ends_with(".git")
}
