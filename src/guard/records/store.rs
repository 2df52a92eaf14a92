//! The guards' part of the state directory. Nothing is made until there is something to keep.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};

use crate::guard::version::Version;
use crate::sys::files::Dir;
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

/// Its files are named by a hash of what they speak of.
const DIRECTORY: &str = "guarded";

pub struct Store {
    /// The state directory, or the nearest one above it that exists, and the way from there.
    base: Dir,
    rest: PathBuf,
    /// A nameless file that is given up for the first write.
    pub room: Cell<Option<OwnedFd>>,
}

impl Store {
    /// Unset if it cannot be written.
    pub fn open(state_dir: &Path) -> Option<Self> {
        let is_there =
            |opened: &(io::Result<Dir>, &Path)| !opened.0.as_ref().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        let (base, existing) = state_dir.ancestors().map(|dir| (Dir::open(dir), dir)).find(is_there)?;
        access(existing, AccessFlags::W_OK).ok()?;
        Some(Self { base: base.ok()?, rest: state_dir.strip_prefix(existing).ok()?.into(), room: Cell::new(None) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.base.as_file().as_raw_fd()
    }

    pub fn existing(&self, directory: &Path) -> io::Result<Dir> {
        self.base.dir(self.rest.join(directory))
    }

    pub fn made(&self, directory: &Path) -> io::Result<Dir> {
        self.room.take();
        self.existing(directory).or_else(|_| self.base.make_dirs(self.rest.join(directory), 0o700))
    }

    pub fn has(&self, name: &OsStr) -> bool {
        self.base.find(self.rest.join(DIRECTORY).join(name)).is_ok_and(|found| found.is_some())
    }

    pub fn modified(&self, name: &OsStr) -> Option<SystemTime> {
        self.base.file(self.rest.join(DIRECTORY).join(name)).ok()?.0.metadata().ok()?.modified().ok()
    }

    /// Makes it if need be.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        let directory = self.made(DIRECTORY.as_ref())?;
        directory.lock_file(name).and_then(|file| directory.adopt(name).map(|()| file))
    }

    /// Records that `version` of the host's `path` is the user's.
    pub fn vouch(&self, path: &Path, version: &Version) -> io::Result<()> {
        self.file(&name("version", path, version)).map(drop)
    }
}

pub fn name(kind: &str, path: &Path, version: &Version) -> OsString {
    let parts = [path.as_os_str().as_bytes(), &[0], &version.git_mode().to_be_bytes(), version.bytes()];
    format!("{kind}-{}", hexadecimal(&Sha256::digest(parts.concat()))).into()
}
