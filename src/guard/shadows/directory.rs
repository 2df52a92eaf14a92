//! The shadow of a directory that is guarded, or that holds guarded files. It and the host's are kept in step.
//!
//! A subdirectory that is not guarded is the host's own, mounted in the copy: `.claude/worktrees` can be huge.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::mount::Mount;
use super::tree::Tree;
use super::{Difference, PrivateDirectory};
use crate::guard::records::Records;
use crate::guard::version::Version;
use crate::plan::quarantine::{Quarantine, is_sample};
use crate::plan::view::below;
use crate::sys::files::{Alarm, Dir, Type};

/// At the start. A directory with more gets no shadow.
const MAX_FILES: usize = 4096;
/// Later on. What the command makes past these is lost, and the summary says so.
const MAX_LATER_FILES: usize = 100_000;
const MAX_SUBDIRECTORIES: usize = 64;

pub struct DirectoryShadow<'a> {
    pub path: PathBuf,
    plan: &'a Quarantine,
    pub host: Tree,
    pub private: Tree,
    mount: Option<Mount>,
    /// The host's subdirectories, each with its inode.
    pub passed: BTreeMap<OsString, (u64, Mount)>,
    /// It holds a submodule's hooks. Copying git's samples would be most of what each submodule adds to a launch.
    omits_samples: bool,
    /// The role's held changes, as they were put in.
    at_start: BTreeMap<PathBuf, Version>,
    /// No command can have had the host's directory open, so what changes there is the user's doing.
    pub is_sealed: bool,
    /// The command has removed it, while the host's still held something.
    pub is_removed: bool,
    has_returned: bool,
    /// The host's directory has a guarded file that the command may have put there.
    pub is_bypassed: bool,
}

impl<'a> DirectoryShadow<'a> {
    pub fn new(
        path: &Path,
        plan: &'a Quarantine,
        is_sealed: bool,
        private: PrivateDirectory,
        records: &mut Records,
    ) -> io::Result<Self> {
        let (host, private) = (Tree::new(Dir::open(path)?), Tree::new(private.dir));
        private.dir.as_file().set_permissions(host.dir.as_file().metadata()?.permissions())?;
        let (mount, passed, at_start) = Default::default();
        let git_dirs = plan.git_dirs.iter().filter(|git_dir| below(path, git_dir).is_some());
        let mut shadow = Self {
            omits_samples: path.ends_with("hooks") && git_dirs.count() > 1,
            path: path.into(),
            plan,
            host,
            private,
            mount,
            passed,
            at_start,
            is_sealed,
            is_removed: false,
            has_returned: false,
            is_bypassed: false,
        };
        let entries = shadow.host_entries()?;
        let subdirectories = shadow.subdirectories(&entries);
        if subdirectories.len() > MAX_SUBDIRECTORIES {
            return Err(io::Error::other(format!("it holds more than {MAX_SUBDIRECTORIES} directories")));
        }
        shadow.host.look(entries, |path| subdirectories.contains_key(path.as_os_str()), MAX_FILES)?;
        for path in Vec::from_iter(shadow.host.paths().cloned()) {
            if shadow.is_suspect(&path, records) {
                return Err(io::Error::other("it holds a file that may be the command's"));
            }
            shadow.private.fill(&shadow.host, &path)?;
            shadow.agree(&path);
        }
        for held in records.held_below(path) {
            let Ok(rest) = held.strip_prefix(path) else { continue };
            if !rest.iter().next().is_none_or(|top| subdirectories.contains_key(top)) {
                let version = records.with_held(&held, shadow.host.now(rest).clone());
                // One that finds no place stays held.
                if version.write(&shadow.private.dir, rest).is_ok() {
                    shadow.at_start.insert(rest.into(), version);
                }
            }
        }
        shadow.mount = Some(Mount::new(shadow.private.dir.as_file(), Path::new("."), path)?);
        shadow.pass(subdirectories);
        Ok(shadow)
    }

    pub fn is_in_place(&self) -> bool {
        self.mount.as_ref().is_some_and(|mount| mount.is_at(&self.path))
    }

    /// Whether `rest` is, or lies in, one of the host's own subdirectories.
    pub fn is_passed(&self, rest: &Path) -> bool {
        rest.iter().next().is_some_and(|top| self.passed.contains_key(top))
    }

    /// Whether what the command puts at `rest` must wait for the user.
    pub fn is_guarded(&self, rest: &Path, is_directory: bool) -> bool {
        self.plan.guards(&self.path.join(rest), is_directory)
    }

    /// Carries the changes of each side to the other. `by_git`: what is gone has left the index too, or is about to.
    pub fn exchange(&mut self, by_git: bool, records: &mut Records) -> io::Result<()> {
        let entries = self.host_entries()?;
        self.pass(self.subdirectories(&entries));
        self.host.look(entries, |path| self.passed.contains_key(path.as_os_str()), MAX_LATER_FILES)?;
        self.look_inside()?;
        // What the command makes under the name of an omitted sample has to meet the host's file.
        if self.omits_samples && self.private.changed().any(|path| is_sample(path)) {
            self.omits_samples = false;
            return self.exchange(by_git, records);
        }
        let changed = self.changed();
        let is_gone = |path: &&PathBuf| {
            [&self.host, &self.private].iter().any(|it| *it.now(path) == Version::Missing && it.has_changed(path))
        };
        let (gone, others): (Vec<_>, Vec<_>) = changed.iter().partition(is_gone);
        for path in gone.into_iter().rev().chain(others) {
            let take = if self.is_guarded(path, false) { Tree::take } else { Tree::take_sparing_writers };
            // What fails is tried again, and held in the end.
            let carried = match (self.host.has_changed(path), self.private.has_changed(path)) {
                (true, _) if self.is_suspect(path, records) => {
                    self.is_bypassed = true;
                    false
                }
                _ if self.host.now(path) == self.private.now(path) => true,
                (true, false) => take(&mut self.private, &self.host, path).is_ok(),
                (false, true) if self.may_return(path, by_git, records) => {
                    self.has_returned = true;
                    drop(records.unused_room());
                    take(&mut self.host, &self.private, path).is_ok()
                }
                _ => false,
            };
            if carried {
                self.agree(path);
            }
        }
        Ok(())
    }

    /// Has `alarm` ring when either side changes.
    pub fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        [&self.host, &self.private].iter().try_for_each(|side| alarm.add_tree(&side.dir, |path| !self.is_passed(path)))
    }

    pub fn look_inside(&mut self) -> io::Result<()> {
        self.private.look(
            self.private.dir.entries()?,
            |path| self.passed.contains_key(path.as_os_str()),
            MAX_LATER_FILES,
        )
    }

    /// The host's files as last seen, if they are known to be the user's.
    pub fn originals(&self, records: &mut Records) -> Option<Vec<(PathBuf, Version)>> {
        let files = self.host.paths().map(|rest| {
            let is_suspect = self.host.has_changed(rest) && self.is_suspect(rest, records);
            (self.path.join(rest), if is_suspect { self.host.before(rest) } else { self.host.now(rest) }.clone())
        });
        self.is_sealed
            .then(|| files.filter(|(_, version)| !matches!(version, Version::Directory | Version::Missing)).collect())
    }

    /// What the host has not taken, and what the role held and no longer does.
    pub fn differences(&self) -> Vec<Difference> {
        let mut paths = self.changed();
        paths.retain(|path| self.private.has_changed(path));
        paths.extend(self.at_start.keys().cloned());
        let as_file =
            |version: &Version| if *version == Version::Directory { Version::Missing } else { version.clone() };
        let difference = |rest: PathBuf| {
            let (base, held) = (as_file(self.private.before(&rest)), as_file(self.private.now(&rest)));
            let is_new = self.at_start.get(&rest) != Some(&held);
            Difference { path: self.path.join(rest), base, held, is_new, is_git_config: false }
        };
        paths.into_iter().map(difference).collect()
    }

    /// Whether the host's directory has to be looked at when the run ends.
    pub fn needs_check(&self) -> bool {
        self.has_returned || self.is_bypassed || !self.is_sealed
    }

    pub fn is_empty(&self) -> bool {
        self.private.dir.entries().is_ok_and(|entries| entries.is_empty())
    }

    pub fn unmount(&mut self) {
        self.mount.take().into_iter().for_each(Mount::remove);
    }

    /// Whether the host has a guarded file at `rest` that may be the command's. That can have had a late shadow's
    /// directory open, or any subdirectory that is not guarded itself.
    fn is_suspect(&self, rest: &Path, records: &mut Records) -> bool {
        let version = self.host.now(rest);
        let is_open =
            || rest.iter().nth(1).and(rest.iter().next()).is_some_and(|top| !self.is_guarded(top.as_ref(), true));
        !matches!(version, Version::Directory | Version::Missing)
            && (!self.is_sealed || is_open())
            && self.is_guarded(rest, false)
            && !records.is_users(&self.path.join(rest), version)
    }

    fn may_return(&self, rest: &Path, by_git: bool, records: &mut Records) -> bool {
        let (path, old, new) = (self.path.join(rest), self.host.now(rest), self.private.now(rest));
        let is_directory = [old, new].iter().all(|it| matches!(it, Version::Directory | Version::Missing));
        let returns = match new {
            _ if !self.is_guarded(rest, is_directory) => return true,
            // Only an empty one can go.
            Version::Missing if is_directory => true,
            // A file may hold the user's safety rules, so it goes only with a checkout, and only if git can bring it back.
            Version::Missing => (by_git || !records.is_tracked(&path)) && records.is_committed(&path, old),
            _ => records.is_users(&path, new),
        };
        if returns && self.is_sealed {
            records.vouch(&path, old);
        }
        returns
    }

    fn host_entries(&self) -> io::Result<Vec<(OsString, Type)>> {
        let mut entries = self.host.dir.entries()?;
        entries.retain(|(name, _)| !(self.omits_samples && is_sample(name.as_ref())));
        Ok(entries)
    }

    fn changed(&self) -> BTreeSet<PathBuf> {
        self.host.changed().chain(self.private.changed()).cloned().collect()
    }

    fn agree(&mut self, path: &Path) {
        self.host.agree(path);
        self.private.agree(path);
    }

    /// The host's that are not guarded, and are not being copied, each with its inode.
    fn subdirectories(&self, entries: &[(OsString, Type)]) -> BTreeMap<OsString, u64> {
        let directories = entries.iter().filter(|(_, kind)| *kind == Type::Directory);
        let is_own =
            |name: &OsString| !self.host.base.contains_key(Path::new(name)) && !self.is_guarded(name.as_ref(), true);
        let with_inode = |name: OsString| self.host.dir.stat(&name).ok().map(|stat| (name, stat.inode));
        directories.map(|(name, _)| name.clone()).filter(is_own).filter_map(with_inode).collect()
    }

    /// One that cannot be mounted, as when the command has made one of that name, is copied like the files.
    fn pass(&mut self, subdirectories: BTreeMap<OsString, u64>) {
        for (name, (inode, mount)) in std::mem::take(&mut self.passed) {
            if subdirectories.get(&name) == Some(&inode) {
                self.passed.insert(name, (inode, mount));
            } else {
                mount.remove();
                let _ = self.private.dir.remove_dir(&name);
            }
        }
        for (name, inode) in subdirectories {
            if self.passed.len() < MAX_SUBDIRECTORIES
                && self.private.dir.make_dir(&name, 0o755).is_ok_and(|is_new| is_new)
            {
                let mount = Mount::new(self.host.dir.as_file(), name.as_ref(), &self.path.join(&name));
                self.passed.extend(mount.ok().map(|mount| (name, (inode, mount))));
            }
        }
    }
}
