//! Read leases. Whoever opens a leased file for writing waits until its holder, who gets `SIGIO`, has closed it.

use std::fs::File;
use std::os::fd::AsRawFd;

pub fn take(file: &File) -> bool {
    // SAFETY: the call takes two numbers and touches no memory of ours. The file is open.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 }
}

/// Whether a writer waits.
pub fn is_broken(file: &File) -> bool {
    // SAFETY: the call only asks, and touches no memory of ours. The file is open.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) != libc::F_RDLCK }
}

/// Whether any process has it open for writing. False if that cannot be told, as for another user's file. Where there
/// is none, it has taken a lease, so close the file.
pub fn has_writer(file: &File) -> bool {
    !take(file) && nix::errno::Errno::last() == nix::errno::Errno::EAGAIN
}
