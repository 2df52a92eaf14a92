//! The process that becomes the command. It puts up the inner walls, proves the seals, and calls `execve`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use caps::CapSet;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, FdFlag, fcntl};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::{Pid, chdir, execve, setpgid};

use super::channel::{Failure, InnerEnd, Notice};
use super::descriptors::{self, PassedDescriptors};
use super::tree::ProcessTree;
use super::{LaunchContext, key_listener, landlock, probes, seccomp};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::plan::walls::{Namespace, Walls};
use crate::sys;
use crate::text::{quoted, shown};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Command<'a> {
    context: &'a LaunchContext<'a>,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    search_path: OsString,
}

impl<'a> Command<'a> {
    /// Runs while init still has the caller's environment.
    pub fn prepare(context: &'a LaunchContext<'a>) -> Result<Self> {
        let planned = context
            .plan
            .env
            .iter()
            .filter_map(|it| Some((it.name.clone(), it.value.clone().or_else(|| std::env::var_os(&it.name))?)));
        let variables: BTreeMap<OsString, OsString> =
            planned.chain(context.staged.borrow().env.iter().cloned()).collect();
        let variable = |(name, value): (&OsString, &OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
                .map_err(|_| Error::new(format!("the variable {} holds a NUL byte", shown(name))))
        };
        let arguments = context
            .plan
            .command
            .iter()
            .map(|argument| CString::new(argument.as_bytes()).context("an argument is invalid"));
        Ok(Self {
            context,
            arguments: arguments.collect::<Result<_>>()?,
            environment: variables.iter().map(variable).collect::<Result<_>>()?,
            search_path: variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| DEFAULT_PATH.into()),
        })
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
    ) -> Result<(ProcessTree, Option<OwnedFd>), Failure> {
        let is_wanted = !calls.is_empty() && self.context.options.trace.is_none();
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
            self.become_command(channel, passed, memory, listen).map(|never| -> () { match never {} })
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

    fn become_command(
        &self,
        channel: &InnerEnd,
        passed: &PassedDescriptors,
        memory: Option<BorrowedFd>,
        listen: impl Fn() -> nix::Result<()>,
    ) -> Result<Infallible, Failure> {
        let LaunchContext { plan, options, .. } = self.context;
        if self.context.pauses {
            let root = sys::mount::locate(AT_FDCWD, Path::new("/")).context("cannot open the sandbox's root")?;
            channel.send_with(&Notice::CommandWaits, &[root.as_fd()].into_iter().chain(memory).collect::<Vec<_>>());
            channel.wait_for_go()?;
        }
        passed.install().context("cannot pass descriptors")?;
        chdir(&plan.cwd).with_context(|| format!("cannot enter {}", shown(&plan.cwd)))?;
        self.confine()?;
        if let Some(index) = probes::first_exposed(plan) {
            return Err(Failure::Exposed(index));
        }
        for kept in options.kept {
            fcntl(kept, FcntlArg::F_SETFD(FdFlag::empty())).context("cannot pass descriptors")?;
        }
        let kept = descriptors::all(options.kept).map(|kept| kept.as_raw_fd());
        sys::descriptors::close_others_on_exec(kept).context("cannot close descriptors")?;
        listen().context("cannot listen to the command")?;
        if let Some(install) = options.trace {
            channel.send_with(&Notice::TraceListener, &[install()?.as_fd()]);
        }
        sys::process::restore_default(Signal::SIGPIPE);
        self.context.signal_mask.thread_set_mask().context("cannot unblock signals")?;
        Err(self.execute().into())
    }

    fn confine(&self) -> Result<()> {
        let LaunchContext { plan, options, .. } = self.context;
        // Made while init's capabilities still open every path.
        let ruleset =
            plan.walls.landlock.as_ref().map(|it| landlock::PathRules::new(plan, it, options.kept)).transpose()?;
        if plan.walls.has(Namespace::Cgroup) {
            unshare(CloneFlags::CLONE_NEWCGROUP).context("cannot make a cgroup namespace")?;
        }
        drop_capabilities(&plan.walls).context("cannot drop capabilities")?;
        prctl::set_no_new_privs().context("cannot set no_new_privs")?;
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to init")?;
        ruleset.map_or(Ok(()), landlock::PathRules::enforce)?;
        seccomp::enforce(&plan.walls.seccomp)
    }

    /// Searches as `execvp` does, but never hands a file to a shell.
    fn execute(&self) -> Error {
        let name = self.context.plan.command.first().map_or(OsStr::new(""), OsString::as_os_str);
        let is_path = name.as_bytes().contains(&b'/') || name.is_empty();
        let directories =
            if is_path { vec![Default::default()] } else { std::env::split_paths(&self.search_path).collect() };
        let mut refused = None;
        for file in directories.iter().map(|directory| directory.join(name)) {
            let Ok(path) = CString::new(file.as_os_str().as_bytes()) else { continue };
            let Err(errno) = execve(&path, &self.arguments, &self.environment);
            // A directory on PATH that cannot be searched is not the command's fault.
            if file.exists() && (is_path || !file.is_dir()) || is_path && errno == Errno::EACCES {
                refused.get_or_insert((file, errno));
            }
        }
        let (kind, why, help) = match refused {
            None if is_path => (
                ErrorKind::CommandNotFound,
                "no such file in the sandbox",
                format!("if it exists outside, `sandbox-run why {}` says why it is hidden", quoted(name)),
            ),
            None => (
                ErrorKind::CommandNotFound,
                "command not found",
                "put its directory on PATH, or give its full path".into(),
            ),
            Some((_, Errno::ENOENT)) => (
                ErrorKind::CommandNotFound,
                "its interpreter is not in the sandbox",
                "check its #! line, and grant that program with --allow-read".into(),
            ),
            Some((_, Errno::ENOEXEC)) => {
                (ErrorKind::CommandNotExecutable, "it is not a program", "start a script with a #! line".into())
            }
            Some((file, errno)) => (
                ErrorKind::CommandNotExecutable,
                errno.desc(),
                format!("check the mode of {}, and that no rule hides it", shown(file)),
            ),
        };
        Error::new(format!("cannot run {}: {why}", quoted(name))).of_kind(kind).help(help)
    }
}

fn drop_capabilities(walls: &Walls) -> Result<(), caps::errors::CapsError> {
    // Without a namespace, only root can shrink the bounding set. `no_new_privs` keeps it out of reach anyway.
    if walls.has(Namespace::User) || caps::has_cap(None, CapSet::Effective, caps::Capability::CAP_SETPCAP)? {
        sys::process::empty_bounding_set().map_err(|errno| errno.to_string())?;
    }
    [CapSet::Inheritable, CapSet::Permitted].into_iter().try_for_each(|set| caps::clear(None, set))
}
