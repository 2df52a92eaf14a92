//! The process that becomes the command. It puts up the inner walls, proves the seals, and calls `execve`.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use caps::CapSet;
use nix::fcntl::{AT_FDCWD, FcntlArg, FdFlag, fcntl};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::{Pid, chdir, setpgid};

use super::channel::{Failure, InnerEnd, Notice};
use super::descriptors::{self, PassedDescriptors};
use super::program::{Program, Variables};
use super::tree::ProcessTree;
use super::{LaunchContext, key_listener, landlock, probes, seccomp};
use crate::error::{Context, Result};
use crate::plan::walls::{Namespace, Walls};
use crate::sys;
use crate::sys::sleeper::Sleeper;
use crate::text::shown;

pub struct Command<'a> {
    context: &'a LaunchContext<'a>,
    program: Program,
    /// The caller's limits on descriptors. Init has raised its own.
    descriptors: (u64, u64),
    pub variables: Variables,
}

impl<'a> Command<'a> {
    /// Runs while init still has the caller's environment.
    pub fn prepare(context: &'a LaunchContext<'a>) -> Result<Self> {
        let planned = context
            .plan
            .env
            .iter()
            .filter_map(|it| Some((it.name.clone(), it.value.clone().or_else(|| std::env::var_os(&it.name))?)));
        let variables: Variables = planned.chain(context.staged.borrow().env.iter().cloned()).collect();
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read the limit on descriptors")?;
        Ok(Self { context, descriptors, program: Program::new(&context.plan.command, &variables)?, variables })
    }

    /// Returns once the command runs. `memory` is the file system that holds the private directories.
    ///
    /// It gives a listener for `calls` too, if the command could have one.
    pub fn start(
        &self,
        channel: &InnerEnd,
        passed: &PassedDescriptors,
        memory: Option<BorrowedFd>,
        calls: &[libc::c_long],
        spawner: Option<&Sleeper>,
    ) -> Result<(ProcessTree, Option<OwnedFd>), Failure> {
        let is_wanted = !calls.is_empty() && self.context.options.listen.is_none();
        let pair = is_wanted.then(sys::descriptors::packet_pair).transpose().context("cannot make a socket pair")?;
        let (receiver, sender) = pair.unzip();
        let listen = || match sender.as_ref().and_then(|sender| Some((sender, sys::notify::listen_to(calls).ok()?))) {
            Some((sender, listener)) => sys::descriptors::send(sender.as_fd(), b"1", &[listener.as_fd()]),
            None => Ok(()),
        };
        let listener = Cell::new(None);
        let started = sys::clone::vfork(|| {
            setpgid(Pid::from_raw(0), Pid::from_raw(0)).context("cannot make a process group")?;
            if self.context.has_terminal {
                listener.set(Some(key_listener::start(channel).context("cannot start a process")?));
            }
            self.enter_walls(channel, passed, memory, listen)?;
            // A tight limit on processes may leave no room for it, and then `exec` says so.
            let _ = spawner.map(Sleeper::start);
            if self.context.plan.command.is_empty() {
                return Ok(());
            }
            sys::process::restore_default(Signal::SIGPIPE);
            self.context.signal_mask.thread_set_mask().context("cannot unblock signals")?;
            Err(Failure::from(self.program.execute()))
        });
        match started.context("cannot start a process")? {
            (_, Some(Err(failure))) => Err(failure),
            (command, _) => {
                // The key listener may still hold the other end.
                sender.iter().for_each(|sender| _ = shutdown(sender.as_raw_fd(), Shutdown::Write));
                let packet = receiver.map(|it| sys::descriptors::receive(it.as_fd())).transpose();
                let calls = packet.context("cannot listen to the command")?.and_then(|mut it| it.descriptors.pop());
                Ok((ProcessTree { command, listener: listener.get() }, calls))
            }
        }
    }

    fn enter_walls(
        &self,
        channel: &InnerEnd,
        passed: &PassedDescriptors,
        memory: Option<BorrowedFd>,
        listen: impl Fn() -> nix::Result<()>,
    ) -> Result<(), Failure> {
        let LaunchContext { plan, options, .. } = self.context;
        if self.context.pauses {
            let root = sys::mount::locate(AT_FDCWD, Path::new("/")).context("cannot open the sandbox's root")?;
            channel.send_with(&Notice::CommandWaits, &[root.as_fd()].into_iter().chain(memory).collect::<Vec<_>>());
            channel.wait_for_go()?;
        }
        passed.install().context("cannot pass descriptors")?;
        chdir(&plan.cwd).with_context(|| format!("cannot enter {}", shown(&plan.cwd)))?;
        self.confine(memory)?;
        if let Some(index) = probes::first_exposed(plan) {
            return Err(Failure::Exposed(index));
        }
        for kept in options.kept {
            fcntl(kept, FcntlArg::F_SETFD(FdFlag::empty())).context("cannot pass descriptors")?;
        }
        let kept = descriptors::all(options.kept).map(|kept| kept.as_raw_fd());
        sys::descriptors::close_others_on_exec(kept).context("cannot close descriptors")?;
        listen().context("cannot listen to the command")?;
        if let Some(install) = options.listen {
            channel.send_with(&Notice::Listener, &[install()?.as_fd()]);
        }
        let (soft, hard) = self.descriptors;
        Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard).context("cannot restore the limit on descriptors")?)
    }

    fn confine(&self, staging: Option<BorrowedFd>) -> Result<()> {
        let LaunchContext { plan, options, .. } = self.context;
        // Made while init's capabilities still open every path.
        let ruleset = plan
            .walls
            .landlock
            .as_ref()
            .map(|it| landlock::PathRules::new(plan, it, options.kept, staging))
            .transpose()?;
        if plan.walls.has(Namespace::Cgroup) {
            unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
        }
        match plan.root() {
            Some(root) => super::root::enter(root)?,
            None => drop_capabilities(&plan.walls).context("cannot drop capabilities")?,
        }
        prctl::set_no_new_privs().context("cannot set no_new_privs")?;
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to init")?;
        ruleset.map_or(Ok(()), landlock::PathRules::enforce)?;
        seccomp::enforce(&plan.walls)
    }
}

fn drop_capabilities(walls: &Walls) -> Result<(), caps::errors::CapsError> {
    // Without a namespace, only root can shrink the bounding set. `no_new_privs` keeps it out of reach anyway.
    if walls.has(Namespace::User) || caps::has_cap(None, CapSet::Effective, caps::Capability::CAP_SETPCAP)? {
        sys::process::shrink_bounding_set(&[]).map_err(|errno| errno.to_string())?;
    }
    [CapSet::Inheritable, CapSet::Permitted].into_iter().try_for_each(|set| caps::clear(None, set))
}
