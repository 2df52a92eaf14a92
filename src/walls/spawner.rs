//! Starts the commands of `exec`. It comes from the command's process once every wall is up, so they share its Landlock
//! domain, its filter and its cgroup, and can signal and debug each other. It sleeps until the first of them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use nix::poll::PollFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, chdir, getppid, isatty, setsid};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::program::{Program, Variables};
use super::user::User;
use super::wait_for;
use crate::error::{Context, Error, Parts, Result};
use crate::sys;
use crate::sys::descriptors::STREAMS;
use crate::text::shown;

pub const GONE: &str = "the sandbox can start no more commands: its process (spawner) was killed, or the run is ending";

/// It travels in a memory file, since a command line can outgrow a packet.
#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<OsString>,
    /// A relative one starts at the run's own.
    pub cwd: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub user: Option<String>,
}

/// Each has the number that the supervisor gave the command.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// It carries the `Exec` and the three streams.
    Start(u64),
    /// For its process group.
    Signal(u64, i32),
}

/// The command's wait status, or why it did not start.
#[derive(Serialize, Deserialize)]
pub struct Finished(pub u64, pub Result<i32, Parts>);

pub type SpawnerEnd = Channel<Finished, Task>;

/// For `Sleeper::wake`. Every signal is blocked, and init is the parent.
pub fn main(channel: OwnedFd, variables: &Variables) -> u8 {
    serve(&Channel::over(channel), variables, getppid()).map_or(1, |()| 0)
}

/// Returns when init has sent TERM and its own commands have ended.
fn serve(channel: &SpawnerEnd, variables: &Variables, init: Pid) -> Result<()> {
    let detach = || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        setsid()?;
        sys::descriptors::release_others([channel.as_fd().as_raw_fd()].into_iter())?;
        std::io::Result::Ok(SignalFd::with_flags(
            &SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]),
            SfdFlags::SFD_CLOEXEC,
        )?)
    };
    let signals = detach().context("cannot start the spawner")?;
    let (mut running, mut is_ending) = (HashMap::<Pid, u64>::new(), false);
    let mut settling = sys::memory::Settling::begin();
    while !(is_ending && running.is_empty()) {
        let sources = [signals.as_fd(), channel.as_fd()].map(|source| Some((source, PollFlags::POLLIN)));
        let [has_signal, has_task] = wait_for(sources, settling.advance())?;
        if let Some(signal) = has_signal.then(|| signals.read_signal().ok().flatten()).flatten() {
            is_ending |= signal.ssi_signo as i32 == libc::SIGTERM && signal.ssi_pid == init.as_raw() as u32;
            while let Ok(Some((child, status))) = sys::process::wait(None, libc::WNOHANG) {
                running.remove(&child).map(|number| channel.send(&Finished(number, Ok(status.into_raw()))));
            }
        }
        if has_task {
            let Some(received) = channel.receive() else { break };
            match received.message {
                Task::Start(number) => match spawn(received.descriptors, variables) {
                    Ok(child) => drop(running.insert(child, number)),
                    Err(error) => drop(channel.send(&Finished(number, Err(error.0)))),
                },
                Task::Signal(number, signal) => {
                    let groups = running.iter().filter(|(_, own)| **own == number);
                    groups.for_each(|(group, _)| sys::process::send_signal(Pid::from_raw(-group.as_raw()), signal));
                }
            }
        }
    }
    Ok(())
}

fn spawn(attached: Vec<OwnedFd>, variables: &Variables) -> Result<Pid> {
    const STEP: &str = "cannot start a process";
    let [text, streams @ ..] =
        <[OwnedFd; 4]>::try_from(attached).map_err(|_| Error::new(format!("{STEP}: its streams are missing")))?;
    let Exec { command, cwd, env, user } = serde_json::from_reader(BufReader::new(File::from(text))).context(STEP)?;
    let user = user.as_deref().map(User::find).transpose()?.flatten();
    let own = user.iter().flat_map(User::variables);
    let program = Program::new(&command, &variables.clone().into_iter().chain(own).chain(env).collect())?;
    let cwd = cwd.map(PathBuf::from);
    let become_command = || -> Result<()> {
        setsid().context(STEP)?;
        // Comes first, since it clears the signal below.
        user.iter().try_for_each(User::switch)?;
        prctl::set_pdeathsig(Signal::SIGKILL).context(STEP)?;
        STREAMS
            .into_iter()
            .zip(&streams)
            .try_for_each(|(own, given)| sys::descriptors::replace(own, given.as_fd()))
            .context(STEP)?;
        if isatty(STREAMS[0]) == Ok(true) {
            sys::terminal::make_controlling(STREAMS[0]).context("cannot take the terminal")?;
        }
        cwd.iter().try_for_each(|cwd| chdir(cwd).with_context(|| format!("cannot enter {}", shown(cwd))))?;
        sys::descriptors::close_others_on_exec(0..3).context(STEP)?;
        // Whoever started the run may have ignored some, as `nohup` does.
        Signal::iterator().for_each(sys::process::restore_default);
        SigSet::empty().thread_set_mask().context(STEP)?;
        Err(program.execute())
    };
    match sys::clone::vfork(|| become_command().map_err(|error| error.0)).context(STEP)? {
        (_, Some(Err(error))) => Err(Error(error)),
        (child, _) => Ok(child),
    }
}
