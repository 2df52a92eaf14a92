//! The typed messages between the supervisor and the processes inside. The command never holds an end.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Parts, Result};
use crate::events::Event;
use crate::plan::live::Addition;
use crate::plan::network::Listeners;
use crate::report::Usage;
use crate::sys::descriptors;

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Ends a wait for the supervisor.
    Go,
    Signal(i32, Audience),
    /// Init answers each of these with `Done`.
    Open(Opening),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Opening {
    /// The answer carries the listeners. If the order carries a new gateway's channel, they go there instead.
    Listeners(Listeners),
    /// It carries the trees.
    Mounts(Vec<Addition>),
    Spawner,
    /// The answer carries its master and its slave.
    Terminal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Audience {
    Command,
    /// The command's process group.
    Job,
    Everyone,
}

/// To the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// From the command's process, which then waits. It carries the sandbox's root, and its memory file system.
    CommandWaits,
    /// It carries the listener of the mediator, or of `--trace`.
    Listener,
    Started,
    Failed(Failure),
    Stopped(i32),
    /// The terminal sent this signal to the command's process group.
    TerminalSignal(i32),
    Happened(Event),
    Done(Result<(), Parts>),
    /// Every process inside but init is gone.
    Ended {
        status: i32,
        usage: Usage,
        error: Option<Parts>,
    },
}

/// Why the command did not start.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// The host refuses user namespaces, with this errno.
    Namespaces(i32),
    Proc(i32),
    /// The probe with this index reached its object.
    Exposed(usize),
    Other(Parts),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error.0)
    }
}

impl Failure {
    pub fn namespaces(errno: Errno) -> Self {
        Self::Namespaces(errno as i32)
    }
}

pub struct Channel<Sent, Heard>(OwnedFd, PhantomData<(Sent, Heard)>);

pub type OuterEnd = Channel<Order, Notice>;
pub type InnerEnd = Channel<Notice, Order>;

pub struct Received<T> {
    pub message: T,
    pub descriptors: Vec<OwnedFd>,
    pub sender: Option<Pid>,
}

pub fn pair<Outer, Inner>() -> Result<(Channel<Outer, Inner>, Channel<Inner, Outer>)> {
    let (outer, inner) = descriptors::packet_pair().context("cannot make a socket pair")?;
    // The kernel then translates the command's process id for us.
    setsockopt(&outer, sockopt::PassCred, &true).context("cannot ask for senders' ids")?;
    Ok((Channel(outer, PhantomData), Channel(inner, PhantomData)))
}

impl<Sent: Serialize, Heard: DeserializeOwned> Channel<Sent, Heard> {
    pub fn over(socket: OwnedFd) -> Self {
        Self(socket, PhantomData)
    }

    pub fn into_socket(self) -> OwnedFd {
        self.0
    }

    /// Makes `send` fail where it would wait.
    pub fn never_wait(&self) -> Result<()> {
        fcntl(self, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop).context("cannot set up a socket")
    }

    /// Whether the other end is gone, and has left nothing to read.
    pub fn is_closed(&self) -> bool {
        recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Ok(0)
    }

    /// False if the other end is gone, which `receive` tells too.
    pub fn send(&self, message: &Sent) -> bool {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Sent, attached: &[BorrowedFd]) -> bool {
        serde_json::to_vec(message).is_ok_and(|bytes| descriptors::send(self.as_fd(), &bytes, attached).is_ok())
    }

    /// Waits for a message. `None` once the other end is gone.
    pub fn receive(&self) -> Option<Received<Heard>> {
        // A peer that left an order unread causes one reset, ahead of the messages that it did send.
        let packet = descriptors::receive(self.as_fd()).or_else(|_| descriptors::receive(self.as_fd())).ok()?;
        let message = serde_json::from_slice(&packet.bytes).ok()?;
        Some(Received { message, descriptors: packet.descriptors, sender: packet.sender })
    }
}

impl InnerEnd {
    pub fn wait_for_go(&self) -> Result<()> {
        match self.receive().map(|received| received.message) {
            Some(Order::Go) => Ok(()),
            _ => Err(Error::new("the runner gave up the launch")),
        }
    }
}

impl<Sent, Heard> AsFd for Channel<Sent, Heard> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
