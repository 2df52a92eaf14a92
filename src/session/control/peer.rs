//! Who is at the other end of the control channel.
//!
//! The channel lies in the state directory, which a run hides. This check holds against a run that has another one.

use std::os::fd::BorrowedFd;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};

/// Unset for another user's process.
pub fn own_process(socket: BorrowedFd) -> Option<Pid> {
    let peer = getsockopt(&socket, sockopt::PeerCredentials).ok()?;
    (peer.uid() == geteuid().as_raw()).then(|| Pid::from_raw(peer.pid()))
}

/// Every sandbox adds a seccomp filter, and each that can reach a socket has a user namespace of its own.
pub fn is_outside(socket: BorrowedFd) -> bool {
    let judge = || {
        let peer = own_process(socket)?.to_string();
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
        let theirs = filters(&peer)?;
        Some(theirs == 0 || theirs <= filters("self")? && namespace(&peer) == namespace("self"))
    };
    judge() == Some(true)
}

fn filters(process: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    // From the end, since the process chooses the name that stands in front.
    let count = status.rsplit(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Seccomp_filters:"))?;
    str::from_utf8(count).ok()?.trim().parse().ok()
}
