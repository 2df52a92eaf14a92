//! What a name in a directory stands for.

use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use nix::sys::stat::FileStat;
use nix::sys::statfs::{self, FsType};
use nix::sys::time::TimeSpec;

const ZFS_MAGIC: FsType = FsType(0x2fc1_2fc1);

/// The file systems that only this kernel changes.
const LOCAL: [FsType; 7] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    ZFS_MAGIC,
];

/// Whether the kernel hears of every change to the file system of `file`.
pub fn is_local(file: BorrowedFd) -> bool {
    statfs::fstatfs(file).is_ok_and(|found| LOCAL.contains(&found.filesystem_type()))
}

/// Whether every write on the file system of `file` moves a `Stamp`. On tmpfs, one through a mapping does not.
pub fn stamps_every_write(file: BorrowedFd) -> bool {
    let known = [statfs::EXT4_SUPER_MAGIC, statfs::XFS_SUPER_MAGIC, statfs::BTRFS_SUPER_MAGIC];
    statfs::fstatfs(file).is_ok_and(|found| known.contains(&found.filesystem_type()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Directory,
    File,
    Link,
    /// A socket, a FIFO or a device.
    Special,
}

impl Type {
    pub fn of(mode: u32) -> Self {
        match mode & libc::S_IFMT {
            libc::S_IFDIR => Self::Directory,
            libc::S_IFREG => Self::File,
            libc::S_IFLNK => Self::Link,
            _ => Self::Special,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// The type and the nine permission bits. Set-id bits are never carried anywhere.
    pub mode: u32,
    pub owner: (u32, u32),
    pub inode: u64,
    pub size: u64,
    /// On the disk.
    pub allocated: u64,
    pub modified: TimeSpec,
    pub changed: TimeSpec,
}

/// What moves whenever a file is written or replaced. Times are in nanoseconds, and wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: u64,
    pub changed: u64,
}

impl Stat {
    pub fn of(file: &std::fs::File) -> std::io::Result<Self> {
        Ok(nix::sys::stat::fstat(file)?.into())
    }

    pub fn stamp(&self) -> Stamp {
        let [modified, changed] = [self.modified, self.changed]
            .map(|time| (time.tv_sec() as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec() as u64));
        Stamp { inode: self.inode, size: self.size, modified, changed }
    }

    /// Whether any write after `now` will move the stamp. File times move in steps, of up to two seconds.
    pub fn is_settled(&self, now: SystemTime) -> bool {
        let step = Duration::from_millis(if self.changed.tv_nsec() == 0 { 2000 } else { 20 });
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.stamp().changed) + step < now
    }

    pub fn kind(&self) -> Type {
        Type::of(self.mode)
    }

    pub fn has_holes(&self) -> bool {
        self.allocated < self.size
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == Type::Directory
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o777
    }
}

impl From<FileStat> for Stat {
    fn from(stat: FileStat) -> Self {
        Self {
            mode: stat.st_mode & (libc::S_IFMT | 0o777),
            owner: (stat.st_uid, stat.st_gid),
            inode: stat.st_ino,
            size: stat.st_size as u64,
            allocated: stat.st_blocks as u64 * 512,
            modified: TimeSpec::new(stat.st_mtime, stat.st_mtime_nsec),
            changed: TimeSpec::new(stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}
