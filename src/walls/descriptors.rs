//! The descriptors that the caller passes to the command.
//!
//! A descriptor leads to the host's own mount, where a file can be opened again for writing, or given another mode.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, open, readlink};
use nix::sys::stat::{FileStat, Mode, fstat, major};
use nix::unistd::{Whence, isatty, lseek};

use super::LaunchContext;
use crate::error::{Error, Result};
use crate::sys::{descriptors, mount};

/// The major number of `/dev/null` and its kin.
const MEMORY_DEVICES: u64 = 1;

#[derive(Default)]
pub struct PassedDescriptors {
    /// Each descriptor that the command gets another one for, opened through a read-only mount at this offset.
    reopened: Vec<(BorrowedFd<'static>, OwnedFd, i64)>,
    /// A mount of the terminal's device, so that it has a name inside.
    terminal: Option<OwnedFd>,
}

pub fn all<'a>(kept: &'a [BorrowedFd<'static>]) -> impl Iterator<Item = BorrowedFd<'static>> + 'a {
    descriptors::STREAMS.into_iter().chain(kept.iter().copied())
}

pub fn kind(found: &FileStat) -> u32 {
    found.st_mode & libc::S_IFMT
}

pub fn flags(passed: BorrowedFd) -> nix::Result<OFlag> {
    fcntl(passed, FcntlArg::F_GETFL).map(OFlag::from_bits_retain)
}

pub fn refuse_directories(kept: &[BorrowedFd<'static>]) -> Result<()> {
    let is_handle = |passed: &BorrowedFd| {
        fstat(passed).is_ok_and(|found| kind(&found) == libc::S_IFDIR)
            || flags(*passed).is_ok_and(|flags| flags.contains(OFlag::O_PATH))
    };
    all(kept).find(is_handle).map_or(Ok(()), |passed| {
        let message = format!(
            "cannot pass descriptor {}: a directory or a path handle would lead out of the sandbox",
            passed.as_raw_fd()
        );
        Err(Error::new(message).help("grant the path with --allow-read instead"))
    })
}

impl PassedDescriptors {
    /// Runs in init, while it still sees the host's tree.
    pub fn reopen(context: &LaunchContext) -> Result<Self> {
        let mut reopened = Vec::new();
        for passed in all(context.options.kept) {
            let (Ok(found), Ok(flags)) = (fstat(passed), flags(passed)) else { continue };
            let is_input =
                kind(&found) == libc::S_IFREG && flags & OFlag::O_ACCMODE == OFlag::O_RDONLY && found.st_nlink > 0;
            let is_roots = context.plan.walls.confines_root
                && kind(&found) == libc::S_IFCHR
                && major(found.st_rdev) == MEMORY_DEVICES;
            if !is_input && !is_roots {
                continue;
            }
            match through_read_only_mount(passed, flags) {
                Ok((again, offset)) => reopened.push((passed, again, offset)),
                Err(errno)
                    if is_input
                        && (context.plan.walls.landlock.is_none() || found.st_uid == context.plan.uid)
                        && errno != Errno::ENOENT =>
                {
                    let message = format!(
                        "cannot keep the file on descriptor {} read-only: {}",
                        passed.as_raw_fd(),
                        errno.desc()
                    );
                    return Err(Error::new(message).help("pipe it in: cat FILE | sandbox-run ..."));
                }
                Err(errno) => tracing::debug!(?passed, %errno, "passed as it is"),
            }
        }
        let terminal =
            all(&[]).find(|passed| isatty(passed).unwrap_or(false)).and_then(|terminal| read_only_mount(terminal).ok());
        Ok(Self { reopened, terminal })
    }

    pub fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.terminal.as_ref().map(AsFd::as_fd)
    }

    /// Runs in the command's process.
    pub fn install(&self) -> nix::Result<()> {
        self.reopened.iter().try_for_each(|(passed, again, _)| descriptors::replace(*passed, again.as_fd()))
    }

    /// The caller goes on reading a file where the command left off. If the command read none, the caller may have.
    pub fn hand_back_offsets(&self) {
        for (passed, again, start) in &self.reopened {
            if let Some(offset) = lseek(again, 0, Whence::SeekCur).ok().filter(|offset| offset != start) {
                let _ = lseek(passed, offset, Whence::SeekSet);
            }
        }
    }
}

/// Closes our copies of pipes and sockets, stderr aside, so that the other end sees it when the command closes its own.
pub fn close_pipes(kept: &[BorrowedFd<'static>]) {
    let is_pipe = |found: FileStat| matches!(kind(&found), libc::S_IFIFO | libc::S_IFSOCK);
    for pipe in all(kept).filter(|passed| passed.as_raw_fd() != libc::STDERR_FILENO && fstat(passed).is_ok_and(is_pipe))
    {
        let _ = open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())
            .and_then(|null| descriptors::replace(pipe, null.as_fd()));
    }
}

/// The descriptor's own mount is in the host's namespace, so the file is found again by its name.
fn read_only_mount(passed: BorrowedFd) -> nix::Result<OwnedFd> {
    let same = mount::locate(AT_FDCWD, Path::new(&readlink(&descriptors::proc_path(&passed))?))?;
    let identity = |file| fstat(file).map(|found| (found.st_dev, found.st_ino));
    if identity(same.as_fd())? != identity(passed)? {
        return Err(Errno::ENOENT);
    }
    let tree = mount::clone_tree(same, "")?;
    mount::freeze(&tree).map(|()| tree)
}

fn through_read_only_mount(passed: BorrowedFd, flags: OFlag) -> nix::Result<(OwnedFd, i64)> {
    let tree = read_only_mount(passed)?;
    let again = open(
        &descriptors::proc_path(&tree),
        flags & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK) | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?;
    let offset = lseek(&again, lseek(passed, 0, Whence::SeekCur)?, Whence::SeekSet)?;
    Ok((again, offset))
}
