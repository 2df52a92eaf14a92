//! The process that the caller started. It stays outside, keeps the clock and the limits, and records what happened.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;

use super::Ending;
use super::relay::Relay;
use super::terminal::Terminal;
use crate::error::{Error, Result};
use crate::guard::limits::{Limiter, Window};
use crate::guard::trace::Tracer;
use crate::host::diagnose;
use crate::plan::{Engine, Plan, landlock_lacks};
use crate::report::{Outcome, Probe, Report};
use crate::sys::memory::Settling;
use crate::text::shown;
use crate::walls::channel::{Audience, Event, Failure, Order, OuterEnd, Received};
use crate::walls::{ids, wait_for};
use crate::{net, sys};

/// Between TERM and KILL at a timeout. A launch gets at least as long to finish starting.
const GRACE: Duration = Duration::from_secs(5);
const EXIT_TIMEOUT: u8 = 124;

pub struct Supervisor<'a> {
    plan: &'a Plan,
    kept: &'a [BorrowedFd<'static>],
    init: Pid,
    channel: OuterEnd,
    relay: Relay,
    limiter: Option<Limiter>,
    gateway: Option<net::Outside>,
    running_gateway: Option<net::Running>,
    tracer: Option<Tracer>,
    root: Option<OwnedFd>,
    started: bool,
    timed_out: bool,
    deadline: Option<Instant>,
    settling: Settling,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        plan: &'a Plan,
        kept: &'a [BorrowedFd<'static>],
        init: Pid,
        channel: OuterEnd,
        terminal: Option<Terminal>,
        limiter: Option<Limiter>,
        gateway: Option<net::Outside>,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            kept,
            init,
            channel,
            relay: Relay::new(terminal, &plan.limits)?,
            limiter,
            gateway,
            running_gateway: None,
            tracer: None,
            root: None,
            started: false,
            timed_out: false,
            settling: Settling::default(),
            deadline: plan.limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout.max(GRACE))),
        })
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    /// The sandbox's `/`. Its mounts last as long as the supervisor.
    pub fn root(&self) -> Option<BorrowedFd<'_>> {
        self.root.as_ref().map(AsFd::as_fd)
    }

    /// Returns once the command has failed to start, or every process inside but init is gone.
    pub fn run(&mut self, report: &mut Report, ending: &mut Ending) -> Result<()> {
        if ids::mapped_from_outside(self.plan) {
            ids::map_all(self.plan, self.init)
                .map_err(|errno| self.explain(Failure::namespaces(errno), report, ending))?;
            self.channel.send(&Order::Go);
        }
        let ran = self.follow(report, ending);
        self.relay.release_terminal();
        ending.interrupted = self.relay.interrupted;
        if let Some(gateway) = self.running_gateway.take() {
            let (hosts, summary) = gateway.finish();
            report.network = hosts;
            ending.summary.extend(summary);
        }
        if let Some(tracer) = self.tracer.take().filter(|_| self.started) {
            let (summary, learned) = tracer.finish(self.plan, report);
            ending.summary.extend(summary);
            ending.learned = Some(learned);
        }
        if let Some(limiter) = self.limiter.take_if(|_| self.started) {
            ending.summary.extend(limiter.finish(report));
        }
        ran
    }

    fn follow(&mut self, report: &mut Report, ending: &mut Ending) -> Result<()> {
        loop {
            let sampling = self.limiter.as_ref().filter(|_| self.started).and_then(Limiter::interval);
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let patience = sampling.into_iter().chain(left).chain(self.settling.advance()).min();
            let sources = [self.channel.as_fd(), self.relay.as_fd()].map(|source| Some((source, PollFlags::POLLIN)));
            let [has_event, has_signal] = wait_for(sources, patience)?;
            if has_event {
                let received = self.channel.receive().ok_or_else(|| self.lost(report))?;
                if self.handle(received, report, ending)? {
                    return Ok(());
                }
            }
            if has_signal && self.started {
                self.relay.pass_on(&self.channel);
            } else if has_signal && self.relay.hold_back() {
                self.deadline = self.deadline.into_iter().chain([Instant::now() + GRACE]).min();
            }
            if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.time_is_up()?;
            }
            if self.started && self.limiter.as_mut().is_some_and(Limiter::check) {
                self.channel.send(&Order::Signal(libc::SIGKILL, Audience::Everyone));
            }
        }
    }

    /// True once the run is over.
    fn handle(&mut self, received: Received<Event>, report: &mut Report, ending: &mut Ending) -> Result<bool> {
        let Received { message, descriptors, sender } = received;
        let mut descriptors = descriptors.into_iter();
        match message {
            Event::Born => {
                self.root = descriptors.next();
                self.before_command(
                    sender.ok_or_else(|| Error::new("cannot find the command's process"))?,
                    descriptors.collect(),
                )?;
            }
            Event::Traced => {
                self.tracer = descriptors.next().map(|listener| Tracer::start(listener, self.plan)).transpose()?
            }
            Event::Started => {
                tracing::debug!("the command has started");
                self.started = true;
                self.settling = Settling::begin();
                self.deadline = self.plan.limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                self.record_walls(report);
                self.relay.pass_on_held(&self.channel);
                crate::walls::descriptors::let_go_of_pipes(self.kept);
            }
            Event::Failed(failure) => return Err(self.explain(failure, report, ending)),
            Event::Stopped(libc::SIGSTOP) if self.limiter.as_ref().is_some_and(Limiter::has_stopped_command) => {}
            Event::Stopped(signal) => self.relay.command_stopped(signal, &self.channel),
            Event::Keyed(signal) => self.relay.keyed(signal, &self.channel),
            Event::Quarantined(finding) => {
                report.quarantined.push(finding.path);
                ending.summary.push(finding.summary);
            }
            Event::Ended { status, usage, error } => {
                report.usage = usage;
                self.record_end(ExitStatus::from_raw(status), report, ending);
                return error.map(Error).map_or(Ok(true), Err);
            }
        }
        Ok(false)
    }

    fn before_command(&mut self, command: Pid, private: Vec<OwnedFd>) -> Result<()> {
        if let Some(limiter) = &mut self.limiter {
            limiter.attach(command)?;
            let own_proc = self.root.as_ref().filter(|_| self.plan.engine != Engine::Landlock);
            let proc = own_proc.map(|root| sys::mount::locate(root, Path::new("proc"))).transpose();
            let proc = proc.map_err(|errno| Error::new(format!("cannot open the sandbox's /proc: {errno}")))?;
            limiter.watch(Window { proc, private });
        }
        self.running_gateway = self.gateway.take().map(net::Outside::start).transpose()?;
        self.relay.offer_terminal(command);
        self.channel.send(&Order::Go);
        Ok(())
    }

    fn time_is_up(&mut self) -> Result<()> {
        if !self.started {
            sys::process::send_signal(self.init, libc::SIGKILL);
            return Err(Error::new("gave up before the command had started")
                .help("a granted path may lie on a stalled mount; -v shows how far the launch gets"));
        }
        let signals: &[i32] = if self.timed_out { &[libc::SIGKILL] } else { &[libc::SIGTERM, libc::SIGCONT] };
        for &signal in signals {
            self.channel.send(&Order::Signal(signal, Audience::Everyone));
        }
        self.deadline = (!self.timed_out).then(|| Instant::now() + GRACE);
        self.timed_out = true;
        Ok(())
    }

    fn explain(&self, failure: Failure, report: &mut Report, ending: &mut Ending) -> Error {
        ending.refused_by_host = matches!(failure, Failure::Namespaces(_) | Failure::Proc(_));
        match failure {
            Failure::Namespaces(errno) => diagnose::namespaces_refused(Errno::from_raw(errno)),
            Failure::Proc(errno) => diagnose::proc_refused(Errno::from_raw(errno)),
            Failure::Exposed(index) => {
                let probe = &self.plan.probes[index];
                report.probes = vec![Probe { path: shown(&probe.path), hidden: false }];
                Error::new(format!(
                    "{} must be hidden, but it can be reached at {}",
                    shown(&probe.path),
                    shown(&probe.inside)
                ))
                .help("`sandbox-run explain` with the same flags shows the grant that holds it")
            }
            Failure::Exec { status, error } => {
                report.exit_code = status;
                Error(error)
            }
            Failure::Other(error) => Error(error),
        }
    }

    /// Init ended without a word. The kernel took the command with it, and every process in its namespace.
    fn lost(&self, report: &mut Report) -> Error {
        if self.started {
            report.outcome = Outcome::Signaled;
        }
        Error::new("the sandbox's init process was killed")
    }

    fn record_walls(&self, report: &mut Report) {
        let layers = &mut report.layers;
        layers.namespaces = self.plan.namespaces().into_iter().map(String::from).collect();
        layers.landlock_abi = self.plan.landlock_abi;
        layers.landlock_missing =
            self.plan.landlock_abi.into_iter().flat_map(landlock_lacks).map(String::from).collect();
        layers.seccomp = true;
        report.probes = self.plan.probes.iter().map(|probe| Probe { path: shown(&probe.path), hidden: true }).collect();
        report.probes.dedup_by(|a, b| a.path == b.path);
    }

    fn record_end(&self, status: ExitStatus, report: &mut Report, ending: &mut Ending) {
        (report.outcome, report.exit_code) =
            match (self.plan.limits.timeout.filter(|_| self.timed_out), status.signal()) {
                (Some(timeout), _) => {
                    ending.summary.push(format!(
                        "timed out after {}; raise it with --timeout",
                        humantime::format_duration(timeout)
                    ));
                    (Outcome::Timeout, EXIT_TIMEOUT)
                }
                (None, Some(signal)) => (Outcome::Signaled, 128 + signal as u8),
                (None, None) => (Outcome::Exited, status.code().unwrap_or_default() as u8),
            };
    }
}

impl Drop for Supervisor<'_> {
    /// Init takes a closed channel as the order to end everything. We return only once it has.
    fn drop(&mut self) {
        let _ = shutdown(std::os::fd::AsRawFd::as_raw_fd(&self.channel.as_fd()), Shutdown::Both);
        let _ = sys::process::wait(Some(self.init), 0);
    }
}
