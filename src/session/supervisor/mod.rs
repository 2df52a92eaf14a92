//! The process that the caller started. It stays outside, keeps the clock and the limits, and records what happened.

mod requests;
mod strays;
mod trees;
mod updates;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;

use super::control::server::Server;
use super::detach::Detached;
use super::launch::Aftermath;
use super::listing;
use super::record::Record;
use super::relay::Relay;
use super::terminal::Terminal;
use crate::bridge::Workers;
use crate::error::{Error, Result};
use crate::events::{Ending, Event, Sink};
use crate::guard::limits::{Limiter, SamplerInputs};
use crate::guard::mediator::Mediator;
use crate::guard::quarantine::Backstop;
use crate::guard::trace::Tracer;
use crate::host::diagnose;
use crate::log::Kind;
use crate::net::Gateway;
use crate::plan::Plan;
use crate::plan::walls::Namespace;
use crate::policy::Policy;
use crate::report::{Layers, Usage};
use crate::sys;
use crate::sys::memory::Settling;
use crate::text::shown;
use crate::walls::channel::{Audience, Channel, Failure, Notice, Order, OuterEnd, Received};
use crate::walls::spawner::{Finished, Task};
use crate::walls::{ids, poll_all};
use strays::Strays;
use trees::Trees;
pub use updates::Compiler;

/// Between TERM and KILL at a timeout or a `stop`. A launch gets at least as long to finish starting.
const GRACE: Duration = Duration::from_secs(5);
/// How often a reader of the events that lags is tried again.
const LAG: Duration = Duration::from_millis(50);

pub struct Supervisor<'a> {
    plan: &'a Plan,
    kept: &'a [BorrowedFd<'static>],
    compiler: Compiler<'a>,
    /// What holds since the last update.
    updated: Option<(Plan, Policy)>,
    init: Pid,
    channel: OuterEnd,
    /// What init said while we waited for something else.
    put_off: VecDeque<Received<Notice>>,
    server: Server,
    trees: Vec<Trees>,
    strays: Strays,
    /// Why we have ended the run ourselves.
    failure: Option<Error>,
    relay: Relay,
    limiter: Option<Limiter>,
    gateway: Option<Gateway>,
    pub workers: Option<Workers>,
    pub mediator: Option<Mediator>,
    pub is_traced: bool,
    tracer: Option<Tracer>,
    root: Option<OwnedFd>,
    started: bool,
    timed_out: bool,
    /// Every process has had TERM.
    is_stopping: bool,
    deadline: Option<Instant>,
    settling: Settling,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        plan: &'a Plan,
        kept: &'a [BorrowedFd<'static>],
        compiler: Compiler<'a>,
        (init, channel, spawner): (Pid, OuterEnd, Channel<Task, Finished>),
        terminal: Option<Terminal>,
        limiter: Option<Limiter>,
        gateway: Option<Gateway>,
    ) -> Result<Self> {
        Ok(Self {
            plan,
            kept,
            compiler,
            updated: None,
            init,
            channel,
            put_off: VecDeque::new(),
            server: Server::new(spawner)?,
            trees: Vec::new(),
            strays: Strays::new(plan),
            failure: None,
            relay: Relay::new(terminal, &plan.limits)?,
            limiter,
            gateway,
            workers: None,
            mediator: None,
            is_traced: false,
            tracer: None,
            root: None,
            started: false,
            timed_out: false,
            is_stopping: false,
            settling: Settling::default(),
            deadline: plan.limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout.max(GRACE))),
        })
    }

    pub fn current(&self) -> &Plan {
        self.updated.as_ref().map_or(self.plan, |(plan, _)| plan)
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    /// The sandbox's `/`. Its mounts last as long as the supervisor.
    pub fn root(&self) -> Option<BorrowedFd<'_>> {
        self.root.as_ref().map(AsFd::as_fd)
    }

    /// Returns once the command has failed to start, or every process inside but init is gone.
    pub fn run(&mut self, record: &mut Record, aftermath: &mut Aftermath, backstop: &mut Backstop) -> Result<()> {
        if self.plan.walls.maps_ids_from_outside() {
            let mapped = ids::map_from_outside(self.plan, self.init, super::stderr::note);
            mapped.map_err(|errno| explain(Failure::namespaces(errno), self.plan))?;
            self.channel.send(&Order::Go);
        }
        listing::enter_quietly(self.plan, record);
        let ran = self.follow(record, &mut aftermath.detached, backstop);
        if ran.is_err() && !self.trees.is_empty() {
            self.end_init();
        }
        self.server.finish();
        self.workers.take().into_iter().for_each(|workers| workers.finish(record));
        self.trees.drain(..).for_each(|trees| trees.finish(record));
        self.relay.release_terminal();
        self.strays.finish(self.plan, record);
        aftermath.interrupted = self.relay.interrupted;
        let served = self.gateway.take().map_or(Ok(()), |gateway| gateway.finish(record));
        record.sum_up_hosts();
        let refused = Vec::from_iter(record.report.network.iter().filter(|host| !host.allowed).cloned());
        if self.plan.bridge.as_ref().is_none_or(|bridge| !bridge.fetch) && !refused.is_empty() {
            let hint = crate::compile::git::refused_remote(self.plan, self.compiler.caller, &refused);
            hint.into_iter().for_each(|line| record.summary.add_line(super::summary::Topic::Git, line));
        }
        if let Some(tracer) = self.tracer.take().filter(|_| self.started) {
            aftermath.learned = Some(tracer.finish(self.current(), &record.report.network.clone(), record));
        }
        if let Some(limiter) = self.limiter.take_if(|_| self.started) {
            limiter.finish(record);
        }
        self.failure.take().map_or(ran, Err).and(served)
    }

    fn follow(&mut self, record: &mut Record, detached: &mut Option<Detached>, backstop: &mut Backstop) -> Result<()> {
        loop {
            let sampling = self.limiter.as_ref().filter(|_| self.started).and_then(Limiter::interval);
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let tracing = self.tracer.as_mut().map(|tracer| tracer.tell_news(record));
            let renewing = self.gateway.as_mut().and_then(|gateway| gateway.renew_secrets(record));
            let waits = [sampling, left, tracing, renewing, self.settling.advance(), record.log.flush().then_some(LAG)];
            let (callers, sockets): (Vec<_>, Vec<_>) = self.sources(record).into_iter().unzip();
            let sources = [self.channel.as_fd(), self.relay.as_fd()].into_iter().chain(sockets);
            let sources = sources.chain(self.gateway.iter().flat_map(Gateway::descriptors));
            let ready = poll_all(sources.map(|source| (source, PollFlags::POLLIN)), waits.into_iter().flatten().min())?;
            let (has_event, has_signal, (has_called, has_traffic)) =
                (ready[0], ready[1], ready[2..].split_at(callers.len()));
            if let Some(gateway) = self.gateway.as_mut().filter(|_| has_traffic.contains(&true)) {
                gateway.serve(record);
                self.settling = Settling::begin();
            }
            if has_event {
                let received = self.channel.receive().ok_or_else(|| self.lost(record, backstop))?;
                self.put_off.push_back(received);
            }
            callers.into_iter().zip(has_called).filter(|(_, ready)| **ready).for_each(|(it, _)| self.serve(it, record));
            while let Some(received) = self.put_off.pop_front() {
                if self.handle(received, record, backstop)? {
                    return Ok(());
                }
            }
            if detached.take_if(|_| self.started).is_some_and(|detached| !detached.tell_ready()) {
                self.stop();
            }
            match has_signal {
                true if !self.started && self.relay.hold_back() => {
                    self.deadline = self.deadline.into_iter().chain([Instant::now() + GRACE]).min();
                }
                // There is no command to pass it to.
                true if self.started && self.plan.command.is_empty() && self.relay.hold_back() => self.stop(),
                true if self.started => self.relay.pass_on(&self.channel),
                _ => {}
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
    fn handle(&mut self, received: Received<Notice>, record: &mut Record, backstop: &Backstop) -> Result<bool> {
        let Received { message, descriptors, sender } = received;
        let mut descriptors = descriptors.into_iter();
        match message {
            Notice::CommandWaits => {
                self.root = descriptors.next();
                self.before_command(
                    sender.ok_or_else(|| Error::new("cannot find the command's process"))?,
                    descriptors.collect(),
                )?;
            }
            Notice::Listener => descriptors.try_for_each(|listener| self.listen(listener))?,
            Notice::Started => {
                tracing::debug!("the command has started");
                self.started = true;
                self.settling = Settling::begin();
                self.deadline = self.plan.limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                record.emit(self.started_event());
                record.log.write(Kind::Started {
                    name: record.entry.as_ref().and_then(|entry| entry.run.name.clone()),
                    role: record.report.role.clone(),
                    workspace: shown(&self.plan.workspace),
                    program: record.report.command.first().cloned(),
                });
                self.relay.pass_on_held(&self.channel);
                crate::walls::descriptors::close_pipes(self.kept);
            }
            Notice::Failed(failure) => {
                if let Failure::Exposed(index) = failure {
                    record.emit(Event::Exposed { path: shown(&self.plan.probes[index].path) });
                }
                return Err(explain(failure, self.plan));
            }
            Notice::Done(_) => {}
            Notice::Stopped(libc::SIGSTOP) if self.limiter.as_ref().is_some_and(Limiter::has_stopped_command) => {}
            Notice::Stopped(signal) => self.relay.command_stopped(signal, &self.channel),
            Notice::TerminalSignal(signal) => self.relay.terminal_signal(signal, &self.channel),
            Notice::Happened(event) => record.emit(backstop.save_original(event)),
            Notice::Ended { status, usage, error } => {
                record.emit(Event::Ended { ending: self.ending(ExitStatus::from_raw(status)), usage });
                return error.map(Error).map_or(Ok(true), Err);
            }
        }
        Ok(false)
    }

    fn listen(&mut self, listener: OwnedFd) -> Result<()> {
        let Some(mediator) = &mut self.mediator else {
            return Tracer::start(listener, self.plan).map(|tracer| self.tracer = Some(tracer));
        };
        let (tracer, observer) = self.is_traced.then(|| Tracer::observing(self.plan)).unzip();
        self.tracer = tracer;
        mediator.start(listener, self.plan, observer)
    }

    fn before_command(&mut self, command: Pid, private: Vec<OwnedFd>) -> Result<()> {
        if let Some(limiter) = &mut self.limiter {
            limiter.attach(command)?;
            let own_proc = self.root.as_ref().filter(|_| self.plan.walls.has(Namespace::Pid));
            let proc = own_proc.map(|root| sys::mount::locate(root, Path::new("proc"))).transpose();
            let proc = proc.map_err(|errno| Error::new(format!("cannot open the sandbox's /proc: {errno}")))?;
            limiter.watch(SamplerInputs { proc, private });
        }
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
        self.deadline = None;
        if self.is_stopping {
            self.channel.send(&Order::Signal(libc::SIGKILL, Audience::Everyone));
        }
        self.timed_out |= !self.is_stopping;
        self.stop();
        Ok(())
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.channel.send(&Order::Signal(libc::SIGTERM, Audience::Everyone));
            self.channel.send(&Order::Signal(libc::SIGCONT, Audience::Everyone));
            self.deadline = Some(Instant::now() + GRACE);
        }
    }

    /// Init takes a closed channel as the order to end everything. We return only once it has.
    fn end_init(&self) {
        let _ = shutdown(std::os::fd::AsRawFd::as_raw_fd(&self.channel.as_fd()), Shutdown::Both);
        let _ = sys::process::wait(Some(self.init), 0);
    }

    /// Init ended without a word. The kernel took the command with it, and every process in its namespace.
    fn lost(&self, record: &mut Record, backstop: &mut Backstop) -> Error {
        // Init can be reaped only once they are gone. The command may have run before we were told of its start.
        let _ = sys::process::wait(Some(self.init), 0);
        backstop.sweep().into_iter().for_each(|event| record.emit(event));
        if self.started {
            record.emit(Event::Ended { ending: Ending::Signaled(libc::SIGKILL as u8), usage: Usage::default() });
        }
        Error::new("the sandbox's init process was killed")
    }

    fn started_event(&self) -> Event {
        let walls = &self.plan.walls;
        let layers = Layers {
            namespaces: walls.namespace_names().into_iter().map(String::from).collect(),
            landlock_abi: walls.landlock_abi(),
            landlock_missing: walls.landlock.iter().flat_map(|it| &it.missing).map(|&feature| feature.into()).collect(),
            seccomp: true,
            ..Layers::default()
        };
        let mut hidden: Vec<_> = self.plan.probes.iter().map(|probe| shown(&probe.path)).collect();
        hidden.dedup();
        Event::Started { layers, hidden }
    }

    fn ending(&self, status: ExitStatus) -> Ending {
        match (self.plan.limits.timeout.filter(|_| self.timed_out), status.signal()) {
            (Some(timeout), _) => Ending::TimedOut(timeout),
            (None, Some(signal)) => Ending::Signaled(signal as u8),
            (None, None) => Ending::Exited(status.code().unwrap_or_default() as u8),
        }
    }
}

fn explain(failure: Failure, plan: &Plan) -> Error {
    match failure {
        Failure::Namespaces(errno) => diagnose::namespaces_refused(Errno::from_raw(errno)),
        Failure::Proc(errno) => diagnose::proc_refused(Errno::from_raw(errno)),
        Failure::Exposed(index) => {
            let (path, inside) = (shown(&plan.probes[index].path), shown(&plan.probes[index].inside));
            let error = Error::new(format!("{path} must be hidden, but it can be reached at {inside}"));
            error.help("`sandbox-run explain` with the same flags shows the grant that holds it")
        }
        Failure::Other(error) => Error(error),
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.end_init();
    }
}
