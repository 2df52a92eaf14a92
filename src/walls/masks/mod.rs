//! Keeps the masks in place while the host changes its files.
//!
//! The kernel drops a mount when the host replaces what is under it, and nothing can be mounted on a missing path. A
//! thread of init's makes up for both, so that no other work delays it.

mod keeper;
mod places;
mod watches;

use std::collections::HashSet;
use std::fs::File;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use super::tree;
use crate::error::{Context, Error, Result};
use crate::events::Event;
use crate::plan::Plan;
use crate::plan::late::Restriction;
use crate::plan::quarantine::AtLaunch;
use keeper::{FIRST_INTERVAL, INTERVAL, Keeper};
pub use places::Cover;
use places::Places;

const STACK_BYTES: usize = 256 * 1024;

pub struct Masks<'a> {
    plan: &'a Plan,
    staging: OwnedFd,
    /// What was mounted on the host's paths at launch.
    mounted: Vec<(PathBuf, Cover)>,
    mount_table: Option<File>,
    /// When the thread is started. The shortest runs are over before that, and never pay for it.
    due: Option<Instant>,
    keeper: Option<Arc<Mutex<Keeper>>>,
    /// With the pipe that stops it.
    thread: Option<(JoinHandle<Result<()>>, PipeWriter)>,
}

impl<'a> Masks<'a> {
    pub fn new(plan: &'a Plan, staging: OwnedFd, mounted: Vec<(PathBuf, Cover)>) -> Result<Self> {
        let has_work = !mounted.is_empty() || !plan.late_masks.is_empty();
        let due = has_work.then(Instant::now);
        let mut masks = Self { plan, staging, mounted, mount_table: None, due, keeper: None, thread: None };
        // One may have appeared since the plan was made, as our own state directory does.
        if plan.late_masks.iter().any(|late| late.path.symlink_metadata().is_ok()) {
            lock(&*masks.keeper()?).check_all()?;
        }
        Ok(masks)
    }

    pub fn staging(&self) -> BorrowedFd<'_> {
        self.staging.as_fd()
    }

    /// Runs once init has made the last mount of the launch.
    pub fn watch_mounts(&mut self) -> Result<()> {
        self.due = self.due.map(|_| Instant::now() + FIRST_INTERVAL);
        let has_work = self.due.is_some() || !self.plan.quarantine.shadows.is_empty();
        self.mount_table = has_work.then(open_mount_table).transpose()?;
        Ok(())
    }

    /// Raises `POLLPRI` when a mount is dropped or added.
    pub fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.mount_table.as_ref().map(AsFd::as_fd)
    }

    /// When to call `start`, if no mount changes before. Unset once the thread runs.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Starts the thread. An error means that the run has to end.
    pub fn start(&mut self) -> Result<()> {
        let keeper = self.keeper()?;
        let (stopped, stop) = std::io::pipe().context("cannot make a pipe")?;
        let shared = keeper.clone();
        let keep = move || lock(&shared).run(stopped.as_fd()).inspect_err(|_| tree::signal_everyone(libc::SIGKILL));
        match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(keep) {
            Ok(thread) => (self.thread, self.due) = (Some((thread, stop)), None),
            // A limit on processes leaves no room for it, so init takes its turns until there is.
            Err(cause) => {
                lock(&keeper).check_late(&format!("cannot start a thread: {cause}"))?;
                self.due = Some(Instant::now() + INTERVAL);
            }
        }
        Ok(())
    }

    /// Stops the thread until it is due again, which is at once. An error means that it has ended the run.
    pub fn pause(&mut self) -> Result<()> {
        let Some((thread, stop)) = self.thread.take() else { return Ok(()) };
        drop(stop);
        self.due = Some(Instant::now());
        thread.join().unwrap_or_else(|_| Err(Error::new("the thread that keeps the masks failed")))
    }

    /// Raises `POLLERR` when the thread has given up.
    pub fn thread_end(&self) -> Option<BorrowedFd<'_>> {
        self.thread.as_ref().map(|(_, stop)| stop.as_fd())
    }

    /// Why it has, if it has.
    pub fn check_thread(&mut self) -> Result<()> {
        if self.thread.as_ref().is_some_and(|(thread, _)| thread.is_finished()) { self.pause() } else { Ok(()) }
    }

    /// Keeps one more mount in place. The thread must be paused.
    pub fn keep(&mut self, path: PathBuf, cover: Cover) -> Result<()> {
        lock(&*self.keeper()?).places.add(&path, cover);
        self.due = Some(Instant::now());
        Ok(())
    }

    /// Runs once every other process inside is gone. Gives what to tell the user, and why the thread ended the run.
    ///
    /// It removes what was mounted during the run, which the quarantine could neither look under nor rename.
    pub fn finish(&mut self) -> (Vec<Event>, Result<()>) {
        let kept = self.pause();
        (self.keeper.iter().flat_map(|keeper| lock(keeper).finish()).collect(), kept)
    }

    /// Undoes the removal, for a supervisor that goes on to read the view.
    pub fn mount_again(&self) -> Result<()> {
        self.keeper.iter().try_for_each(|keeper| lock(keeper).mount_again())
    }

    /// It is made at first use.
    fn keeper(&mut self) -> Result<Arc<Mutex<Keeper>>> {
        if let Some(keeper) = &self.keeper {
            return Ok(keeper.clone());
        }
        let staging = self.staging.try_clone().context("cannot keep the masks")?;
        let mut places = Places::new(&self.plan.view, staging).context("cannot keep the masks")?;
        // The command may replace these itself, and they are compared at exit.
        let unheld = self.plan.quarantine.files.iter().filter(|file| file.at_launch == AtLaunch::Unheld);
        let unheld: HashSet<_> = unheld.map(|file| &file.path).collect();
        for (path, cover) in std::mem::take(&mut self.mounted) {
            if cover != Cover::ReadOnly || !unheld.contains(&path) {
                places.add(&path, cover);
            }
        }
        for late in &self.plan.late_masks {
            let cover = match late.restriction {
                Restriction::Hidden => Cover::HiddenLate,
                Restriction::ReadOnly => Cover::ReadOnly,
            };
            places.add(&late.path, cover);
        }
        Ok(self.keeper.insert(Arc::new(Mutex::new(Keeper::new(places)))).clone())
    }
}

fn open_mount_table() -> Result<File> {
    File::open("/proc/self/mountinfo").context("cannot watch the mounts")
}

fn lock(keeper: &Mutex<Keeper>) -> MutexGuard<'_, Keeper> {
    keeper.lock().unwrap_or_else(PoisonError::into_inner)
}
