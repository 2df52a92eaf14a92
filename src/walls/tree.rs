//! The processes inside, as init sees them.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::{Pid, getpid, getppid};

use super::channel::Audience;
use crate::report::Usage;
use crate::sys::process::{send_signal, wait};
use crate::sys::processes;

pub struct ProcessTree {
    pub command: Pid,
    /// Unset without a terminal.
    pub listener: Option<Pid>,
}

impl ProcessTree {
    pub fn signal(&self, signal: i32, audience: Audience) {
        match audience {
            Audience::Command => send_signal(self.command, signal),
            Audience::Job => send_signal(Pid::from_raw(-self.command.as_raw()), signal),
            Audience::Everyone => signal_everyone(signal),
        }
    }

    pub fn has_reaped(&mut self, child: Pid) {
        self.listener.take_if(|listener| *listener == child);
    }

    /// Lets the listener report a key that came with the command's end. Signals are read lowest first.
    pub fn dismiss_listener(&mut self) {
        if let Some(listener) = self.listener.take() {
            send_signal(listener, libc::SIGTERM);
            send_signal(listener, libc::SIGCONT);
            let _ = wait(Some(listener), libc::WUNTRACED);
        }
    }
}

/// Kills every process inside, waits until they are gone, and tells what they used.
pub fn end_all() -> Usage {
    while wait(None, libc::WNOHANG).is_ok() {
        signal_everyone(libc::SIGKILL);
        let _ = wait(None, 0);
        while let Ok(Some(_)) = wait(None, libc::WNOHANG) {}
    }
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or_else(
        |_| Usage::default(),
        |used| Usage {
            cpu_ms: (used.user_time() + used.system_time()).num_milliseconds() as u64,
            peak_memory_bytes: used.max_rss() as u64 * 1024,
        },
    )
}

pub fn signal_everyone(signal: i32) {
    // Only in a PID namespace of our own does -1 mean the sandbox and nothing else.
    if getpid().as_raw() == 1 && getppid().as_raw() == 0 {
        return send_signal(Pid::from_raw(-1), signal);
    }
    processes::descendants().iter().for_each(|process| send_signal(Pid::from_raw(process.pid as i32), signal));
}
