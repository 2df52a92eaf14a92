//! Makes the runner and the command look like one process to whoever signals, stops or continues either.

use std::os::fd::{AsFd, BorrowedFd};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpid};

use super::terminal::Terminal;
use crate::error::{Context, Result};
use crate::plan::limits::Limits;
use crate::sys::process::send_signal;
use crate::walls::channel::{Audience, Order, OuterEnd};

const OWN_GROUP: Pid = Pid::from_raw(0);
const ASKS_FOR_TERMINAL: [i32; 2] = [SIGTTIN, SIGTTOU];

pub struct Relay {
    signals: SignalFd,
    terminal: Option<Terminal>,
    /// Whether the run has a limit, which a stopped supervisor would not enforce.
    is_limited: bool,
    /// What came before the command had started.
    held: Vec<siginfo>,
    /// Someone outside has asked the run to stop.
    stop_requested: bool,
    /// The user has pressed Ctrl-C.
    pub interrupted: bool,
}

impl Relay {
    pub fn new(terminal: Option<Terminal>, limits: &Limits) -> Result<Self> {
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        let signals = signals.context("cannot listen for signals")?;
        Ok(Self {
            signals,
            terminal,
            is_limited: limits.timeout.is_some() || !limits.resources().is_empty(),
            held: Vec::new(),
            stop_requested: false,
            interrupted: false,
        })
    }

    pub fn offer_terminal(&mut self, job: Pid) {
        self.terminal.iter_mut().for_each(|terminal| terminal.offer_to(job));
    }

    pub fn release_terminal(&mut self) {
        self.terminal.take().into_iter().for_each(Terminal::release);
    }

    /// Keeps the pending signals for `pass_on_held`. True if one of them asks the run to end.
    pub fn hold_back(&mut self) -> bool {
        self.held.extend(self.pending());
        self.held.iter().any(|signal| [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&(signal.ssi_signo as i32)))
    }

    pub fn pass_on_held(&mut self, channel: &OuterEnd) {
        std::mem::take(&mut self.held).iter().for_each(|signal| self.relay(signal, channel));
    }

    pub fn pass_on(&mut self, channel: &OuterEnd) {
        self.pending().iter().for_each(|signal| self.relay(signal, channel));
    }

    /// The terminal sent `signal` to the command's group alone.
    pub fn terminal_signal(&mut self, signal: i32, channel: &OuterEnd) {
        if ASKS_FOR_TERMINAL.contains(&signal) {
            self.lend_terminal(channel);
        } else {
            // Without us, the script that started the command would get Ctrl-C too.
            self.interrupted |= signal == SIGINT;
            send_signal(OWN_GROUP, signal);
        }
    }

    pub fn command_stopped(&mut self, signal: i32, channel: &OuterEnd) {
        let requested = std::mem::take(&mut self.stop_requested);
        let is_job = match &self.terminal {
            Some(_) if ASKS_FOR_TERMINAL.contains(&signal) && !requested => !self.lend_terminal(channel),
            terminal => terminal.as_ref().is_some_and(Terminal::is_lent),
        };
        if is_job || requested {
            // The kernel drops SIGTSTP, and not SIGSTOP, where no shell is left that could continue us.
            let signal = if signal == SIGSTOP { SIGTSTP } else { signal };
            self.stop(signal, if requested { getpid() } else { OWN_GROUP }, channel);
        }
    }

    /// False if we are in the background.
    fn lend_terminal(&mut self, channel: &OuterEnd) -> bool {
        let Some(terminal) = &mut self.terminal else { return false };
        terminal.is_wanted = true;
        terminal.renew() && channel.send(&Order::Signal(SIGCONT, Audience::Job))
    }

    /// Stops as the command did, so that the caller's shell sees it, and returns when we are continued.
    fn stop(&mut self, signal: i32, who: Pid, channel: &OuterEnd) {
        if self.is_limited {
            channel.send(&Order::Signal(SIGSTOP, Audience::Everyone));
        }
        self.terminal.iter_mut().for_each(Terminal::take_back);
        let stopper: SigSet = Signal::try_from(signal).into_iter().collect();
        send_signal(who, signal);
        let _ = stopper.thread_unblock().and_then(|()| stopper.thread_block());

        let (continued, others): (Vec<_>, Vec<_>) =
            self.pending().into_iter().partition(|it| it.ssi_signo as i32 == SIGCONT);
        if continued.is_empty() && ASKS_FOR_TERMINAL.contains(&signal) {
            // Our group is orphaned, so no shell will ever give it the terminal. The kernel hangs such a job up too.
            channel.send(&Order::Signal(SIGHUP, Audience::Job));
        }
        others.iter().for_each(|signal| self.relay(signal, channel));
        self.resume(if self.is_limited { Audience::Everyone } else { Audience::Job }, channel);
    }

    fn resume(&mut self, audience: Audience, channel: &OuterEnd) {
        self.stop_requested = false;
        self.terminal.iter_mut().for_each(|terminal| _ = terminal.renew());
        channel.send(&Order::Signal(SIGCONT, audience));
    }

    fn relay(&mut self, info: &siginfo, channel: &OuterEnd) {
        let (signal, from_terminal) = (info.ssi_signo as i32, info.ssi_code == libc::SI_KERNEL);
        let stops = [SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal);
        match &mut self.terminal {
            // Another program in our pipeline needs the terminal.
            Some(terminal) if from_terminal && ASKS_FOR_TERMINAL.contains(&signal) && terminal.is_lent() => {
                terminal.is_wanted = false;
                terminal.take_back();
                send_signal(OWN_GROUP, SIGCONT);
            }
            _ if signal == SIGCONT => self.resume(Audience::Job, channel),
            _ => {
                self.stop_requested |= stops;
                self.interrupted |= from_terminal && signal == SIGINT;
                // Whoever sends SIGINT means Ctrl-C, and a shell would hold it back until its child has ended.
                let is_for_job = from_terminal || stops || signal == SIGINT;
                channel.send(&Order::Signal(signal, if is_for_job { Audience::Job } else { Audience::Command }));
            }
        }
    }

    /// The signals that have come, less those that are about us or from us.
    fn pending(&self) -> Vec<siginfo> {
        let signals = std::iter::from_fn(|| self.signals.read_signal().ok().flatten());
        signals.filter(|signal| signal.ssi_signo as i32 != SIGCHLD && signal.ssi_pid != std::process::id()).collect()
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
