//! Makes the runner and the command look like one process to whoever signals, stops or continues either.

use std::os::fd::{AsFd, BorrowedFd};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{Pid, getpid};

use super::channel::{Audience, Order, OuterEnd};
use super::terminal::Terminal;
use crate::error::{Context, Result};
use crate::plan::limits::Limits;
use crate::sys::process::send_signal;

const OWN_GROUP: Pid = Pid::from_raw(0);

pub struct Relay {
    signals: SignalFd,
    terminal: Option<Terminal>,
    limits: Limits,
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
            limits: limits.clone(),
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

    /// Ctrl-C went to the command's group alone. Without us, the script that started the command would get it too.
    pub fn share_key(&mut self, signal: i32) {
        self.interrupted |= signal == SIGINT;
        send_signal(OWN_GROUP, signal);
    }

    pub fn command_stopped(&mut self, signal: i32, channel: &OuterEnd) {
        let needs_terminal = [SIGTTIN, SIGTTOU].contains(&signal);
        let requested = std::mem::take(&mut self.stop_requested);
        let is_job = match &mut self.terminal {
            Some(terminal) if needs_terminal && !requested => {
                terminal.is_wanted = true;
                terminal.renew();
                if terminal.is_lent {
                    channel.send(&Order::Signal(SIGCONT, Audience::Job));
                    return;
                }
                true
            }
            terminal => terminal.as_ref().is_some_and(|terminal| terminal.is_lent),
        };
        // The CPU limit throttles with SIGSTOP.
        if (is_job || requested) && !(signal == SIGSTOP && self.limits.cpus.is_some()) {
            self.stop(signal, if requested { getpid() } else { OWN_GROUP }, channel);
        }
    }

    /// Stops as the command did, so that the caller's shell sees it, and returns when we are continued.
    fn stop(&mut self, signal: i32, who: Pid, channel: &OuterEnd) {
        // A stopped supervisor enforces nothing, so nothing may run meanwhile.
        let freezes = self.limits.timeout.is_some() || !self.limits.resources().is_empty();
        if freezes {
            channel.send(&Order::Signal(SIGSTOP, Audience::Everyone));
        }
        self.terminal.iter_mut().for_each(Terminal::take_back);
        let stopper: SigSet = Signal::try_from(signal).into_iter().collect();
        send_signal(who, signal);
        let _ = stopper.thread_unblock().and_then(|()| stopper.thread_block());

        let (continued, others): (Vec<_>, Vec<_>) =
            self.pending().into_iter().partition(|it| it.ssi_signo as i32 == SIGCONT);
        if continued.is_empty() && [SIGTTIN, SIGTTOU].contains(&signal) {
            // Our group is orphaned, so no shell will ever give it the terminal. The kernel hangs such a job up too.
            channel.send(&Order::Signal(SIGHUP, Audience::Job));
        }
        others.iter().for_each(|signal| self.relay(signal, channel));
        self.resume(if freezes { Audience::Everyone } else { Audience::Job }, channel);
    }

    fn resume(&mut self, audience: Audience, channel: &OuterEnd) {
        self.stop_requested = false;
        self.terminal.iter_mut().for_each(Terminal::renew);
        channel.send(&Order::Signal(SIGCONT, audience));
    }

    fn relay(&mut self, info: &siginfo, channel: &OuterEnd) {
        let (signal, from_terminal) = (info.ssi_signo as i32, info.ssi_code == libc::SI_KERNEL);
        let stops = [SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal);
        match &mut self.terminal {
            // Another program in our pipeline needs the terminal.
            Some(terminal) if from_terminal && terminal.is_lent && [SIGTTIN, SIGTTOU].contains(&signal) => {
                terminal.is_wanted = false;
                terminal.take_back();
                send_signal(OWN_GROUP, SIGCONT);
            }
            _ if signal == SIGCONT => self.resume(Audience::Job, channel),
            _ => {
                self.stop_requested |= stops;
                self.interrupted |= from_terminal && signal == SIGINT;
                channel.send(&Order::Signal(
                    signal,
                    if from_terminal || stops { Audience::Job } else { Audience::Command },
                ));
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
