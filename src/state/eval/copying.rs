//! Copies a tree on every core: first its directories, so that the number of files is known, then the files.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use indicatif::ProgressBar;
use nix::sys::stat::futimens;
use nix::sys::time::TimeSpec;

use super::baseline::BaselineEntry;
use crate::error::{Error, Result};
use crate::sys::files::{Copier, Dir, Stat, Type, in_parallel};
use crate::text::shown;

/// Few enough to share a large directory among the threads, and to move the bar.
const FILES_PER_JOB: usize = 512;

/// One or more trees on their way into one copy.
pub struct TreeCopier<'a> {
    pub progress: &'a ProgressBar,
    copier: Copier,
    unreadable: Mutex<Vec<PathBuf>>,
}

/// The two ends of one tree's copy.
pub struct TreePair<'a> {
    /// Resolved.
    pub path: &'a Path,
    pub from: &'a Dir,
    pub to: &'a Dir,
}

struct Listing {
    path: PathBuf,
    stat: Stat,
    names: Vec<(OsString, Type)>,
}

impl<'a> TreeCopier<'a> {
    pub fn new(progress: &'a ProgressBar) -> Self {
        Self { progress, copier: Copier::default(), unreadable: Mutex::default() }
    }

    /// What was left out because the caller cannot read it, sorted.
    pub fn unreadable(self) -> Vec<PathBuf> {
        let mut paths = self.unreadable.into_inner().unwrap_or_else(PoisonError::into_inner);
        paths.sort();
        paths
    }

    /// Copies the directories, files and links that `takes` accepts, with their modes and times.
    pub fn tree(
        &self,
        ends: &TreePair,
        takes: impl Fn(&Path) -> bool + Sync,
    ) -> Result<Vec<(OsString, BaselineEntry)>> {
        let listings = in_parallel(vec![PathBuf::new()], |path, more, listings| {
            listings.extend(self.attempt(ends, &path, || self.list(ends, &path, &takes, more))?);
            Ok(())
        })?;
        let jobs = listings.iter().flat_map(|it| it.names.chunks(FILES_PER_JOB).map(|names| (&it.path, names)));
        let mut entries = in_parallel(jobs.collect(), |(path, names), _, entries| {
            let open = || Ok((ends.from.dir(path)?, ends.to.dir(path)?));
            let Some((from, to)) = self.attempt(ends, path, open)? else { return Ok(()) };
            for (name, kind) in names {
                let path = path.join(name);
                let copy =
                    || if *kind == Type::Link { copy_link(&from, &to, name) } else { self.copy_file(&from, &to, name) };
                entries.extend(self.attempt(ends, &path, copy)?.map(|entry| (path.into(), entry)));
            }
            self.progress.inc(names.len() as u64);
            Ok(())
        })?;
        // Last, since filling a directory changes its time, and needs a permission that it may not have.
        entries.extend(in_parallel(listings, |Listing { path, stat, .. }, _, entries| {
            let is_top = path.as_os_str().is_empty();
            let finish = || finish(ends.to.dir(&path)?.as_file(), &stat, if is_top { 0o700 } else { 0o500 });
            entries.extend(self.attempt(ends, &path, finish)?.filter(|_| !is_top).map(|entry| (path.into(), entry)));
            Ok(())
        })?);
        Ok(entries)
    }

    fn list(
        &self,
        ends: &TreePair,
        path: &Path,
        takes: impl Fn(&Path) -> bool,
        more: &mut Vec<PathBuf>,
    ) -> io::Result<Listing> {
        let from = ends.from.dir(path)?;
        let (stat, mut names) = (from.stat(".")?, from.entries()?);
        let (parent, name) = ends.to.parent(path)?;
        parent.make_dir(name, 0o700)?;
        names.retain(|(name, kind)| *kind != Type::Special && takes(&path.join(name)));
        more.extend(names.extract_if(.., |(_, kind)| *kind == Type::Directory).map(|(name, _)| path.join(name)));
        self.progress.inc_length(names.len() as u64);
        Ok(Listing { path: path.into(), stat, names })
    }

    fn copy_file(&self, from: &Dir, to: &Dir, name: &OsStr) -> io::Result<BaselineEntry> {
        let (source, stat) = from.file(name)?;
        let target = to.create(name, stat.permissions() | 0o400)?;
        self.copier.copy(&source, &stat, &target)?;
        finish(&target, &stat, 0o400)
    }

    /// The host goes on working while we copy, so a path may be gone by the time its turn comes.
    fn attempt<T>(&self, ends: &TreePair, path: &Path, step: impl FnOnce() -> io::Result<T>) -> Result<Option<T>> {
        let error = match step() {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let path = ends.path.join(path);
        let help = match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => return Ok(None),
            ErrorKind::PermissionDenied => {
                self.unreadable.lock().unwrap_or_else(PoisonError::into_inner).push(path);
                return Ok(None);
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "make room (`sandbox-run changes list` shows older copies), or name another place with --state-dir DIR"
            }
            _ => "to leave it out of the copy, hide it with --deny-read",
        };
        Err(Error::new(format!("cannot copy {}: {error}", shown(path))).help(help))
    }
}

/// Gives `target` the time and mode of its original. The caller owns the copy, and so needs the bits in `at_least`.
fn finish(target: &File, original: &Stat, at_least: u32) -> io::Result<BaselineEntry> {
    futimens(target, &TimeSpec::UTIME_OMIT, &original.modified)?;
    let (mut made, mode) = (Stat::of(target)?, original.mode | at_least);
    if made.mode != mode {
        target.set_permissions(Permissions::from_mode(mode))?;
        made = Stat::of(target)?;
    }
    Ok(BaselineEntry { mode: made.mode, host: original.stamp(), copy: made.stamp(), digest: None })
}

fn copy_link(from: &Dir, to: &Dir, name: &OsStr) -> io::Result<BaselineEntry> {
    let original = from.stat(name)?;
    to.make_link(name, &from.link_text(name)?)?;
    to.set_modified(name, original.modified)?;
    let made = to.stat(name)?;
    Ok(BaselineEntry { mode: made.mode, host: original.stamp(), copy: made.stamp(), digest: None })
}
