//! Pseudo-terminals.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::fcntl::{OFlag, open};
use nix::pty::{Winsize, posix_openpt, ptsname_r, unlockpt};
use nix::sys::stat::Mode;

nix::ioctl_read_bad!(get_size, libc::TIOCGWINSZ, Winsize);
nix::ioctl_write_ptr_bad!(set_size, libc::TIOCSWINSZ, Winsize);
nix::ioctl_write_int_bad!(control, libc::TIOCSCTTY);

/// The master and the slave.
pub fn open_pair() -> nix::Result<[OwnedFd; 2]> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags)?;
    unlockpt(&master)?;
    let slave = open(ptsname_r(&master)?.as_str(), flags, Mode::empty())?;
    Ok([master.into(), slave])
}

pub fn copy_size(from: BorrowedFd, to: BorrowedFd) -> nix::Result<()> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the first request writes one `winsize`, and the second reads one.
    unsafe { get_size(from.as_raw_fd(), &raw mut size).and_then(|_| set_size(to.as_raw_fd(), &raw const size)) }
        .map(drop)
}

/// Makes it the controlling terminal of the session that this process leads.
pub fn make_controlling(terminal: BorrowedFd) -> nix::Result<()> {
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { control(terminal.as_raw_fd(), 0) }.map(drop)
}
