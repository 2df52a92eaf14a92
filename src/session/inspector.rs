//! Lends init the guard of the files, which has to outlive a killed runner.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};

use crate::events::Event;
use crate::guard::files::GuardedFiles;
use crate::sys::files::Alarm;
use crate::walls::Inspector;

impl Inspector for GuardedFiles<'_> {
    fn descriptors(&self) -> Vec<RawFd> {
        self.descriptors()
    }

    fn start(&mut self) -> &'static [libc::c_long] {
        self.start()
    }

    fn listen(&mut self, listener: Option<OwnedFd>) {
        self.listen(listener)
    }

    fn calls(&self) -> Option<BorrowedFd<'_>> {
        self.calls()
    }

    fn answer(&mut self) {
        self.answer()
    }

    fn poll(&mut self) -> Vec<Event> {
        self.poll()
    }

    fn is_quiet(&self) -> bool {
        self.is_quiet()
    }

    fn set_alarm(&self) -> std::io::Result<Alarm> {
        self.set_alarm()
    }

    fn sweep(&mut self) -> Vec<Event> {
        self.sweep()
    }

    fn leftover(&mut self) -> Option<OwnedFd> {
        self.leftover()
    }
}
