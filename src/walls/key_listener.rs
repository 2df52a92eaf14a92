//! A sibling in the command's process group, which tells the supervisor what the terminal sends there.
//!
//! Init cannot do that itself: a PID namespace never ends while its init is in a group that was made inside.

use std::os::fd::{AsFd, AsRawFd};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getppid};

use super::channel::{InnerEnd, Notice};
use crate::sys::clone::fork;
use crate::sys::descriptors::release_others;

/// Runs in the command's process.
pub fn start(channel: &InnerEnd) -> nix::Result<Pid> {
    let init = getppid();
    fork(CloneFlags::CLONE_PARENT, || {
        let _ = release_others([channel.as_fd().as_raw_fd()].into_iter());
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        let heard = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTTIN, Signal::SIGTTOU, Signal::SIGTERM];
        let Ok(signals) = SignalFd::new(&SigSet::from_iter(heard)) else { return 1 };
        while let Ok(Some(signal)) = signals.read_signal() {
            match signal.ssi_signo as i32 {
                libc::SIGTERM if signal.ssi_pid == init.as_raw() as u32 => break,
                // No process can send a signal with this code.
                key if signal.ssi_code == libc::SI_KERNEL => drop(channel.send(&Notice::TerminalSignal(key))),
                _ => {}
            }
        }
        0
    })
}
