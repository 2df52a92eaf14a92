//! Tells of the first change in some directories.
//!
//! It uses `F_NOTIFY`. A user has few inotify instances, and the masks and the user's editor need those.

use std::io::{Error, ErrorKind, Result};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{Dir, Type, is_local};

/// `DN_MODIFY`, `DN_CREATE`, `DN_DELETE`, `DN_RENAME` and `DN_ATTRIB`, which `libc` lacks.
const CHANGES: libc::c_int = 0x2 | 0x4 | 0x8 | 0x10 | 0x20;
const MAX_DIRECTORIES: u64 = 4096;

/// It is readable from the first change on. A write through a mapping is none, nor is one by a name elsewhere.
///
/// After an error, a change may go untold. A process has one at a time, and `SIGIO` blocked in every thread.
pub struct Alarm {
    signals: SignalFd,
    directories: Vec<Dir>,
    limit: u64,
}

impl Alarm {
    /// Raises the limit on this process's descriptors, and takes no more than half of them.
    pub fn new() -> Result<Self> {
        let most = crate::sys::descriptors::raise_limit()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&SigSet::from(Signal::SIGIO), flags)?;
        // An earlier alarm's.
        while signals.read_signal()?.is_some() {}
        Ok(Self { signals, directories: Vec::new(), limit: MAX_DIRECTORIES.min(most / 2) })
    }

    /// Watches the directory at a resolved path. If there is none, a watch on its parent has to tell when one comes.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if_there(Dir::open(path))?.map_or(Ok(()), |dir| self.add(dir))
    }

    /// Watches `top`, and the directories below it that it `enters`.
    pub fn add_tree(&mut self, top: &Dir, enters: impl Fn(&Path) -> bool) -> Result<()> {
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let Some(dir) = if_there(top.dir(&path))? else { continue };
            // Before the listing, so that no subdirectory comes between the two.
            self.add(dir)?;
            let below = top.entries_of(&path)?.into_iter().filter(|(_, kind)| *kind == Type::Directory);
            pending.extend(below.map(|(name, _)| path.join(name)).filter(|path| enters(path)));
        }
        Ok(())
    }

    fn add(&mut self, dir: Dir) -> Result<()> {
        if self.directories.len() as u64 >= self.limit || !is_local(dir.as_file().as_fd()) {
            return Err(ErrorKind::Unsupported.into());
        }
        // SAFETY: the command takes its argument by value, and the descriptor is open.
        Errno::result(unsafe { libc::fcntl(dir.as_file().as_raw_fd(), libc::F_NOTIFY, CHANGES) })?;
        self.directories.push(dir);
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// A link on the way stays an error.
fn if_there(opened: Result<Dir>) -> Result<Option<Dir>> {
    match opened.as_ref().map_err(Error::raw_os_error) {
        Err(Some(libc::ENOENT | libc::ENOTDIR)) => Ok(None),
        _ => opened.map(Some),
    }
}
