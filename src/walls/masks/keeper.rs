//! Decides when to check which paths.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use super::open_mount_table;
use super::places::Places;
use super::watches::Watches;
use crate::error::Result;
use crate::events::{Event, Mask};
use crate::text::shown;
use crate::walls::wait_for;

/// Closing an inotify instance takes about 10 ms, so a run with few paths gets one only at this age, or at the first
/// change. Until then every path is checked at `FIRST_INTERVAL`.
const FIRST_PHASE: Duration = Duration::from_millis(800);
const FEW_PATHS: usize = 128;
pub const FIRST_INTERVAL: Duration = Duration::from_millis(10);

/// How often every path is checked where inotify cannot tell of all changes.
pub const INTERVAL: Duration = Duration::from_millis(250);
/// Such checks rest at least this many times as long as they took.
const REST_FACTOR: u32 = 10;

pub struct Keeper {
    pub places: Places,
    watches: Watches,
    /// The paths that only a periodic check found uncovered, and why nothing told of them sooner.
    delayed: BTreeMap<PathBuf, String>,
}

impl Keeper {
    pub fn new(places: Places) -> Self {
        Self { places, watches: Watches::default(), delayed: BTreeMap::new() }
    }

    /// Returns when `stop` is closed. An error means that the run has to end.
    pub fn run(&mut self, stop: BorrowedFd) -> Result<()> {
        let mount_table = open_mount_table()?;
        let (stop, mounts) = (Some((stop, PollFlags::POLLIN)), Some((mount_table.as_fd(), PollFlags::POLLPRI)));
        let began = Instant::now();
        while self.places.count() <= FEW_PATHS && began.elapsed() < FIRST_PHASE && self.check_all()?.is_empty() {
            match wait_for([stop, mounts], Some(FIRST_INTERVAL))? {
                [true, _] => return Ok(()),
                [_, true] => break,
                _ => {}
            }
        }
        self.watches = Watches::open();
        self.check_all()?;
        let mut next_check = Instant::now() + INTERVAL;
        loop {
            let gap = self.watches.gap().map(String::from);
            let events = self.watches.events().map(|events| (events, PollFlags::POLLIN));
            let patience = gap.as_ref().map(|_| next_check.saturating_duration_since(Instant::now()));
            let [is_stopped, has_events, mounts_changed] =
                wait_for([stop, events, mounts.filter(|_| gap.is_some())], patience)?;
            if has_events {
                for path in self.watches.changed()? {
                    self.places.check(&path, &mut self.watches)?;
                }
            }
            let now = Instant::now();
            if mounts_changed {
                self.check_all()?;
            } else if let Some(gap) = gap.filter(|_| is_stopped || now >= next_check) {
                self.check_late(&gap)?;
                next_check = Instant::now() + INTERVAL.max(now.elapsed() * REST_FACTOR);
            }
            if is_stopped {
                return Ok(());
            }
        }
    }

    /// The periodic check that stands in for an event.
    pub fn check_late(&mut self, cause: &str) -> Result<()> {
        let covered = self.check_all()?;
        self.delayed.extend(covered.into_iter().map(|path| (path, cause.into())));
        Ok(())
    }

    /// Unmounts what it mounted, and tells what the user should know of that.
    pub fn finish(&mut self) -> Vec<Event> {
        self.places.unmount();
        let appeared = self.places.appeared.iter().map(|path| Mask::Appeared { path: shown(path) });
        let delayed =
            self.delayed.iter().map(|(path, cause)| Mask::Delayed { path: shown(path), cause: cause.clone() });
        appeared.chain(delayed).map(Event::Mask).collect()
    }

    pub fn mount_again(&mut self) -> Result<()> {
        let paths: Vec<_> = self.places.remounted().cloned().collect();
        paths.iter().try_for_each(|path| self.places.check(path, &mut self.watches).map(drop))
    }

    pub fn check_all(&mut self) -> Result<Vec<PathBuf>> {
        self.places.check(Path::new("/"), &mut self.watches)
    }
}
