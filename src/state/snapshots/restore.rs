//! Writes a snapshot back. No link is followed and no file is written in place: each is made in full under a temporary
//! name, checked against its digest, and renamed. So a crash leaves every path old, new or missing, and never torn.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use nix::sys::time::TimeSpec;

use super::blobs;
use super::differences::{Difference, is_dir};
use super::listing::{ListedFile, Listing, Node, Source};
use super::pool::{Pool, digest_file};
use crate::error::{Context, Result};
use crate::sys::files::{Dir, Stamp, in_parallel};
use crate::sys::random;
use crate::text::shown;

/// What did not go as the snapshot says.
#[derive(Default)]
pub struct Exceptions {
    /// No snapshot holds what stood in the way, so it has these new names.
    pub set_aside: Vec<PathBuf>,
    /// The snapshot's bytes for these have been changed or removed.
    pub damaged: Vec<PathBuf>,
}

pub struct Restorer<'a> {
    pub pool: &'a Pool,
    pub target: &'a Listing,
    pub id: &'a str,
    pub progress: &'a ProgressBar,
}

impl Restorer<'_> {
    /// One thread fills each directory, so one name serves them all.
    fn temporary(id: &str) -> OsString {
        format!(".sandbox-run-undo-{id}").into()
    }

    /// Clears up after an undo that was killed.
    pub fn remove_temporaries(target: &Listing, id: &str) {
        for directory in target.directories.keys().filter(|path| !path.is_empty()) {
            let _ = Dir::open(directory.as_ref()).and_then(|dir| dir.unlink(&Self::temporary(id)));
        }
    }

    pub fn write(&self, changes: &[Difference]) -> Result<Exceptions> {
        let mut exceptions = Exceptions::default();
        let is_root = |change: &&Difference| self.target.roots().any(|root| root == change.path);
        let mut touched: BTreeSet<_> =
            changes.iter().filter(|it| !is_root(it)).flat_map(|it| it.path.parent()).collect();
        for directory in &touched {
            // One that is missing is made below, and for any other failure the write itself says why.
            let _ = Dir::open(directory).and_then(|dir| dir.open_up(".".as_ref(), 0o700));
        }
        // Removals make room. Objects go last, since the repository needs them if the old ones are damaged.
        let is_replaced =
            |it: &Difference| is_dir(it.present) != is_dir(it.target) || it.present == Some(&Node::LeftOut);
        let goes = changes.iter().rev().filter(|it| it.present.is_some() && (it.target.is_none() || is_replaced(it)));
        let (mut last, mut waiting) = (Vec::new(), None::<&Path>);
        for change in goes {
            let holds_waiting = waiting.is_some_and(|path| path.starts_with(&change.path));
            if change.target.is_none()
                && (change.is_object_file() || holds_waiting)
                && self.is_in_kept_directory(change)
            {
                waiting = Some(&change.path);
                last.push(change);
            } else {
                exceptions.set_aside.extend(step(change, || remove(change))?);
            }
        }
        for change in changes.iter().filter(|it| is_dir(it.target)) {
            step(change, || make_directory(change))?;
            touched.insert(&change.path);
        }
        exceptions.damaged = self.write_files(changes)?;
        for change in last.into_iter().filter(|_| exceptions.damaged.is_empty()) {
            step(change, || remove(change))?;
        }
        self.finish_directories(&touched)?;
        Ok(exceptions)
    }

    /// Whether no directory above it has to make way for a file.
    fn is_in_kept_directory(&self, change: &Difference) -> bool {
        change.path.ancestors().find_map(|above| self.target.get(above)).is_none_or(|node| is_dir(Some(node)))
    }

    /// Returns the paths whose bytes are damaged.
    fn write_files(&self, changes: &[Difference]) -> Result<Vec<PathBuf>> {
        let mut files: Vec<_> = changes.iter().filter(|it| it.target.is_some() && !is_dir(it.target)).collect();
        files.sort_by_key(|change| change.path.parent().map(Path::as_os_str));
        self.progress.set_length(files.len() as u64);
        self.progress.set_position(0);
        let jobs = files.chunk_by(|a, b| a.path.parent() == b.path.parent()).collect();
        let temporary = Self::temporary(self.id);
        let mut damaged = in_parallel(jobs, |files, _, damaged| {
            let (dir, _) = step(files[0], || Dir::open_parent(&files[0].path))?;
            for change in files {
                let written = self.write_file(&dir, &temporary, change).inspect_err(|_| drop(dir.unlink(&temporary)));
                match written {
                    Err(error) if error.kind() == ErrorKind::InvalidData => damaged.push(change.path.clone()),
                    written => step(change, || written)?,
                }
                self.progress.inc(1);
            }
            Ok(())
        })?;
        damaged.sort();
        Ok(damaged)
    }

    fn write_file(&self, dir: &Dir, temporary: &OsStr, change: &Difference) -> io::Result<()> {
        let name = change.path.file_name().unwrap_or_default();
        match change.target {
            Some(Node::Link(text)) => dir.make_link(temporary, text)?,
            Some(Node::File(listed)) => {
                let file = dir.create(temporary, 0o600)?;
                self.fill(&file, listed, || Ok(dir.file(temporary)?.0))?;
                file.set_permissions(Permissions::from_mode(listed.permissions))?;
                // Any other file gets the present time, so that a build sees it. By its index's time, git tells which
                // files it cannot trust to be unchanged.
                if name == "index" && self.target.get(&change.path.with_file_name("HEAD")).is_some() {
                    dir.set_modified(
                        temporary,
                        TimeSpec::from(std::time::Duration::from_nanos(listed.stamp.modified)),
                    )?;
                }
            }
            _ => {}
        }
        match expect_unchanged(dir, name, change.present)? {
            Some(owner) => dir.hand_over(temporary, owner)?,
            None => dir.adopt(temporary)?,
        }
        dir.rename(temporary, dir, name)
    }

    fn fill(&self, mut file: &File, listed: &ListedFile, reopen: impl Fn() -> io::Result<File>) -> io::Result<()> {
        let damaged = || io::Error::from(ErrorKind::InvalidData);
        if let Source::Blob { holder, offset } = &listed.source {
            return file.write_all(&blobs::read(self.pool, holder, *offset, &listed.digest).ok_or_else(damaged)?);
        }
        let (source, stat) = self.pool.file(&listed.digest).map_err(|_| damaged())?;
        self.pool.copier.copy(&source, &stat, file)?;
        if digest_file(&reopen()?)? == listed.digest { Ok(()) } else { Err(damaged()) }
    }

    /// Last, since a directory may lose the permission that filling it needs.
    fn finish_directories(&self, touched: &BTreeSet<&Path>) -> Result<()> {
        for root in self.target.roots() {
            let flushed = Dir::open(root).and_then(|dir| Ok(nix::unistd::syncfs(dir.as_file())?));
            flushed.with_context(|| format!("cannot write {}", shown(root)))?;
        }
        for &path in touched.iter().rev() {
            if let Some(&Node::Directory { permissions }) = self.target.get(path) {
                let set = Dir::open(path).and_then(|dir| dir.set_own_permissions(permissions));
                set.with_context(|| format!("cannot set the mode of {}", shown(path)))?;
            }
        }
        Ok(())
    }
}

fn step<T>(change: &Difference, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    work().with_context(|| format!("cannot write {}", shown(&change.path)))
}

/// Only what is recorded is removed. Returns the new name of anything else that was in the way.
fn remove(change: &Difference) -> io::Result<Option<PathBuf>> {
    let (dir, name) = Dir::open_parent(&change.path)?;
    match change.present {
        Some(Node::LeftOut) => {}
        Some(Node::Directory { .. }) => match dir.remove_dir(name) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            removed => return removed.map(|()| None),
        },
        present => return expect_unchanged(&dir, name, present)?.map_or(Ok(()), |_| dir.unlink(name)).map(|()| None),
    }
    if change.target.is_none() {
        return Ok(None);
    }
    let aside = OsString::from(format!("set-aside-{:08x}", random::number()? >> 32));
    dir.rename(name, &dir, &aside)?;
    Ok(Some(change.path.with_file_name(aside)))
}

fn make_directory(change: &Difference) -> io::Result<()> {
    if is_dir(change.present) {
        return Ok(());
    }
    let (dir, name) = Dir::open_parent(&change.path)?;
    if dir.make_dir(name, 0o700)? { dir.adopt(name) } else { Ok(()) }
}

/// Fails if what is at `name` is not what has been recorded. Returns its owner.
fn expect_unchanged(dir: &Dir, name: &OsStr, recorded: Option<&Node>) -> io::Result<Option<(u32, u32)>> {
    let Some(stat) = dir.find(name)? else { return Ok(None) };
    let is_recorded = match recorded {
        // Replacing one name of a file moves the change time of its other names.
        Some(Node::File(file)) => Stamp { changed: file.stamp.changed, ..stat.stamp() } == file.stamp,
        Some(Node::Link(text)) => dir.link_text(name).is_ok_and(|now| now == *text),
        _ => false,
    };
    if is_recorded { Ok(Some(stat.owner)) } else { Err(io::Error::other("it has just changed")) }
}
