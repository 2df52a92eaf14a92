//! The bytes that one workspace's snapshots share, each file under its digest.
//!
//! `copied/` has files of our own. `linked/` has hard links to git's object files, which `leases` watches over.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Result, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::sys::files::{Copier, Dir, Stat};
use crate::sys::random;
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

/// The first half of a SHA-256. Nobody can find other bytes for a given one.
pub type Digest = [u8; 16];

const BUFFER_BYTES: u64 = 256 * 1024;

pub fn digest(bytes: &[u8]) -> Digest {
    shorten(Sha256::digest(bytes))
}

pub fn digest_file(file: &File) -> Result<Digest> {
    let size = Stat::of(file)?.size;
    let (mut hash, mut buffer, mut at) = (Sha256::new(), vec![0; size.min(BUFFER_BYTES) as usize], 0);
    while at < size {
        let count = file.read_at(&mut buffer, at)?;
        if count == 0 {
            break;
        }
        hash.update(&buffer[..count]);
        at += count as u64;
    }
    Ok(shorten(hash.finalize()))
}

fn shorten(whole: [u8; 32]) -> Digest {
    std::array::from_fn(|index| whole[index])
}

fn name(digest: &Digest) -> OsString {
    hexadecimal(digest).into()
}

pub struct Pool {
    copied: Dir,
    pub linked: Dir,
    pub copier: Copier,
    unflushed: Mutex<Vec<PathBuf>>,
}

impl Pool {
    pub fn open(store: &Dir) -> Result<Self> {
        let (copied, linked) = (store.make_dirs("copied", 0o700)?, store.make_dirs("linked", 0o700)?);
        Ok(Self { copied, linked, copier: Copier::default(), unflushed: Mutex::default() })
    }

    pub fn file(&self, digest: &Digest) -> Result<(File, Stat)> {
        let name = name(digest);
        // A link gives way to a copy at any time.
        self.copied.file(&name).or_else(|_| self.linked_file(&name)).or_else(|_| self.copied.file(&name))
    }

    /// A hard link shares its mode with a file that the command can reach.
    pub fn linked_file(&self, name: &OsStr) -> Result<(File, Stat)> {
        self.linked.file(name).or_else(|_| self.linked.open_up(name, 0o400).and_then(|_| self.linked.file(name)))
    }

    /// Nothing if it is missing or damaged.
    pub fn read(&self, wanted: &Digest) -> Option<Vec<u8>> {
        self.copied.read(name(wanted)).ok()?.filter(|bytes| digest(bytes) == *wanted)
    }

    pub fn has_copy(&self, digest: &Digest, size: u64) -> bool {
        self.copied.stat(name(digest)).is_ok_and(|stat| stat.size == size)
    }

    pub fn add_bytes(&self, bytes: &[u8]) -> Result<Digest> {
        let digest = digest(bytes);
        if self.has_copy(&digest, bytes.len() as u64) { Ok(digest) } else { self.add(|mut new| new.write_all(bytes)) }
    }

    /// Gives the digest of the copy, since the original may be changing.
    pub fn add_copy(&self, original: &File) -> Result<Digest> {
        self.add(|new| self.copier.copy(original, &Stat::of(original)?, new))
    }

    fn add(&self, fill: impl FnOnce(&File) -> Result<()>) -> Result<Digest> {
        let temporary = OsString::from(format!("new-{:016x}", random::number()?));
        let add = || {
            fill(&self.copied.create(&temporary, 0o400)?)?;
            let digest = digest_file(&self.copied.file(&temporary)?.0)?;
            self.copied.rename(&temporary, &self.copied, &name(&digest))?;
            self.unflushed.lock().unwrap_or_else(PoisonError::into_inner).push(name(&digest).into());
            Result::Ok(digest)
        };
        add().inspect_err(|_| drop(self.copied.unlink(&temporary)))
    }

    /// Links the file `original` in `dir`, which `stat` and `digest` describe.
    pub fn add_link(&self, dir: &Dir, original: &OsStr, stat: &Stat, digest: &Digest) -> Result<()> {
        let name = name(digest);
        if self.linked.stat(&name).is_ok_and(|old| old.inode == stat.inode) {
            return Ok(());
        }
        let temporary = OsString::from(format!("new-{:016x}", random::number()?));
        dir.hard_link(original, &self.linked, &temporary)?;
        if self.linked.stat(&temporary)?.inode != stat.inode {
            return Err(ErrorKind::NotFound.into());
        }
        self.linked.rename(&temporary, &self.linked, &name)
    }

    /// Puts a copy in the place of the link `name`.
    pub fn detach(&self, name: &OsStr, linked: &File) -> Result<()> {
        self.add_copy(linked)?;
        // Another run may have done the same.
        let _ = self.linked.unlink(name);
        Ok(())
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [&self.copied, &self.linked].map(|dir| dir.as_file().as_raw_fd())
    }

    /// Waits until what was added is on the disk.
    pub fn flush(&self) -> Result<()> {
        let mut paths = std::mem::take(&mut *self.unflushed.lock().unwrap_or_else(PoisonError::into_inner));
        paths.extend((!paths.is_empty()).then(PathBuf::new));
        self.copied.flush_all(&paths)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let space = nix::sys::statvfs::fstatvfs(self.copied.as_file())?;
        Ok(space.blocks_available().saturating_mul(space.fragment_size()))
    }

    pub fn remove_all_but(&self, needed: &BTreeSet<Digest>) -> Result<()> {
        let needed: foldhash::HashSet<_> = needed.iter().map(name).collect();
        for dir in [&self.copied, &self.linked] {
            dir.entries()?.iter().filter(|(name, _)| !needed.contains(name)).try_for_each(|it| dir.unlink(&it.0))?;
        }
        Ok(())
    }
}
