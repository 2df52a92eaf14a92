//! Init makes the gateway's sockets in the sandbox's network namespace, and never reads from one.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, recv};

use crate::error::{Context, Result};
use crate::plan::network::Listeners;
use crate::sys::descriptors::send;
use crate::sys::net::{add_to_loopback, listen_at, tcp_socket};

/// Sends the name server's socket and the listeners. The thread is in the namespace, with `lo` up.
pub fn open(listeners: &Listeners, gateway: BorrowedFd) -> Result<()> {
    let dns = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53)).context("cannot listen for name lookups")?;
    let listeners = bind(listeners)?;
    let sockets: Vec<_> = [dns.as_fd()].into_iter().chain(listeners.iter().map(AsFd::as_fd)).collect();
    send(gateway, &[0], &sockets).context("cannot hand the gateway its sockets")
}

pub fn bind(listeners: &Listeners) -> Result<Vec<OwnedFd>> {
    for range in &listeners.ranges {
        add_to_loopback(*range).with_context(|| format!("cannot route {range} to the proxy"))?;
    }
    let listen = |address: &SocketAddr| {
        let socket = tcp_socket(if address.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet });
        let listener = socket.and_then(|socket| listen_at(socket, *address));
        listener.with_context(|| format!("cannot listen on {address} in the sandbox"))
    };
    listeners.addresses.iter().map(|address| listen(address).map(OwnedFd::from)).collect()
}

/// Answers the number of an address family with a TCP socket, if it can make one. False once the gateway is gone.
pub fn serve(gateway: BorrowedFd) -> bool {
    let mut family = [0];
    match recv(gateway.as_raw_fd(), &mut family, MsgFlags::MSG_DONTWAIT) {
        Ok(1) => {
            let family = if family == [libc::AF_INET6 as u8] { AddressFamily::Inet6 } else { AddressFamily::Inet };
            let sent = tcp_socket(family).and_then(|socket| send(gateway, &[0], &[socket.as_fd()]));
            sent.or_else(|_| send(gateway, &[0], &[])).is_ok()
        }
        other => matches!(other, Err(Errno::EAGAIN | Errno::EINTR)),
    }
}
