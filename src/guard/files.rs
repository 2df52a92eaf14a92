//! Keeps the host from running what the command wrote: by shadows where they can be mounted, and else by quarantine.
//!
//! It runs in init, which outlives a killed runner.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use super::quarantine::Watch;
use super::records::Records;
use super::shadows::Shadows;
use crate::events::Event;
use crate::plan::Plan;
use crate::sys::files::Alarm;
use crate::sys::notify::Listener;

/// Calls come in runs, as from `rm -r`. For this long, init waits for nothing else.
const BURST: Duration = Duration::from_millis(5);

pub struct GuardedFiles<'a> {
    plan: &'a Plan,
    /// The runner has a copy of its own from the clone on.
    records: &'a RefCell<Records<'a>>,
    shadows: Shadows<'a>,
    /// Unset until the view is built.
    watch: Option<Watch<'a>>,
    listener: Option<Listener>,
}

impl<'a> GuardedFiles<'a> {
    pub fn new(plan: &'a Plan, records: &'a RefCell<Records<'a>>) -> Self {
        Self { plan, records, shadows: Shadows::new(plan), watch: None, listener: None }
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.records.borrow().descriptors()
    }

    /// Runs in the finished view. Gives the calls that it wants to hear of.
    pub fn start(&mut self) -> &'static [libc::c_long] {
        // A shadow that finds no descriptor is told of.
        let _ = crate::sys::descriptors::raise_limit();
        self.shadows.mount(&mut self.records.borrow_mut());
        self.watch = Some(Watch::new(&self.plan.quarantine, &self.shadows));
        self.shadows.calls()
    }

    /// Runs once the command has started.
    pub fn listen(&mut self, listener: Option<OwnedFd>) {
        self.records.borrow_mut().reserve_room();
        self.listener = listener.map(Listener::new);
        match self.listener {
            Some(_) => self.shadows.listen(),
            None => self.shadows.lift_tracked_files(&mut self.records.borrow_mut()),
        }
    }

    pub fn calls(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Runs when `calls` is ready.
    pub fn answer(&mut self) {
        let began = Instant::now();
        while let Some(listener) = self.listener.as_ref().filter(|_| began.elapsed() < BURST) {
            match listener.within_a_moment() {
                Ok(Some(call)) => match self.shadows.answer(&call, &mut self.records.borrow_mut()) {
                    Some(result) => listener.finish(&call, result),
                    None => listener.release(&call),
                },
                Ok(None) => break,
                Err(_) => self.listener = None,
            }
        }
    }

    pub fn poll(&mut self) -> Vec<Event> {
        self.records.borrow_mut().poll();
        self.shadows.poll(&mut self.records.borrow_mut());
        self.check(false)
    }

    pub fn is_quiet(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_quiet) && self.shadows.is_quiet()
    }

    /// For every directory that `poll` looks into.
    pub fn set_alarm(&self) -> std::io::Result<Alarm> {
        let mut alarm = Alarm::new()?;
        self.watch.iter().try_for_each(|watch| watch.watch(&mut alarm))?;
        self.shadows.watch(&mut alarm)?;
        self.records.borrow().watch(&mut alarm).map(|()| alarm)
    }

    pub fn leftover(&mut self) -> Option<OwnedFd> {
        self.records.borrow().unused_room()
    }

    /// Runs once every other process inside is gone.
    pub fn sweep(&mut self) -> Vec<Event> {
        let unrecorded = self.records.borrow_mut().end();
        self.shadows.finish(&mut self.records.borrow_mut());
        [unrecorded, self.check(true), self.records.borrow().held_though_staged()].concat()
    }

    fn check(&mut self, at_exit: bool) -> Vec<Event> {
        let records = &mut *self.records.borrow_mut();
        let found = self.watch.iter_mut().flat_map(|watch| watch.check(at_exit, &mut self.shadows, records));
        [found.collect(), self.shadows.take_events()].concat()
    }
}
