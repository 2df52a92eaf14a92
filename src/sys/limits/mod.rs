//! System calls for limits and tracing.

pub mod notify;

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;

/// Signals the process whose `/proc/PID` directory is `process`, which may be in a PID namespace below ours.
pub fn signal_process(process: BorrowedFd<'_>, signal: Signal) -> nix::Result<()> {
    let no_info = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: the descriptor is open for the call, and the kernel takes a null `info` to mean that there is none.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal as i32, no_info, 0) };
    Errno::result(result).map(drop)
}
