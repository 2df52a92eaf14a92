//! The run's share of the host's loopback. Each TCP socket of the command's is bound or connected there, and nowhere else.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, SockaddrStorage, UnixAddr, bind, connect, getsockname, getsockopt, setsockopt, sockopt,
};

use super::{Channels, SharedRoutes};
use crate::plan::network::OwnLoopback;
use crate::sys::net::{inet_address, is_taken, listen_alone, own_addresses, tcp_socket};
use crate::sys::{descriptors, random, sockets};

/// For a connection to a listener of ours, which the kernel makes at once unless something diverts it.
const HANDSHAKE: Duration = Duration::from_secs(2);

/// Abstract names belong to the network namespace, as addresses do, and are free again when we end.
pub fn claim() -> std::io::Result<(OwnLoopback, OwnedFd)> {
    let socket = sockets::unbound()?;
    loop {
        let addresses = OwnLoopback::numbered(random::number()? as u32);
        match bind(socket.as_raw_fd(), &UnixAddr::new_abstract(format!("sandbox-run/{}", addresses.ipv4).as_bytes())?) {
            Err(Errno::EADDRINUSE) => {}
            bound => return Ok(bound.map(|()| (addresses, socket))?),
        }
    }
}

pub struct Loopback {
    addresses: OwnLoopback,
    routes: SharedRoutes,
    /// Takes the connections that go to the gateway.
    entrance: Option<TcpListener>,
    guards: HashMap<u16, Weak<TcpListener>>,
    interfaces: OnceCell<Vec<IpAddr>>,
}

/// One of the command's TCP sockets, through our copy.
#[derive(Clone, Copy)]
pub struct Tcp<'a> {
    pub socket: &'a OwnedFd,
    pub is_ipv6: bool,
}

impl Loopback {
    pub fn new(addresses: OwnLoopback, routes: SharedRoutes) -> Self {
        Self { addresses, routes, entrance: None, guards: HashMap::new(), interfaces: OnceCell::new() }
    }

    /// Gives the port that it has got.
    pub fn bind(&self, tcp: Tcp, asked: SocketAddr) -> nix::Result<u16> {
        let ip = asked.ip().to_canonical();
        if !self.is_local(ip) {
            return Err(Errno::EADDRNOTAVAIL);
        } else if self.listed(asked).is_some() && ip.is_ipv4() {
            return Err(Errno::EADDRINUSE);
        }
        let is_dual = ip.is_unspecified() && getsockopt(tcp.socket, sockopt::Ipv6V6Only) == Ok(false);
        let own = if ip.is_ipv6() && !is_dual { self.addresses.ipv6 } else { self.addresses.ipv4 };
        bind(tcp.socket.as_raw_fd(), &tcp.spell(own, asked.port()))?;
        tcp.local().map(|bound| bound.port())
    }

    /// Never blocks. A connection to a server of the command's has a guard, which must stand until it is settled.
    pub fn connect(&mut self, tcp: Tcp, asked: SocketAddr) -> nix::Result<Option<Rc<TcpListener>>> {
        let (ip, port) = (asked.ip().to_canonical(), asked.port());
        if let Some(listed) = self.listed(asked) {
            return self.hand_over(tcp, listed).map(|()| None);
        }
        let servers = ip.is_ipv6().then_some(self.addresses.ipv6).into_iter().chain([self.addresses.ipv4]);
        let server = servers.filter(|_| self.is_local(ip)).find(|&own| is_taken(own, port));
        match server.and_then(|own| Some((own, self.guard(port).ok()?))) {
            Some((own, guard)) => tcp.begin(own, port).map(|()| Some(guard)),
            _ if ip.is_loopback() || ip.is_unspecified() => Err(Errno::ECONNREFUSED),
            _ => self.hand_over(tcp, (ip, port).into()).map(|()| None),
        }
    }

    /// Not under the lock, which the supervisor may need before it starts the gateway.
    pub fn gateway(&self) -> nix::Result<Arc<Channels>> {
        self.routes.get().gateway.clone().ok_or(Errno::ENETUNREACH)
    }

    /// The proxy's address or a host port's, if that is what `asked` means.
    fn listed(&self, asked: SocketAddr) -> Option<SocketAddr> {
        let (ip, routes) = (asked.ip().to_canonical(), self.routes.get());
        let usual = (ip.is_unspecified() || ip.is_ipv6() && ip.is_loopback()).then_some(Ipv4Addr::LOCALHOST.into());
        let meant = [ip].into_iter().chain(usual).filter(IpAddr::is_loopback);
        meant.map(|ip| SocketAddr::new(ip, asked.port())).find(|address| routes.listed.contains(address))
    }

    /// A program may find its own machine by name, and so at an interface's address.
    fn is_local(&self, ip: IpAddr) -> bool {
        let is_interface = || self.interfaces.get_or_init(|| own_addresses().unwrap_or_default()).contains(&ip);
        ip.is_loopback() || ip.is_unspecified() || is_interface()
    }

    /// A server of the host's that listens on every address has ours too. None can while this stands on its port.
    fn guard(&mut self, port: u16) -> nix::Result<Rc<TcpListener>> {
        if let Some(standing) = self.guards.get(&port).and_then(Weak::upgrade) {
            return Ok(standing);
        }
        let (guard, trial) = (Rc::new(listen_alone(self.addresses.guard, port)?), tcp_socket(AddressFamily::Inet)?);
        // A container runtime may divert a port on every local address.
        setsockopt(&trial, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?;
        let accepted = Tcp { socket: &trial, is_ipv6: false }.join(&guard)?;
        drop((trial, accepted));
        self.guards.retain(|_, guard| guard.strong_count() > 0);
        self.guards.insert(port, Rc::downgrade(&guard));
        Ok(guard)
    }

    fn hand_over(&mut self, tcp: Tcp, dialled: SocketAddr) -> nix::Result<()> {
        let gateway = self.gateway()?;
        let entrance = self.entrance.take().map_or_else(|| listen_alone(self.addresses.entrance, 0), Ok)?;
        let accepted = tcp.join(self.entrance.insert(entrance))?;
        let sent = descriptors::send(gateway.connections.as_fd(), dialled.to_string().as_bytes(), &[accepted.as_fd()]);
        sent.map_err(|_| Errno::ECONNREFUSED)
    }
}

impl Tcp<'_> {
    /// Whether it has stopped connecting, for good or ill.
    pub fn is_settled(self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)], 0u8) == Ok(1)
    }

    pub fn local(self) -> nix::Result<SocketAddr> {
        let local = inet_address(&getsockname(self.socket.as_raw_fd())?).ok_or(Errno::EINVAL)?;
        Ok((local.ip().to_canonical(), local.port()).into())
    }

    fn spell(self, ip: Ipv4Addr, port: u16) -> SockaddrStorage {
        if self.is_ipv6 {
            // It fails once the socket is bound, and then it is off already.
            let _ = setsockopt(self.socket, sockopt::Ipv6V6Only, &false);
        }
        SocketAddr::new(if self.is_ipv6 { ip.to_ipv6_mapped().into() } else { ip.into() }, port).into()
    }

    fn begin(self, ip: Ipv4Addr, port: u16) -> nix::Result<()> {
        let attempt =
            || descriptors::without_waiting(self.socket, || connect(self.socket.as_raw_fd(), &self.spell(ip, port)));
        // After a failure, the first attempt only resets the socket.
        match attempt().or_else(|errno| if errno == Errno::ECONNABORTED { attempt() } else { Err(errno) }) {
            Err(Errno::EINPROGRESS) => Ok(()),
            begun => begun,
        }
    }

    /// Connects it to a listener of ours, and gives the other end. Any process of the host's could connect there too.
    fn join(self, listener: &TcpListener) -> nix::Result<std::net::TcpStream> {
        let Ok(SocketAddr::V4(place)) = listener.local_addr() else { return Err(Errno::EINVAL) };
        // Theirs must not fill the queue.
        while listener.accept().is_ok() {}
        self.begin(*place.ip(), place.port())?;
        let (own, deadline) = (self.local()?, Instant::now() + HANDSHAKE);
        while Instant::now() < deadline {
            match listener.accept() {
                Ok((accepted, peer)) if peer == own => return Ok(accepted),
                Ok(_) => {}
                Err(_) => drop(poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 10u8)),
            }
        }
        Err(Errno::ETIMEDOUT)
    }
}
