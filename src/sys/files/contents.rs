//! Copies and hashes the bytes of files.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Result};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::fcntl::copy_file_range;
use nix::unistd::{Whence, lseek};
use xattr::FileExt as _;

use super::{Dir, Stat, Type};
use crate::sys::sha256::Sha256;

const BUFFER_BYTES: u64 = 128 * 1024;

/// Copies in the cheapest way that works, and remembers which ways do not.
#[derive(Default)]
pub struct Copier {
    cannot_reflink: AtomicBool,
    cannot_copy_in_kernel: AtomicBool,
}

impl Copier {
    /// Fills the empty file `to`. `stat` describes `from`. Holes stay holes.
    pub fn copy(&self, from: &File, stat: &Stat, to: &File) -> Result<()> {
        if stat.size == 0 || self.reflink(from, to) {
            return Ok(());
        }
        let size = stat.size as i64;
        if !stat.has_holes() {
            return self.copy_range(from, to, 0, size);
        }
        let mut end = 0;
        while end < size {
            let start = match lseek(from, end, Whence::SeekData) {
                Err(Errno::ENXIO) => break,
                start => start?,
            };
            end = lseek(from, start, Whence::SeekHole)?.min(size);
            self.copy_range(from, to, start, end)?;
        }
        to.set_len(stat.size)
    }

    fn reflink(&self, from: &File, to: &File) -> bool {
        if self.cannot_reflink.load(Relaxed) {
            return false;
        }
        // SAFETY: FICLONE takes the source's descriptor by value and touches no memory of ours. Both files are open.
        let cloned = unsafe { libc::ioctl(to.as_raw_fd(), libc::FICLONE, from.as_raw_fd()) } == 0;
        if !cloned && matches!(Errno::last(), Errno::EOPNOTSUPP | Errno::EXDEV | Errno::ENOTTY) {
            self.cannot_reflink.store(true, Relaxed);
        }
        cloned
    }

    /// Stops early if the file has shrunk.
    fn copy_range(&self, from: &File, to: &File, mut at: i64, end: i64) -> Result<()> {
        while at < end && !self.cannot_copy_in_kernel.load(Relaxed) {
            let (mut target, length) = (at, (end - at) as usize);
            match copy_file_range(from, Some(&mut at), to, Some(&mut target), length) {
                Ok(0) => break,
                Ok(_) | Err(Errno::EINTR) => {}
                Err(Errno::EXDEV | Errno::EINVAL | Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EPERM) => {
                    self.cannot_copy_in_kernel.store(true, Relaxed);
                }
                Err(errno) => return Err(errno.into()),
            }
        }
        let mut buffer = Vec::new();
        while at < end {
            buffer.resize(BUFFER_BYTES.min((end - at) as u64) as usize, 0);
            let count = from.read_at(&mut buffer, at as u64)?;
            if count == 0 {
                break;
            }
            to.write_all_at(&buffer[..count], at as u64)?;
            at += count as i64;
        }
        Ok(())
    }
}

/// Gives `to` the access list and the user's extended attributes of `from`. File capabilities are never carried.
pub fn copy_attributes(from: &File, to: &File) -> Result<()> {
    let is_carried = |name: &OsString| name == "system.posix_acl_access" || name.as_bytes().starts_with(b"user.");
    // A file system that has no attributes cannot list them either.
    for name in from.list_xattr().into_iter().flatten().filter(is_carried) {
        from.get_xattr(&name)?.map_or(Ok(()), |value| to.set_xattr(&name, &value))?;
    }
    Ok(())
}

/// The SHA-256 of a file's bytes, or of a link's text.
pub fn digest(root: &Dir, path: &Path, kind: Type) -> Result<[u8; 32]> {
    if kind == Type::Link {
        let (dir, name) = root.parent(path)?;
        return Ok(Sha256::digest(dir.link_text(name)?.as_bytes()));
    }
    let (mut file, stat) = root.file(path)?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; stat.size.clamp(1, BUFFER_BYTES) as usize]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize()),
            count => hash.update(&buffer[..count]),
        }
    }
}
