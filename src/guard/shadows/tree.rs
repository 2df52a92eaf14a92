//! One side of a directory's shadow: the host's directory, or the private copy.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};

use crate::guard::version::{MAX_BYTES, Version};
use crate::sys::files::{Copier, Dir, Stamp, Stat, Type, lease};

/// Of all the files that are kept in memory. The others are known by their stamps.
const MAX_TOTAL_BYTES: u64 = 32 << 20;

/// Makes a file of this name, which the function writes.
type Put = fn(&Dir, &OsStr, &dyn Fn(&mut File) -> io::Result<()>) -> io::Result<()>;

pub struct Tree {
    pub dir: Dir,
    /// What the last look found. The stamp is unset for a file so young that another write might not change it.
    found: BTreeMap<PathBuf, (Option<Stamp>, Version)>,
    /// What it held when both sides last agreed.
    pub base: BTreeMap<PathBuf, Version>,
}

impl Tree {
    pub fn new(dir: Dir) -> Self {
        Self { dir, found: BTreeMap::new(), base: BTreeMap::new() }
    }

    /// Reads what has changed since the last look, but for those of the entries at the `top` that it `skips`.
    pub fn look(
        &mut self,
        mut top: Vec<(OsString, Type)>,
        skips: impl Fn(&Path) -> bool,
        limit: usize,
    ) -> io::Result<()> {
        let (mut found, mut pending, mut room) = (BTreeMap::new(), vec![PathBuf::new()], MAX_TOTAL_BYTES);
        let old = clock_gettime(ClockId::CLOCK_REALTIME)? - TimeSpec::new(2, 0);
        while let Some(directory) = pending.pop() {
            let below = (!directory.as_os_str().is_empty()).then(|| self.dir.dir(&directory)).transpose()?;
            let dir = below.as_ref().unwrap_or(&self.dir);
            for (name, _) in below.as_ref().map_or_else(|| Ok(std::mem::take(&mut top)), Dir::entries)? {
                let path = directory.join(&name);
                let stat = match dir.stat(&name) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    stat => stat?,
                };
                if stat.kind() == Type::Special || skips(&path) {
                    continue;
                } else if found.len() == limit {
                    return Err(io::Error::other(format!("it holds more than {limit} files")));
                }
                let version = match self.found.get(&path) {
                    Some((stamp, version)) if *stamp == Some(stat.stamp()) && version.git_mode() == git_mode(&stat) => {
                        version.clone()
                    }
                    _ => Version::read_found(dir, name.as_ref(), &stat, room.min(MAX_BYTES))?,
                };
                room = room.saturating_sub(version.bytes().len() as u64);
                pending.extend(stat.is_dir().then(|| path.clone()));
                found.insert(path, ((stat.modified < old).then(|| stat.stamp()), version));
            }
        }
        self.found = found;
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.found.keys().chain(self.base.keys())
    }

    pub fn now(&self, path: &Path) -> &Version {
        self.found.get(path).map_or(&Version::Missing, |(_, version)| version)
    }

    pub fn before(&self, path: &Path) -> &Version {
        self.base.get(path).unwrap_or(&Version::Missing)
    }

    pub fn has_changed(&self, path: &Path) -> bool {
        self.now(path) != self.before(path)
    }

    /// It may name a path twice.
    pub fn changed(&self) -> impl Iterator<Item = &PathBuf> {
        // Most often nothing has, which takes no search to tell.
        let mut pairs = self.found.iter().zip(&self.base);
        let is_same = self.found.len() == self.base.len()
            && pairs.all(|((path, (_, now)), (other, before))| path.as_os_str() == other.as_os_str() && now == before);
        self.paths().filter(move |path| !is_same && self.has_changed(path))
    }

    pub fn agree(&mut self, path: &Path) {
        match self.now(path).clone() {
            Version::Missing => self.base.remove(path),
            version => self.base.insert(path.into(), version),
        };
    }

    /// Takes what `other` has at `path`, with its time.
    pub fn take(&mut self, other: &Self, path: &Path) -> io::Result<()> {
        self.copy(other, path, |dir, name, write| dir.replace(name, 0o600, write))
    }

    /// The same, but it takes no file from under a writer, whose later writes would be lost. A log grows in place.
    pub fn take_sparing_writers(&mut self, other: &Self, path: &Path) -> io::Result<()> {
        if let (Version::File { bytes: old, .. }, Version::File { mode, bytes: new }) =
            (self.now(path), other.now(path))
            && let Some(added) = new.0.strip_prefix(&old.0[..])
            && let Ok(mut file) = self.dir.file_to_append(path)
            && (Stat::of(&file)?.permissions() == *mode
                || file.set_permissions(PermissionsExt::from_mode(*mode)).is_ok())
        {
            file.write_all(added)?;
            self.found.insert(path.into(), (None, other.now(path).clone()));
            Ok(())
        } else if self.dir.file(path).is_ok_and(|(file, _)| lease::has_writer(&file)) {
            Err(ErrorKind::ResourceBusy.into())
        } else {
            self.take(other, path)
        }
    }

    /// The same for a new path, while nobody else can see the tree.
    pub fn fill(&mut self, other: &Self, path: &Path) -> io::Result<()> {
        self.copy(other, path, |dir, name, write| write(&mut dir.create(name, 0o600)?))
    }

    fn copy(&mut self, other: &Self, path: &Path, put: Put) -> io::Result<()> {
        let mut version = other.now(path).clone();
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let mut stamp = None;
        match &version {
            Version::File { mode, bytes } if *self.now(path) != Version::Directory => {
                let seen = other.found.get(path).and_then(|(stamp, _)| *stamp);
                let made;
                let dir = if parent.as_os_str().is_empty() {
                    &self.dir
                } else {
                    made = self.dir.make_dirs(parent, 0o777)?;
                    &made
                };
                put(dir, name, &|file| {
                    file.write_all(&bytes.0)?;
                    file.set_permissions(PermissionsExt::from_mode(*mode))?;
                    seen.map_or(Ok(()), |it| {
                        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_nanos(it.modified))
                    })
                })?;
                stamp = seen.and_then(|seen| {
                    dir.stat(name).ok().map(|it| it.stamp()).filter(|it| it.modified == seen.modified)
                });
            }
            Version::Unread(_) => {
                let ((source, stat), dir) = (other.dir.file(path)?, self.dir.make_dirs(parent, 0o777)?);
                dir.replace(name, stat.permissions(), |copy| Copier::default().copy(&source, &stat, copy))?;
                version = Version::read(&self.dir, path, MAX_BYTES)?;
            }
            _ => version.write(&self.dir, path)?,
        }
        self.found.insert(path.into(), (stamp, version));
        Ok(())
    }
}

/// A change of the mode alone may fall in the same tick of the clock as the last look.
fn git_mode(stat: &Stat) -> u32 {
    if stat.kind() == Type::File { Version::file(stat.mode, []).git_mode() } else { u32::MAX }
}
