//! The supervisor's side. It starts a worker for each connection, and reads nothing that the command sends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::{Child, Stdio};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType};
use nix::unistd::Pid;

use super::packets;
use super::setup::Setup;
use super::worker::ARGUMENT;
use crate::error::{Context, Result};
use crate::events::{Event, Sink};
use crate::host::caller::Caller;
use crate::plan::bridge::Bridge;
use crate::sys::{self, descriptors, entry};

/// Further connections wait for their turn.
const MAX_WORKERS: usize = 16;
/// For a worker to remove its files at the end of the run.
const LAST_MILLISECONDS: u8 = 200;

pub struct Workers {
    listener: UnixListener,
    setup: File,
    /// By process id, each with its channel.
    running: BTreeMap<u32, (Child, OwnedFd)>,
}

impl Workers {
    /// Also gives the socket for init to name inside.
    pub fn prepare(plan: &Bridge, caller: &Caller) -> Result<(Self, OwnedFd)> {
        let prepare = || {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            let mut setup = File::from(memfd_create("bridge", MFdFlags::MFD_CLOEXEC)?);
            setup.write_all(&serde_json::to_vec(&Setup::read(plan, caller))?)?;
            io::Result::Ok((Self { listener: socket.try_clone()?.into(), setup, running: BTreeMap::new() }, socket))
        };
        prepare().context("cannot prepare to fetch, push or sign")
    }

    /// Each with the id of its worker, which the listener lacks.
    pub fn sources(&self) -> impl Iterator<Item = (Option<u32>, BorrowedFd<'_>)> {
        let listener = (self.running.len() < MAX_WORKERS).then(|| (None, self.listener.as_fd()));
        self.running.iter().map(|(&id, (_, channel))| (Some(id), channel.as_fd())).chain(listener)
    }

    pub fn serve(&mut self, worker: Option<u32>, sink: &mut dyn Sink) {
        if let Some(id) = worker {
            self.hear(id, sink);
        } else if let Ok((mut client, _)) = self.listener.accept()
            && let Err(error) = self.start(client.as_fd())
        {
            let _ = packets::write(&mut client, format!("ERR sandbox-run: cannot start a process outside: {error}"));
        }
    }

    /// Runs once every process inside is gone, so each worker has seen its connection close.
    pub fn finish(mut self, sink: &mut dyn Sink) {
        while let Some((&id, (_, channel))) = self.running.first_key_value() {
            let _ = poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], LAST_MILLISECONDS);
            self.hear(id, sink);
        }
    }

    fn start(&mut self, client: BorrowedFd) -> io::Result<()> {
        let (channel, stdin) = descriptors::packet_pair()?;
        descriptors::send(channel.as_fd(), &[0], &[client, self.setup.as_fd()])?;
        fcntl(&channel, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut command = entry::own_command();
        command.arg(ARGUMENT).env_clear().env("LD_LIBRARY_PATH", entry::loaded_library_path()?).current_dir("/");
        let process = command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        self.running.insert(process.id(), (process, channel));
        Ok(())
    }

    /// Ends a worker that has nothing to tell.
    fn hear(&mut self, id: u32, sink: &mut dyn Sink) {
        let packet = self.running.get(&id).and_then(|(_, channel)| descriptors::receive(channel.as_fd()).ok());
        if let Some(event) = packet.and_then(|packet| serde_json::from_slice(&packet.bytes).ok()) {
            sink.emit(Event::Git(event));
        } else if let Some((mut process, _)) = self.running.remove(&id) {
            // Until it is reaped, its id is still that of its group.
            let _ = process.kill();
            sys::process::send_signal(Pid::from_raw(-(id as i32)), libc::SIGKILL);
            let _ = process.wait();
        }
    }
}
