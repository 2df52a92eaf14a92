//! The caller's terminal. The command has a process group of its own, so it has to be handed the foreground.

use std::fs::File;

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::sys::stat::{SFlag, fstat};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::sys::processes;

pub struct Terminal {
    device: File,
    /// The command's process group.
    job: Option<Pid>,
    /// Whether the command gets the foreground whenever we have it. Else it gets it when it first needs it, so that
    /// a pager in the same pipeline keeps working.
    pub is_wanted: bool,
    /// From before the command first had the foreground.
    modes: Option<Termios>,
}

impl Terminal {
    pub fn controlling() -> Option<Self> {
        let device = File::open("/dev/tty").ok()?;
        let kind = fstat(std::io::stdout()).map(|stdout| SFlag::from_bits_truncate(stdout.st_mode) & SFlag::S_IFMT);
        let is_wanted = tcgetpgrp(std::io::stdin()).is_ok() && !matches!(kind, Ok(SFlag::S_IFIFO | SFlag::S_IFSOCK));
        Some(Self { device, job: None, is_wanted, modes: None })
    }

    pub fn offer_to(&mut self, job: Pid) {
        self.job = Some(job);
        self.renew();
    }

    /// Lends the foreground if it is wanted and ours. Tells whether the command's group has it.
    pub fn renew(&mut self) -> bool {
        if let Some(job) = self.job.filter(|_| self.is_wanted && tcgetpgrp(&self.device) == Ok(getpgrp())) {
            self.modes = self.modes.take().or_else(|| tcgetattr(&self.device).ok());
            let _ = tcsetpgrp(&self.device, job);
        }
        tcgetpgrp(&self.device).is_ok_and(|group| Some(group) == self.job)
    }

    /// Whether the foreground is in the sandbox, or has ended with it. The shell takes it if our caller stops or exits.
    pub fn is_lent(&self) -> bool {
        let is_inside = |group: Pid| {
            killpg(group, None) == Err(Errno::ESRCH)
                || processes::descendants().iter().any(|process| process.group == group.as_raw() as u32)
        };
        let foreground = tcgetpgrp(&self.device).ok().filter(|&group| self.modes.is_some() && group != getpgrp());
        foreground.is_some_and(|group| Some(group) == self.job || is_inside(group))
    }

    pub fn take_back(&mut self) {
        if self.is_lent() {
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }

    /// A command that was killed leaves the terminal raw.
    pub fn release(mut self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_lent()) {
            let _ = tcsetattr(&self.device, SetArg::TCSANOW, modes);
        }
        self.take_back();
    }
}
