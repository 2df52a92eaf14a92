//! The supervisor's side of the control channel, and of the commands that `exec` starts. It never waits for a peer.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

use super::messages::{Reply, Request};
use super::peer;
use crate::error::{Error, Result};
use crate::sys::{descriptors, sockets};
use crate::walls::channel::Channel;
use crate::walls::spawner::{Finished, GONE, Task};

/// Further ones wait in the kernel's queue.
const MAX_CLIENTS: usize = 384;
/// Fewer, so that `stop` always gets through.
const MAX_COMMANDS: usize = 256;

struct Client {
    channel: Channel<Reply, Request>,
    has_command: bool,
}

pub struct Server {
    /// By a number that its command shares.
    clients: BTreeMap<u64, Client>,
    accepted: u64,
    spawner: Option<Channel<Task, Finished>>,
}

/// A request that the server does not deal with itself.
pub struct Call {
    pub client: u64,
    pub request: Request,
    pub attached: Vec<OwnedFd>,
}

#[derive(Clone, Copy)]
pub enum Source {
    Listener,
    Spawner,
    Client(u64),
}

impl Server {
    pub fn new(spawner: Channel<Task, Finished>) -> Result<Self> {
        spawner.never_wait()?;
        Ok(Self { clients: BTreeMap::new(), accepted: 0, spawner: Some(spawner) })
    }

    pub fn sources<'a>(&'a self, listener: &'a UnixListener) -> impl Iterator<Item = (Source, BorrowedFd<'a>)> {
        let listener = (self.clients.len() < MAX_CLIENTS).then(|| (Source::Listener, listener.as_fd()));
        let spawner = self.spawner.as_ref().map(|spawner| (Source::Spawner, spawner.as_fd()));
        let clients = self.clients.iter().map(|(&number, client)| (Source::Client(number), client.channel.as_fd()));
        spawner.into_iter().chain(clients).chain(listener)
    }

    pub fn serve(&mut self, source: Source, listener: &UnixListener) -> Option<Call> {
        match source {
            Source::Listener => self.accept(sockets::accept(listener)?),
            Source::Spawner => self.hear_spawner(),
            Source::Client(number) => return self.hear_client(number),
        }
        None
    }

    pub fn reply(&mut self, client: u64, reply: Result<(Reply, Vec<OwnedFd>)>) {
        let (reply, attached) = reply.unwrap_or_else(|error| (Reply::Failed(error.0), Vec::new()));
        let attached: Vec<_> = attached.iter().map(AsFd::as_fd).collect();
        if self.clients.get(&client).is_some_and(|client| !client.channel.send_with(&reply, &attached)) {
            self.hang_up(client);
        }
    }

    /// The client hears when it has ended.
    pub fn start_command(&mut self, client: u64, attached: &[OwnedFd]) -> Result<()> {
        if self.clients.values().filter(|client| client.has_command).count() >= MAX_COMMANDS {
            return Err(
                Error::new(format!("{MAX_COMMANDS} commands are running there already")).help("wait for one to end")
            );
        }
        let spawner = self.spawner.as_ref().ok_or_else(|| Error::new(GONE))?;
        if !spawner.send_with(&Task::Start(client), &Vec::from_iter(attached.iter().map(AsFd::as_fd))) {
            return Err(
                Error::new("the sandbox starts no command now").help("a process inside may have stopped (spawner)")
            );
        }
        self.clients.entry(client).and_modify(|client| client.has_command = true);
        Ok(())
    }

    /// Runs once every process inside is gone.
    pub fn finish(&mut self) {
        while let Some(finished) = self.spawner.as_ref().and_then(Channel::receive) {
            self.pass_on(finished.message);
        }
        self.lose_spawner();
        self.clients.clear();
    }

    fn accept(&mut self, socket: OwnedFd) {
        let channel = Channel::<Reply, Request>::over(socket);
        if peer::is_outside(channel.as_fd()) {
            self.accepted += 1;
            self.clients.insert(self.accepted, Client { channel, has_command: false });
        }
    }

    fn hear_spawner(&mut self) {
        match self.spawner.as_ref().and_then(Channel::receive) {
            Some(finished) => self.pass_on(finished.message),
            None => self.lose_spawner(),
        }
    }

    /// Its commands have died with it.
    fn lose_spawner(&mut self) {
        self.spawner = None;
        self.clients.retain(|_, client| {
            client.has_command.then(|| client.channel.send(&Reply::Done { notes: Vec::new() })).is_none()
        });
    }

    fn pass_on(&mut self, Finished(number, status): Finished) {
        self.clients.entry(number).and_modify(|client| client.has_command = false);
        self.reply(number, status.map(|status| (Reply::Ended(status), Vec::new())).map_err(Error));
    }

    fn hear_client(&mut self, client: u64) -> Option<Call> {
        let packet = descriptors::receive(self.clients.get(&client)?.channel.as_fd()).ok();
        match packet.and_then(|packet| Some((Request::parse(&packet.bytes)?, packet.descriptors))) {
            Some((Request::Signal(signal), _)) => self.signal(client, signal),
            Some((request, attached)) => return Some(Call { client, request, attached }),
            None => self.hang_up(client),
        }
        None
    }

    /// Its command ends with it, as a run's does with a killed runner.
    fn hang_up(&mut self, client: u64) {
        if self.clients.remove(&client).is_some_and(|client| client.has_command) {
            self.signal(client, libc::SIGKILL);
        }
    }

    fn signal(&self, client: u64, signal: i32) {
        self.spawner.iter().for_each(|spawner| _ = spawner.send(&Task::Signal(client, signal)));
    }
}
