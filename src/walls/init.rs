//! The first process inside. It builds the view, starts the command, reaps, and ends everything when the command
//! ends or the supervisor goes away.
//!
//! It keeps its capabilities, to put masks back. That also keeps the command from tracing it or reading its memory.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, setpgid};

use super::channel::{Audience, Failure, InnerEnd, Notice, Opening, Order};
use super::command::Command;
use super::descriptors::{self, PassedDescriptors};
use super::ids::{self, ForeignTree};
use super::looks::Looks;
use super::program::Variables;
use super::root::HandBack;
use super::scratch::Scratch;
use super::tree::{self, ProcessTree};
use super::{Inspector, LaunchContext, listeners, mounts, network, spawner, wait_for};
use crate::error::{Context, Error, Result, say};
use crate::events::Event;
use crate::plan::live::ASK_SOCKET;
use crate::plan::live::SPAWNER_NAME;
use crate::plan::walls::{Namespace, Walls};
use crate::plan::{Plan, bridge};
use crate::sys;
use crate::sys::sleeper::Sleeper;
use crate::walls::masks::Masks;

const ENDS_GRACE: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGKILL];

struct Init<'a> {
    context: &'a LaunchContext<'a>,
    channel: &'a InnerEnd,
    gateway: Option<OwnedFd>,
    masks: Option<Masks<'a>>,
    scratch: Option<Scratch<'a>>,
    /// The spawner until the first `exec`, and the command's variables for it.
    sleeper: Option<(Sleeper, Variables)>,
    spawner: Option<Pid>,
}

/// Those that init is cloned into. It makes the network's itself, and the command's process makes the cgroup's once it
/// is in its own cgroup.
pub fn namespaces(walls: &Walls) -> CloneFlags {
    let all: CloneFlags = walls.namespaces.iter().copied().map(super::clone_flag).collect();
    all - CloneFlags::CLONE_NEWNET - CloneFlags::CLONE_NEWCGROUP
}

pub fn run(
    context: &LaunchContext,
    channel: InnerEnd,
    gateway: Option<OwnedFd>,
    foreign_trees: Vec<ForeignTree>,
    inspector: &mut dyn Inspector,
) -> u8 {
    let mut init =
        Init { context, channel: &channel, gateway, masks: None, scratch: None, sleeper: None, spawner: None };
    if let Err(failure) = init.run_command(foreign_trees, inspector) {
        tree::end_all();
        channel.send(&Notice::Failed(failure));
    }
    // The supervisor may still read the view. It closes the channel when it is done.
    while context.pauses && channel.receive().is_some() {}
    if let Some(Err(error)) = init.scratch.take().map(Scratch::remove) {
        say(&error);
    }
    // The supervisor waits for this, and the kernel frees it all sooner.
    sys::process::exit(0)
}

impl Init<'_> {
    fn run_command(&mut self, foreign_trees: Vec<ForeignTree>, inspector: &mut dyn Inspector) -> Result<(), Failure> {
        let (context, plan) = (self.context, self.context.plan);
        self.close_inherited(&foreign_trees, inspector)?;
        let command = Command::prepare(context)?;
        sys::process::forget_invocation(c"sandbox-run").context("cannot hide the caller's environment")?;
        if !plan.walls.has(Namespace::Pid) {
            prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
        }
        let (passed, calls) = if !plan.walls.has_mounts() {
            hide_memory()?;
            self.scratch = Scratch::create(&plan.view)?;
            self.scratch.iter_mut().try_for_each(|scratch| scratch.fill(&context.staged.take()))?;
            for (socket, path) in named_sockets(context) {
                let listen = |path: PathBuf| sys::sockets::listen(socket, &path);
                plan.view.in_scratch(path).map_or(Ok(()), listen).context("cannot listen for requests")?;
            }
            (PassedDescriptors::default(), inspector.start())
        } else {
            let enter_view = || Ok((enter_view(context, self.channel, foreign_trees)?, inspector.start()));
            let ((passed, masks), calls) = match plan.walls.has(Namespace::Network) {
                false => enter_view()?,
                true => {
                    network::enter_after(&plan.network.listeners, self.gateway.as_ref().map(AsFd::as_fd), enter_view)?
                }
            };
            self.masks = Some(masks);
            (passed, calls)
        };
        tracing::debug!(entries = plan.view.entries.len(), "built the view");

        let hand_back = HandBack::begin(plan);
        self.masks.iter_mut().try_for_each(Masks::watch_mounts)?;
        let exits =
            SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        let exits = exits.context("cannot listen for signals")?;
        let memory = self.masks.as_ref().map(Masks::staging);
        let mut sleeper =
            context.spawner.take().and_then(|channel| Sleeper::new(SPAWNER_NAME, channel.into_socket()).ok());
        if context.options.is_traced {
            // Whatever has to go for lack of a listener goes before the command can write to it.
            inspector.listen(None);
        }
        let (mut tree, listener) = command.start(self.channel, &passed, memory, calls, sleeper.as_ref())?;
        sleeper.iter_mut().for_each(Sleeper::let_go);
        self.sleeper = sleeper.map(|sleeper| (sleeper, command.variables));
        if plan.command.is_empty() {
            // The run then lasts as long as the spawner.
            tree.command = self.wake_spawner()?;
        } else if plan.limits.memory.is_some() && self.wake_spawner().is_err() {
            // When the kernel kills a process for memory, all that share its memory die too. So none may share ours.
            self.sleeper = None;
        }
        if !context.options.is_traced {
            inspector.listen(listener);
        }
        self.channel.send(&Notice::Started);

        let watched = self.watch(&mut tree, &exits, inspector);
        self.sleeper = None;
        tree.dismiss_listener();
        let usage = tree::end_all();
        passed.hand_back_offsets();
        hand_back.iter().for_each(HandBack::finish);
        let (events, kept) = self.masks.as_mut().map_or((Vec::new(), Ok(())), Masks::finish);
        self.tell(events);
        self.tell(inspector.sweep());
        let watched = kept.and(self.masks.iter().try_for_each(Masks::mount_again)).and(watched);
        let killed = ExitStatus::from_raw(libc::SIGKILL);
        let status = watched.as_ref().ok().copied().flatten().unwrap_or(killed).into_raw();
        let ended = Notice::Ended { status, usage, error: watched.err().map(|error| error.0) };
        // The supervisor closes it while we exit.
        if !inspector.leftover().is_some_and(|file| self.channel.send_with(&ended, &[file.as_fd()])) {
            self.channel.send(&ended);
        }
        Ok(())
    }

    /// Leaves the process group of the supervisor, and closes the descriptors that are not for init or the command.
    fn close_inherited(&self, foreign_trees: &[ForeignTree], inspector: &dyn Inspector) -> Result<()> {
        // A signal for the caller's whole group must not end the process that cleans up.
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).context("cannot make a process group")?;
        let spawner = self.context.spawner.borrow();
        let sockets =
            [&self.gateway, &self.context.asks, &self.context.bridge].map(|socket| socket.as_ref().map(AsFd::as_fd));
        let own = [Some(self.channel.as_fd()), spawner.as_ref().map(AsFd::as_fd)];
        let trees = foreign_trees.iter().map(|(_, tree)| tree.as_fd());
        let kept = descriptors::all(self.context.options.kept).map(|passed| passed.as_raw_fd());
        let kept = kept.chain(own.into_iter().chain(sockets).flatten().chain(trees).map(|own| own.as_raw_fd()));
        sys::descriptors::release_others(kept.chain(inspector.descriptors())).context("cannot close descriptors")
    }

    /// Gives the command's status, or nothing if the supervisor went away first.
    fn watch(
        &mut self,
        tree: &mut ProcessTree,
        exits: &SignalFd,
        inspector: &mut dyn Inspector,
    ) -> Result<Option<ExitStatus>> {
        descriptors::close_pipes(self.context.options.kept);
        let (mut looks, mut settling) = (Looks::new(), sys::memory::Settling::begin());
        // At a timeout a wrapper dies at once, while what it started may need the grace period to clean up.
        let (mut ended, mut is_in_grace) = (None, false);
        loop {
            let sources = [
                Some((exits.as_fd(), PollFlags::POLLIN)),
                Some((self.channel.as_fd(), PollFlags::POLLIN)),
                self.gateway.as_ref().map(AsFd::as_fd).map(|requests| (requests, PollFlags::POLLIN)),
                self.masks.as_ref().and_then(Masks::changes).map(|changes| (changes, PollFlags::POLLPRI)),
                inspector.calls().map(|calls| (calls, PollFlags::POLLIN)),
                looks.alarm(),
            ];
            let wakes = self.masks.as_ref().and_then(Masks::due).into_iter().chain(looks.due());
            let patience = wakes.map(|wake| wake.saturating_duration_since(Instant::now())).chain(settling.advance());
            let [has_exit, has_order, has_request, mounts_changed, has_call, has_changed] =
                wait_for(sources, patience.min())?;
            if has_call || has_changed {
                looks.wake();
            }
            if has_call {
                inspector.answer();
            }
            let began = Instant::now();
            let is_due = |masks: &&mut Masks| masks.due().is_some_and(|due| mounts_changed || began >= due);
            self.masks.as_mut().filter(is_due).map_or(Ok(()), Masks::start)?;
            // A dropped mount may mean that the host removed a guarded file, whose name is free from then on.
            if mounts_changed || looks.due().is_some_and(|due| began >= due) {
                self.tell(looks.look(inspector));
            }
            if has_exit {
                let has_children = self.reap(tree, exits, &mut ended);
                if ended.is_some() && !(is_in_grace && has_children) {
                    return Ok(ended);
                }
            }
            if has_order {
                let (order, attached) = self.channel.receive().map(|it| (it.message, it.descriptors)).unzip();
                match order {
                    Some(Order::Signal(signal, _)) if ended.is_some() && ENDS_GRACE.contains(&signal) => {
                        return Ok(ended);
                    }
                    // The command's id may be another process's by now.
                    Some(Order::Signal(_, Audience::Command | Audience::Job)) if ended.is_some() => {}
                    Some(Order::Signal(signal, audience)) => {
                        if let (libc::SIGTERM | libc::SIGKILL, Audience::Everyone) = (signal, audience) {
                            (is_in_grace, self.sleeper) = (signal == libc::SIGTERM, None);
                        }
                        tree.signal(signal, audience);
                    }
                    Some(Order::Open(opening)) => self.open(opening, attached.unwrap_or_default())?,
                    Some(Order::Go) => {}
                    None => return Ok(ended),
                }
            }
            if has_request {
                self.gateway.take_if(|gateway| !listeners::serve(gateway.as_fd()));
            }
        }
    }

    /// An error means that the run has to end.
    fn open(&mut self, opening: Opening, mut attached: Vec<OwnedFd>) -> Result<()> {
        if let (Opening::Spawner, Some(masks)) = (&opening, &mut self.masks) {
            masks.pause()?;
        }
        let opened = match (opening, &mut self.masks) {
            (Opening::Spawner, _) => self.wake_spawner().map(|_| Vec::new()),
            (Opening::Terminal, _) => sys::terminal::open_pair().map(Vec::from).context("cannot make a terminal"),
            (Opening::Listeners(planned), _) => match attached.pop() {
                Some(gateway) => listeners::open(&planned, self.gateway.insert(gateway).as_fd()).map(|()| Vec::new()),
                None => listeners::bind(&planned),
            },
            (Opening::Mounts(additions), Some(masks)) => {
                mounts::live::add(&additions, attached, masks)?.map(|()| Vec::new())
            }
            (Opening::Mounts(_), None) => Err(Error::new("the sandbox has no mounts")),
        };
        let carried: Vec<_> = opened.iter().flatten().map(AsFd::as_fd).collect();
        self.channel.send_with(&Notice::Done(opened.as_ref().map(drop).map_err(|error| error.0.clone())), &carried);
        Ok(())
    }

    fn wake_spawner(&mut self) -> Result<Pid> {
        let woken = match (self.spawner, &mut self.sleeper) {
            (Some(awake), _) => Ok(awake),
            (None, Some((sleeper, variables))) => sleeper.wake(spawner::main, variables),
            (None, None) => Err(Errno::ESRCH),
        };
        self.spawner = woken.ok();
        woken.map_err(|errno| match errno {
            Errno::ESRCH => Error::new(spawner::GONE),
            errno => Error::new(format!("cannot start a process: {}", errno.desc())),
        })
    }

    /// Records the command's end in `ended`, and tells whether any child is left.
    fn reap(&self, tree: &mut ProcessTree, exits: &SignalFd, ended: &mut Option<ExitStatus>) -> bool {
        let _ = exits.read_signal();
        loop {
            let (child, status) = match sys::process::wait(None, libc::WNOHANG | libc::WUNTRACED) {
                Ok(Some(changed)) => changed,
                unchanged => return unchanged.is_ok(),
            };
            let is_command = child == tree.command && ended.is_none();
            match status.stopped_signal() {
                Some(signal) if is_command => drop(self.channel.send(&Notice::Stopped(signal))),
                Some(_) => {}
                None if is_command => *ended = Some(status),
                None => tree.has_reaped(child),
            }
        }
    }

    fn tell(&self, events: Vec<Event>) {
        tell(self.channel, self.context.describe, events);
    }
}

pub(super) fn tell(channel: &InnerEnd, describe: fn(&Event) -> Option<String>, events: Vec<Event>) {
    for event in events {
        if !channel.send(&Notice::Happened(event.clone())) {
            describe(&event).iter().for_each(say);
        }
    }
}

/// Takes up its ids, and moves into the view.
fn enter_view<'a>(
    context: &LaunchContext<'a>,
    channel: &InnerEnd,
    foreign_trees: Vec<ForeignTree>,
) -> Result<(PassedDescriptors, Masks<'a>), Failure> {
    take_up_ids(context.plan, channel)?;
    mounts::leave_host(foreign_trees)?;
    let passed = PassedDescriptors::reopen(context)?;
    let masks = mounts::build(context.plan, &context.staged.take(), passed.terminal(), &named_sockets(context))?;
    Ok((passed, masks))
}

/// The supervisor's sockets, each with the path at which programs inside look for it.
fn named_sockets<'a>(context: &'a LaunchContext) -> Vec<(BorrowedFd<'a>, &'static str)> {
    let sockets = [(&context.asks, ASK_SOCKET), (&context.bridge, bridge::SOCKET)];
    sockets.into_iter().filter_map(|(socket, path)| Some((socket.as_ref()?.as_fd(), path))).collect()
}

pub(super) fn take_up_ids(plan: &Plan, channel: &InnerEnd) -> Result<(), Failure> {
    if plan.walls.maps_ids_from_outside() {
        channel.wait_for_go()?;
    } else {
        ids::map_caller(plan, "self").map_err(Failure::namespaces)?;
    }
    // Only now, because it hands our files in /proc to the host's root.
    Ok(hide_memory()?)
}

fn hide_memory() -> Result<()> {
    prctl::set_dumpable(false).context("cannot hide init's memory")
}
