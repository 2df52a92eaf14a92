//! The proof before launch. It runs in the command's process, behind every wall.

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, lstat};

use crate::plan::{Plan, Probe};

/// The index of the first probe that reaches the host's object.
pub fn first_exposed(plan: &Plan) -> Option<usize> {
    plan.probes.iter().position(|probe| is_there(probe) && (plan.walls.has_mounts() || can_be_read(probe)))
}

/// An error that proves nothing counts as reaching it, here and below.
fn is_there(probe: &Probe) -> bool {
    match lstat(&probe.inside) {
        Ok(found) => (found.st_dev, found.st_ino) == (probe.device, probe.inode),
        Err(errno) => !matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::ELOOP),
    }
}

/// Landlock hides no name, so without mounts the object is always there.
fn can_be_read(probe: &Probe) -> bool {
    let opened = open(&probe.inside, OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty());
    !matches!(opened, Err(Errno::EACCES | Errno::EPERM | Errno::ENOENT))
}
