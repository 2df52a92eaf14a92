//! Looks at and renames files in a tree that the command controls. No link is followed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, FileType, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, FallocateFlags, OFlag, RenameFlags, fallocate, open, openat, renameat, renameat2};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{Mode, fstatat};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::StandIn;
use crate::plan::quarantine::set_aside_names;
use crate::sys::descriptors::proc_path;

/// What a file may need besides its content: the rest of its last block, and a block for its new name.
const BYTES_PER_FILE: usize = 8 << 10;
const MAX_RESERVED_BYTES: usize = 8 << 20;

/// A time to compare with a file's `ctime`, which a command cannot set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeTime(i64, i64);

impl ChangeTime {
    /// By the clock that stamps files, which lags the exact one. Without it, every file counts as changed.
    pub fn now() -> Self {
        clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map(|now| Self(now.tv_sec(), now.tv_nsec())).unwrap_or_default()
    }

    pub fn is_after(self, time: SystemTime) -> bool {
        time.duration_since(UNIX_EPOCH).is_ok_and(|it| Self(it.as_secs() as i64, it.subsec_nanos().into()) < self)
    }

    pub fn of(meta: &Metadata) -> Self {
        Self(meta.ctime(), meta.ctime_nsec())
    }
}

pub enum Lookup {
    Missing,
    Exists(Metadata),
    /// A link stands where a directory on the way should be.
    LinkAbove(PathBuf),
    Failed(Errno),
}

pub fn find(path: &Path, roots: &[PathBuf]) -> Lookup {
    match locate(path) {
        Err(Errno::ELOOP | Errno::EACCES) => find_stepwise(path, roots),
        located => located.and_then(|file| metadata(&file)).map_or_else(Lookup::from, Lookup::Exists),
    }
}

impl From<Errno> for Lookup {
    fn from(errno: Errno) -> Self {
        match errno {
            // Our own directories are unlocked on the way. Another user's is closed to the command too.
            Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES => Self::Missing,
            _ => Self::Failed(errno),
        }
    }
}

/// The first `limit` entries of a directory. One that is gone has none, and so has another user's that is closed to us.
pub fn children(directory: &Path, limit: usize) -> io::Result<Vec<(PathBuf, FileType)>> {
    let is_foreign = || directory.symlink_metadata().is_ok_and(|meta| meta.uid() != geteuid().as_raw());
    match directory.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied && is_foreign() => Ok(Vec::new()),
        entries => entries?.take(limit).map(|entry| entry.and_then(|it| Ok((it.path(), it.file_type()?)))).collect(),
    }
}

/// False if a link or a locked directory is in the way.
pub fn is_missing(path: &Path) -> bool {
    locate(path).is_err_and(|errno| errno == Errno::ENOENT)
}

fn find_stepwise(path: &Path, roots: &[PathBuf]) -> Lookup {
    let mut steps: Vec<_> = path.ancestors().filter(|step| roots.iter().any(|root| step.starts_with(root))).collect();
    while let Some(step) = steps.pop() {
        match locate(step).and_then(|file| Ok((metadata(&file)?, file))) {
            Err(errno) => return errno.into(),
            Ok((meta, _)) if steps.is_empty() => return Lookup::Exists(meta),
            Ok((meta, _)) if meta.is_symlink() => return Lookup::LinkAbove(step.into()),
            // A directory that the command locked would be unlocked by the user sooner or later.
            Ok((meta, file)) if meta.is_dir() && meta.mode() & 0o100 == 0 => _ = set_mode(&file, meta.mode() | 0o700),
            Ok(_) => {}
        }
    }
    Lookup::Missing
}

/// A file whose inode cannot be had counts as gone, so what is found there later is judged as new.
pub fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|meta| meta.ino())
}

/// False once the guarded file is gone, so that a new one could take its name: the host deleted it, or another run
/// quarantined it. If the host replaced it, the mount is put back.
pub fn is_still_guarded(path: &Path, guarded: u64) -> bool {
    let mut set_aside = set_aside_names(path.as_os_str()).map_while(|name| inode(name.as_ref()));
    inode(path).is_some_and(|now| now == guarded || set_aside.all(|other| other != guarded))
}

/// Renames `path`, and writes `stand_in` in its place. Gives the new name, and how the writing went.
pub fn set_aside(path: &Path, stand_in: Option<&StandIn>) -> nix::Result<(OsString, io::Result<()>)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let parent = locate(parent)?;
    let attempt = || {
        let new_name = rename(&parent, name)?;
        Ok((new_name, stand_in.map_or(Ok(()), |stand_in| create(&parent, name, stand_in))))
    };
    match (attempt(), parent.metadata()) {
        (Err(Errno::EACCES), Ok(meta)) if meta.is_dir() && set_mode(&parent, meta.mode() | 0o700).is_ok() => {
            let result = attempt();
            // At worst it stays open to its owner.
            let _ = set_mode(&parent, meta.mode());
            result
        }
        (result, _) => result,
    }
}

pub fn remove_beside(path: &Path, name: &OsStr) -> nix::Result<()> {
    unlinkat(locate(path.parent().ok_or(Errno::EINVAL)?)?, name, UnlinkatFlags::NoRemoveDir)
}

/// A nameless file that holds room for files of these sizes, in case the command fills the disk. Where there can be
/// none, the `Backstop` saves an original on another disk.
pub fn reserve(directory: &Path, sizes: impl Iterator<Item = usize>) -> Option<OwnedFd> {
    let bytes = Some(sizes.map(|size| size + BYTES_PER_FILE).sum::<usize>()).filter(|&bytes| bytes > 0)?;
    let file = open(directory, OFlag::O_TMPFILE | OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    fallocate(&file, FallocateFlags::empty(), 0, bytes.min(MAX_RESERVED_BYTES) as i64).ok().map(|()| file)
}

/// A guard is put back on whatever takes its file's place, and a mount point cannot be renamed.
/// Only for a file that is about to be set aside. If the mount stays, so does the guard.
pub fn unmount(path: &Path) {
    if let Some((Ok(parent), name)) = path.parent().map(locate).zip(path.file_name()) {
        let point = proc_path(&parent).join(name);
        let _ = umount2(&point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
    }
}

fn rename(parent: &File, name: &OsStr) -> nix::Result<OsString> {
    for new_name in set_aside_names(name) {
        let result = match renameat2(parent, name, parent, &*new_name, RenameFlags::RENAME_NOREPLACE) {
            // NFS and some FUSE file systems lack the flag.
            Err(Errno::EINVAL) => match fstatat(parent, &*new_name, AtFlags::AT_SYMLINK_NOFOLLOW) {
                Ok(_) => Err(Errno::EEXIST),
                Err(_) => renameat(parent, name, parent, &*new_name),
            },
            result => result,
        };
        if result != Err(Errno::EEXIST) {
            return result.map(|()| new_name);
        }
    }
    Err(Errno::EEXIST)
}

fn create(parent: &File, name: &OsStr, stand_in: &StandIn) -> std::io::Result<()> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(parent, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
    let written =
        file.write_all(&stand_in.bytes).and_then(|()| file.set_permissions(Permissions::from_mode(stand_in.mode)));
    // A part of a file would pass for the whole.
    written.and_then(|()| file.sync_all()).inspect_err(|_| _ = unlinkat(parent, name, UnlinkatFlags::NoRemoveDir))
}

/// A descriptor that names `path` itself, even if it is a link or a FIFO.
fn locate(path: &Path) -> nix::Result<File> {
    crate::sys::mount::locate(AT_FDCWD, path).map(File::from)
}

fn metadata(file: &File) -> nix::Result<Metadata> {
    file.metadata().map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))
}

// `fchmod` refuses an `O_PATH` descriptor.
fn set_mode(directory: &File, mode: u32) -> std::io::Result<()> {
    std::fs::set_permissions(proc_path(directory), Permissions::from_mode(mode))
}
