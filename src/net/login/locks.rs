//! The agent's own locks on the host, taken as the agent takes them.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::time::TimeSpec;

use crate::plan::login::{Lock, LockKind};
use crate::sys::files::Dir;

const PATIENCE: Duration = Duration::from_secs(90);
const RETRY: Duration = Duration::from_millis(25);
/// A lock directory that has not been touched for this long has lost its holder.
const STALE: Duration = Duration::from_secs(60);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Marks a lock directory as a runner's. The agent's own code could not remove one that held a marker file.
const STICKY: u32 = 0o1000;

/// Whether to stop waiting for a lock before `PATIENCE` is used up.
pub type GivesUp<'a> = &'a dyn Fn() -> bool;

/// An agent's directory, in which no other runner is at work.
pub struct Turn(Dir);

pub struct Held<'a> {
    dir: &'a Dir,
    directories: Vec<&'a OsStr>,
    files: Vec<File>,
}

impl Turn {
    pub fn wait(dir: Dir, gives_up: GivesUp) -> Result<Self> {
        retry("another run", gives_up, || try_lock(dir.as_file()))?;
        Ok(Self(dir))
    }

    pub fn take<'a>(&'a self, locks: &'a [Lock], gives_up: GivesUp) -> Result<Held<'a>> {
        let mut held = Held { dir: &self.0, directories: Vec::new(), files: Vec::new() };
        for Lock { name, kind } in locks {
            match kind {
                LockKind::File => {
                    let file = self.0.lock_file(name.as_ref())?;
                    self.0.adopt(name.as_ref())?;
                    retry(name, gives_up, || try_lock(&file))?;
                    held.files.push(file);
                }
                LockKind::Directory => {
                    retry(name, gives_up, || self.try_make(name.as_ref()))?;
                    held.directories.push(name.as_ref());
                }
            }
        }
        Ok(held)
    }

    fn try_make(&self, name: &OsStr) -> Result<bool> {
        if let Ok(lock) = self.0.dir(name).and_then(|lock| lock.as_file().metadata()) {
            // It is our turn, so a runner's lock can only be that of one that was killed.
            let age = SystemTime::now().duration_since(lock.modified()?).unwrap_or_default();
            if lock.mode() & STICKY != 0 || age > STALE {
                let _ = self.0.remove_dir(name);
            }
        }
        self.0.make_dir(name, STICKY | 0o700)
    }
}

impl Held<'_> {
    /// Keeps the locks fresh while `work` runs.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (done, waiting) = channel::<()>();
        std::thread::scope(|scope| {
            // Without the thread, the locks still outlast any refresh of ordinary length.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while waiting.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    self.directories.iter().for_each(|name| drop(self.dir.set_modified(name, TimeSpec::UTIME_NOW)));
                }
            });
            let _done = done;
            work()
        })
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.directories.iter().rev().for_each(|name| drop(self.dir.remove_dir(name)));
    }
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

fn retry(holder: &str, gives_up: GivesUp, attempt: impl Fn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !attempt()? {
        if gives_up() || Instant::now() > deadline {
            return Err(Error::new(ErrorKind::TimedOut, format!("it stays locked by {holder}")));
        }
        std::thread::sleep(RETRY);
    }
    Ok(())
}
