//! A hard link shares its bytes with a file that the command can write. So while a command runs, a process of ours
//! holds a lease on each, and copies a file before whoever wants to write it is let through.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use super::pool::Pool;
use crate::error::{Context, Error, Result};
use crate::sys;
use crate::sys::files::lease;

/// For the holder's own use.
const SPARE_DESCRIPTORS: u64 = 64;

/// The holder ends when this is dropped, or when our process does.
pub struct LeaseHolder {
    pid: Pid,
    socket: UnixStream,
}

impl LeaseHolder {
    /// Returns once every link is leased or replaced by a copy. The process must have one thread.
    pub fn start(pool: &Pool) -> Result<Option<Self>> {
        const STEP: &str = "cannot guard the snapshots' objects";
        let names = pool.linked.entries().context(STEP)?;
        if names.is_empty() {
            return Ok(None);
        }
        let (socket, mut inner) = UnixStream::pair().context(STEP)?;
        let holder = move || {
            let held = hold(pool, names.into_iter().map(|(name, _)| name), &inner);
            held.map_or_else(|error| write!(inner, "{error}").map_or(1, |()| 1), |()| 0)
        };
        let mut holder = Self { pid: sys::clone::fork(CloneFlags::empty(), holder).context(STEP)?, socket };
        let mut answer = [0; 256];
        match holder.socket.read(&mut answer).context(STEP)? {
            1 => Ok(Some(holder)),
            length => Err(Error::new(format!("{STEP}: {}", String::from_utf8_lossy(&answer[..length])))),
        }
    }
}

impl Drop for LeaseHolder {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = sys::process::wait(Some(self.pid), 0);
    }
}

/// Sends one byte when it is ready.
fn hold(pool: &Pool, names: impl Iterator<Item = OsString>, mut socket: &UnixStream) -> io::Result<()> {
    SigSet::all().thread_block()?;
    sys::descriptors::release_others(pool.descriptors().into_iter().chain([socket.as_raw_fd()]))?;
    let signals = SignalFd::new(&SigSet::from(Signal::SIGIO))?;
    let most = sys::descriptors::raise_limit()?;
    let mut leased: Vec<(OsString, File)> = Vec::new();
    for name in names {
        // Another launch may have swept it away, or git may have let go of it.
        let Ok((file, _)) = pool.linked_file(&name) else { continue };
        if file.metadata()?.nlink() < 2 {
            continue;
        }
        if leased.len() as u64 + SPARE_DESCRIPTORS < most && lease::take(&file) {
            leased.push((name, file));
        } else {
            pool.detach(&name, &file)?;
        }
    }
    socket.write_all(&[0])?;
    sys::memory::shed();
    loop {
        let mut waits = [socket.as_fd(), signals.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        poll(&mut waits, PollTimeout::NONE)?;
        if waits[0].any() == Some(true) {
            return pool.flush();
        }
        signals.read_signal()?;
        for (name, file) in leased.extract_if(.., |(_, file)| lease::is_broken(file)) {
            // A sweep may take the first copy for litter. Should both fail, an undo finds the damage by the digest.
            let _ = pool.detach(&name, &file).or_else(|_| pool.detach(&name, &file));
        }
    }
}
