//! The caller's terminal. The command has a process group of its own, so it has to be handed the foreground.

use std::fs::File;

use nix::sys::stat::{SFlag, fstat};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

pub struct Terminal {
    device: File,
    /// The command's process group.
    job: Option<Pid>,
    /// Whether the command gets the foreground whenever we have it. Else it gets it when it first needs it, so that
    /// a pager in the same pipeline keeps working.
    pub is_wanted: bool,
    /// Whether the command has the foreground now.
    pub is_lent: bool,
    /// From before the command first had the foreground.
    modes: Option<Termios>,
}

impl Terminal {
    pub fn controlling() -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        let kind = fstat(std::io::stdout()).map(|stdout| SFlag::from_bits_truncate(stdout.st_mode) & SFlag::S_IFMT);
        let is_wanted = tcgetpgrp(std::io::stdin()).is_ok() && !matches!(kind, Ok(SFlag::S_IFIFO | SFlag::S_IFSOCK));
        Some(Self { device, job: None, is_wanted, is_lent: false, modes: None })
    }

    pub fn offer_to(&mut self, job: Pid) {
        self.job = Some(job);
        self.renew();
    }

    /// Lends the foreground if it is wanted and ours. The shell may have moved it while we were stopped.
    pub fn renew(&mut self) {
        let foreground = tcgetpgrp(&self.device).ok();
        self.is_lent = foreground.is_some() && foreground == self.job;
        if self.is_wanted && foreground == Some(getpgrp()) {
            self.modes = self.modes.take().or_else(|| tcgetattr(&self.device).ok());
            self.is_lent = self.job.is_some_and(|job| tcsetpgrp(&self.device, job).is_ok());
        }
    }

    pub fn take_back(&mut self) {
        if std::mem::take(&mut self.is_lent) {
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }

    /// A command that was killed leaves the terminal raw.
    pub fn release(mut self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_lent) {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
        self.take_back();
    }
}
