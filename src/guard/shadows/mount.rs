//! One mount that init makes in the view.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{FileStat, fstat};

use crate::sys::descriptors::proc_path;
use crate::sys::mount::{attach, clone_tree, locate};

pub struct Mount(OwnedFd);

impl Mount {
    /// Shows `name` of the directory `from` at `path`. If that is a link, the link itself is mounted.
    pub fn new(from: impl AsFd, name: &Path, path: &Path) -> io::Result<Self> {
        let tree = clone_tree(locate(from, name)?, "")?;
        attach(&tree, locate(AT_FDCWD, path)?, Path::new(""))?;
        Ok(Self(tree))
    }

    /// The kernel drops a mount when the host replaces what is under it, and moves it when the host renames that.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |stat: FileStat| (stat.st_dev, stat.st_ino);
        locate(AT_FDCWD, path).and_then(fstat).map(identity) == fstat(&self.0).map(identity)
    }

    /// It fails only for a mount that the kernel has dropped already.
    pub fn remove(self) {
        let _ = umount2(&proc_path(&self.0), MntFlags::MNT_DETACH);
    }
}
