//! New pseudo-terminals. A rule on `/dev/pts` would open your other terminals too, so the mediator opens each slave.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::Answer;
use super::caller::Caller;

/// Answers `TIOCGPTPEER`.
pub fn open_peer(caller: &Caller) -> nix::Result<Answer> {
    let index = || caller.field(&format!("fdinfo/{}", caller.int(0)), "tty-index", 10).ok_or(Errno::ENOTTY);
    let (number, asked) = (index()?, OFlag::from_bits_truncate(caller.int(2)));
    let flags = asked & (OFlag::O_ACCMODE | OFlag::O_NONBLOCK) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let slave = open(format!("/dev/pts/{number}").as_str(), flags, Mode::empty())?;
    // While we hold it, its number cannot pass to another terminal. So it is the command's if that still has the master.
    if index()? != number {
        return Err(Errno::EIO);
    }
    caller.listener.give(caller.call, slave.as_fd(), asked.contains(OFlag::O_CLOEXEC)).map(|_| Answer::Given)
}
