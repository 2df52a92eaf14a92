//! Decides when the inspector looks at the disk: a few times a second, but not while nothing changes there.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use super::Inspector;
use crate::events::Event;
use crate::sys::files::Alarm;

/// Between two looks, unless looking takes long.
const TICK: Duration = Duration::from_millis(250);
/// It rests this many times as long as it worked.
const REST_FACTOR: u32 = 50;

pub struct Looks {
    next: Instant,
    /// Set while no look is due.
    alarm: Option<Alarm>,
}

impl Looks {
    pub fn new() -> Self {
        Self { next: Instant::now() + TICK, alarm: None }
    }

    pub fn due(&self) -> Option<Instant> {
        self.alarm.is_none().then_some(self.next)
    }

    /// When this is ready, it is time to `wake`.
    pub fn alarm(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        self.alarm.as_ref().map(|alarm| (alarm.as_fd(), PollFlags::POLLIN))
    }

    /// The look waits a moment, since changes come in runs.
    pub fn wake(&mut self) {
        if self.alarm.take().is_some() {
            self.next = self.next.max(Instant::now() + TICK / 2);
        }
    }

    pub fn look(&mut self, inspector: &mut dyn Inspector) -> Vec<Event> {
        let began = Instant::now();
        self.alarm = None;
        // Before the look, so that each change is either seen or told of.
        let alarm = inspector.is_quiet().then(|| inspector.set_alarm().ok()).flatten();
        let events = inspector.poll();
        self.alarm = alarm.filter(|_| inspector.is_quiet());
        self.next = Instant::now() + TICK.max(began.elapsed() * REST_FACTOR);
        events
    }
}
