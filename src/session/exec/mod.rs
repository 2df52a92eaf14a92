//! Runs one more command in a sandbox, and stands for it: its streams, its signals and its exit status are ours.

mod streams;

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use nix::poll::PollFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::SignalFd;

use super::control::client::{Connection, Handle};
use super::control::messages::{Reply, Request};
use super::run::die_of_interrupt;
use super::stderr::say;
use crate::error::{Context, Result};
use crate::plan::view::moved;
use crate::text::shown;
use crate::walls::spawner::Exec;
use crate::walls::{descriptors, poll_all};
use streams::Streams;

const HEARD: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH]
};

/// Returns the exit status. The process must have one thread.
pub fn run(handle: Result<Handle>, exec: Exec) -> u8 {
    match handle.and_then(|handle| follow(&handle, exec)) {
        Ok(status) => {
            (status.signal() == Some(libc::SIGINT)).then(die_of_interrupt);
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or_default() as u8
        }
        Err(error) => {
            say(&error);
            super::record::exit_code(&error)
        }
    }
}

fn follow(handle: &Handle, mut exec: Exec) -> Result<ExitStatus> {
    descriptors::refuse_directories(&[])?;
    // As at a launch, it starts where we stand if that is in the workspace.
    if let Some(here) =
        std::env::current_dir().ok().filter(|here| Path::new(&shown(here)).starts_with(&handle.run.workspace))
    {
        let in_copy = |copy: &String| moved(&here, handle.run.workspace.as_ref(), copy.as_ref());
        let here = handle.run.moved_to.as_ref().map_or(here.clone(), in_copy);
        exec.cwd = Some(exec.cwd.map_or_else(|| here.clone(), |named| here.join(named)).into());
    }
    let (connection, heard) = (handle.connect()?, SigSet::from_iter(HEARD));
    let signals = heard.thread_block().and_then(|()| SignalFd::new(&heard)).context("cannot listen for signals")?;
    let (mut streams, given) = Streams::open(|| Ok(connection.call(&Request::Terminal, &[])?.1))?;
    let text = in_memory(&exec).context("cannot pass the command")?;
    let attached: Vec<_> = [text.as_fd()].into_iter().chain(given.iter().map(AsFd::as_fd)).collect();
    connection.send(&Request::Exec { program: exec.command.first().map(shown).unwrap_or_default() }, &attached);
    drop(given);
    descriptors::close_pipes(&[]);

    let reply = loop {
        let own = [connection.as_fd(), signals.as_fd()].map(|source| (source, PollFlags::POLLIN));
        let ready = poll_all(own.into_iter().chain(streams.sources()), streams.patience())?;
        streams.carry(&ready[2..]);
        if ready[0] {
            break connection.receive();
        } else if let Some(signal) = ready[1].then(|| signals.read_signal().ok().flatten()).flatten() {
            pass_on(signal.ssi_signo as i32, &connection, &streams);
        }
    };
    streams.finish();
    match reply? {
        Some((Reply::Ended(status), _)) => Ok(ExitStatus::from_raw(status)),
        Some((Reply::Done { .. }, _)) => {
            say(format!("the command was killed along with run {}", handle.run.id));
            Ok(ExitStatus::from_raw(libc::SIGKILL))
        }
        _ => Err(connection.closed()),
    }
}

fn in_memory(exec: &Exec) -> std::io::Result<File> {
    let mut text = File::from(memfd_create("exec", MFdFlags::MFD_CLOEXEC)?);
    text.write_all(&serde_json::to_vec(exec)?)?;
    text.rewind().map(|()| text)
}

fn pass_on(signal: i32, connection: &Connection, streams: &Streams) {
    match signal {
        libc::SIGWINCH => streams.resize(),
        libc::SIGTSTP => {
            connection.send(&Request::Signal(libc::SIGSTOP), &[]);
            let _ = raise(Signal::SIGSTOP);
            connection.send(&Request::Signal(libc::SIGCONT), &[]);
        }
        _ => connection.send(&Request::Signal(signal), &[]),
    }
}
