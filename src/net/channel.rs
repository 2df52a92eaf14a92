//! What passes between the gateway and the other processes of a run.
//!
//! Its standard input is a socket that brings the `Setup` and then orders, and its standard output one that takes events.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{self, MsgFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::events::Traffic;
use crate::plan::network::Network;
use crate::sys::descriptors;

/// From the supervisor. The run is over when it closes the channel.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Replaces the rules, and closes each connection that the new ones do not allow. Until the first, none is allowed.
    Rules(Box<Network>),
    /// A secret's variable, and its new value.
    Secret(String, String),
    /// Carries a listener of the host's, which leads to this port inside.
    Publish(u16),
    /// Carries the name server's socket, and then the listeners inside. Or else the mediator's channels.
    Listen,
    /// Carries more listeners inside.
    Accept,
}

/// The text travels in a memory file, so a long list of rules neither outgrows a packet nor keeps the sender waiting.
pub fn send(channel: BorrowedFd, message: &impl Serialize, attached: &[BorrowedFd]) -> io::Result<()> {
    let mut text = File::from(memfd_create("order", MFdFlags::MFD_CLOEXEC)?);
    text.write_all(&serde_json::to_vec(message)?)?;
    text.rewind()?;
    Ok(descriptors::send(channel, &[0], &[attached, &[text.as_fd()]].concat())?)
}

/// `None` once the channel is closed.
pub fn receive<T: DeserializeOwned>(channel: BorrowedFd) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let (mut attached, mut text) = (descriptors::receive(channel)?.descriptors, Vec::new());
    let Some(file) = attached.pop() else { return Ok(None) };
    File::from(file).read_to_end(&mut text)?;
    Ok(Some((serde_json::from_slice(&text)?, attached)))
}

/// Waits while the supervisor lags, so that no event is lost and none piles up.
pub fn tell(event: Traffic) {
    let _ = serde_json::to_vec(&event).map(|bytes| descriptors::send(descriptors::STREAMS[1], &bytes, &[]));
}

pub fn asynchronous(channel: OwnedFd) -> io::Result<UnixStream> {
    let channel = std::os::unix::net::UnixStream::from(channel);
    channel.set_nonblocking(true)?;
    UnixStream::from_std(channel)
}

/// The channel to init, which answers the number of an address family with a TCP socket of the sandbox's namespace.
pub struct Init(pub Mutex<UnixStream>);

impl Init {
    pub async fn socket_for(&self, address: std::net::IpAddr) -> io::Result<OwnedFd> {
        let (channel, family) = (self.0.lock().await, if address.is_ipv6() { libc::AF_INET6 } else { libc::AF_INET });
        socket::send(channel.as_raw_fd(), &[family as u8], MsgFlags::MSG_NOSIGNAL)?;
        let receive = || Ok(descriptors::receive(channel.as_fd())?.descriptors);
        let mut sockets = channel.async_io(Interest::READABLE, receive).await?;
        sockets.pop().ok_or_else(|| io::Error::other("the sandbox has no socket to spare"))
    }
}
