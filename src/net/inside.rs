//! Init's part: it makes sockets in the sandbox's network namespace, and never reads from one.

use std::collections::BTreeSet;
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use ipnet::Ipv4Net;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, SockaddrStorage, bind, listen, recv, send,
    sendmsg, setsockopt, socket, socketpair, sockopt,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::error::{Context, Result};
use crate::plan::network::Network;
use crate::sys;

const ASK_IPV4: u8 = 4;
const ASK_IPV6: u8 = 6;

pub struct Inside {
    channel: Option<OwnedFd>,
    /// What becomes local, so that a program that dials it lands on a listener.
    ranges: BTreeSet<Ipv4Net>,
    listeners: BTreeSet<SocketAddr>,
}

/// The supervisor's end.
pub struct Channel(OwnedFd);

/// Hands out fresh TCP sockets of the sandbox's namespace.
pub struct Sockets(tokio::sync::Mutex<UnixStream>);

impl Inside {
    pub(super) fn new(network: &Network) -> Result<(Self, Channel)> {
        let (ranges, listeners) = (network.listeners.ranges.clone(), network.listeners.addresses.clone());
        let (inner, outer) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
            .context("cannot make the proxy's channel")?;
        Ok((Self { channel: Some(inner), ranges, listeners }, Channel(outer)))
    }

    /// Runs in init, on the thread that has made the network namespace, with `lo` up and every capability.
    pub fn listen(&mut self) -> Result<()> {
        for range in &self.ranges {
            sys::net::add_to_loopback(*range).with_context(|| format!("cannot route {range} to the proxy"))?;
        }
        let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).context("cannot listen for name lookups")?;
        let open = |address: &SocketAddr| {
            let listener = tcp_socket(address.is_ipv6()).and_then(|socket| listen_at(socket, *address));
            listener.with_context(|| format!("cannot listen on {address} in the sandbox"))
        };
        let listeners: Vec<_> = self.listeners.iter().map(open).collect::<Result<_>>()?;
        let sockets: Vec<_> = [dns.as_raw_fd()].into_iter().chain(listeners.iter().map(AsRawFd::as_raw_fd)).collect();
        self.hand_out(&sockets).context("cannot hand the proxy its sockets")
    }

    /// Init calls `serve` whenever this is readable.
    pub fn requests(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    pub fn serve(&mut self) {
        let Some(channel) = &self.channel else { return };
        let mut request = [0];
        let served = match recv(channel.as_raw_fd(), &mut request, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => Err(Errno::EPIPE),
            Ok(_) => tcp_socket(request == [ASK_IPV6])
                .and_then(|socket| self.hand_out(&[socket.as_raw_fd()]))
                .or_else(|_| self.hand_out(&[])),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno),
        };
        if served.is_err() {
            self.channel = None;
        }
    }

    fn hand_out(&self, sockets: &[RawFd]) -> nix::Result<()> {
        let channel = self.channel.as_ref().ok_or(Errno::EPIPE)?.as_raw_fd();
        let rights = [ControlMessage::ScmRights(sockets)];
        sendmsg::<()>(channel, &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None).map(drop)
    }
}

fn tcp_socket(ipv6: bool) -> nix::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
    socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

/// The supervisor may take a low port too, because it owns the sandbox's user namespace.
pub fn listen_at(socket: OwnedFd, address: SocketAddr) -> nix::Result<TcpListener> {
    // Lets a listener on every address stand beside one on a single address.
    setsockopt(&socket, sockopt::ReusePort, &true)?;
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

impl Channel {
    /// What `Inside::listen` made.
    pub fn first_sockets(&self) -> io::Result<(UdpSocket, Vec<TcpListener>)> {
        let mut sockets = sys::descriptors::receive(self.0.as_fd())?.descriptors.into_iter();
        let dns = sockets.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((dns.into(), sockets.map(TcpListener::from).collect()))
    }

    pub fn into_sockets(self) -> io::Result<Sockets> {
        let channel = std::os::unix::net::UnixStream::from(self.0);
        channel.set_nonblocking(true)?;
        Ok(Sockets(UnixStream::from_std(channel)?.into()))
    }
}

impl Sockets {
    pub async fn fresh(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let channel = self.0.lock().await;
        send(channel.as_raw_fd(), &[if ipv6 { ASK_IPV6 } else { ASK_IPV4 }], MsgFlags::MSG_NOSIGNAL)?;
        let receive = || Ok(sys::descriptors::receive(channel.as_fd())?.descriptors);
        let mut sockets = channel.async_io(Interest::READABLE, receive).await?;
        sockets.pop().ok_or_else(|| io::Error::other("the sandbox has no socket to spare"))
    }
}
