//! The calls that make a socket, and those that give it an address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, Backlog, NetlinkAddr, Shutdown, SockaddrStorage, getpeername, getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::caller::Caller;
use super::loopback::{Loopback, Tcp};
use super::metadata::WriteRoots;
use super::table::{Kind, Socket, SocketTable};
use super::unix::Names;
use super::{Answer, RETRY, SharedRoutes};
use crate::plan::network::OwnLoopback;
use crate::sys::descriptors::{packet_pair, send};
use crate::sys::net::raw_socket;

const DNS_PORT: u16 = 53;
const SOCKET_FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

pub struct Sockets {
    table: SocketTable,
    loopback: Loopback,
    unix: Names,
    /// The inodes of those that have a guard.
    connecting: Vec<u64>,
}

impl Sockets {
    pub fn new(addresses: OwnLoopback, routes: SharedRoutes, unix: Names) -> Self {
        Self { table: SocketTable::new(), loopback: Loopback::new(addresses, routes), unix, connecting: Vec::new() }
    }

    /// Closes the guards and copies that are no longer needed. Gives the time until it should be called again.
    pub fn tend(&mut self) -> Option<Duration> {
        self.connecting.retain(|inode| self.table.sockets.get_mut(inode).is_some_and(|socket| !settle(socket)));
        self.table.tend().into_iter().chain((!self.connecting.is_empty()).then_some(RETRY)).min()
    }

    pub fn answer(&mut self, caller: &Caller, roots: &WriteRoots) -> nix::Result<Answer> {
        let number = caller.call.number;
        match number {
            libc::SYS_socket => return self.create(caller),
            libc::SYS_bind | libc::SYS_connect | libc::SYS_listen => {}
            _ => return self.describe(caller).unwrap_or(Ok(Answer::Release)),
        }
        let descriptor = caller.descriptor(caller.int(0));
        let inode = descriptor.socket()?;
        let Some(socket) = self.table.sockets.get_mut(&inode) else {
            return match number {
                // One that was passed in listens already.
                libc::SYS_listen => Ok(Answer::Done),
                // Landlock then forbids TCP, and judges Unix sockets.
                _ if self.unix.are_guarded => Ok(Answer::Release),
                _ => Err(Errno::EPERM),
            };
        };
        socket.last_seen = descriptor;
        if number == libc::SYS_listen {
            return listen(&self.loopback, socket, caller.int(1)).map(|()| Answer::Done);
        }
        let address = address_at(caller, 1)?;
        if number == libc::SYS_connect {
            return self.connect(caller, roots, inode, address).inspect_err(|_| self.table.expect_close(inode));
        }
        self.table.sweep_soon();
        // The address may be taken by our copy of a socket that the command has closed.
        match self.bind(caller, roots, inode, &address) {
            Err(Errno::EADDRINUSE) => self.table.sweep(),
            bound => return bound.map(|()| Answer::Done),
        }
        self.bind(caller, roots, inode, &address).map(|()| Answer::Done)
    }

    fn create(&mut self, caller: &Caller) -> nix::Result<Answer> {
        let (family, flags, protocol) = (caller.int(0), caller.int(1) & SOCKET_FLAGS, caller.int(2));
        let (style, is_ipv6) = (caller.int(1) & !SOCKET_FLAGS, family == libc::AF_INET6);
        let kind = match (family, style, protocol) {
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Kind::Tcp { is_ipv6 },
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Kind::Lookups { is_ipv6 },
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, _) => return Err(Errno::EPROTONOSUPPORT),
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => Kind::Unix,
            // It can send to any address, without a call that we would see. These arguments cannot change any more.
            (libc::AF_UNIX, ..) if self.unix.are_guarded => return Ok(Answer::Release),
            (libc::AF_NETLINK, ..) => Kind::Netlink,
            _ => return Err(Errno::EPERM),
        };
        let (given, other_end) = match kind {
            Kind::Lookups { .. } => self.pair_for_lookups()?,
            _ => (raw_socket(family, style, protocol)?, None),
        };
        if flags & libc::SOCK_NONBLOCK != 0 {
            fcntl(&given, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        let inode = fstat(&given)?.st_ino;
        let last_seen =
            caller.descriptor(caller.listener.give(caller.call, given.as_fd(), flags & libc::SOCK_CLOEXEC != 0)?);
        let copy = if matches!(kind, Kind::Lookups { .. }) { other_end } else { Some(given) };
        self.table.add(inode, Socket { kind, copy, name: None, peer: None, guard: None, last_seen });
        Ok(Answer::Given)
    }

    /// A real UDP socket could send anywhere: `sendmsg` has its address in memory.
    fn pair_for_lookups(&self) -> nix::Result<(OwnedFd, Option<OwnedFd>)> {
        let (given, other_end) = packet_pair()?;
        if self.loopback.gateway().and_then(|it| send(it.lookups.as_fd(), &[0], &[other_end.as_fd()])).is_ok() {
            return Ok((given, None));
        }
        socket::shutdown(other_end.as_raw_fd(), Shutdown::Read).map(|()| (given, Some(other_end)))
    }

    fn bind(&mut self, caller: &Caller, roots: &WriteRoots, inode: u64, address: &[u8]) -> nix::Result<()> {
        let socket = self.table.sockets.get_mut(&inode).ok_or(Errno::EBADF)?;
        match (socket.kind, &socket.copy) {
            (Kind::Lookups { is_ipv6 }, _) if parse(address, is_ipv6)?.port() == 0 => {}
            (Kind::Lookups { .. }, _) => return Err(Errno::EOPNOTSUPP),
            (_, None) => return Err(Errno::EINVAL),
            (Kind::Tcp { is_ipv6 }, Some(copy)) => {
                let asked = parse(address, is_ipv6)?;
                let port = self.loopback.bind(Tcp { socket: copy, is_ipv6 }, asked)?;
                socket.name = Some(spell((asked.ip(), port).into()));
            }
            (Kind::Unix, Some(copy)) => socket.name = Some(self.unix.bind(caller, roots, copy, address)?),
            (Kind::Netlink, Some(copy)) => {
                socket::bind(copy.as_raw_fd(), &netlink(address)?)?;
                // It has no use for `connect`: without one, it sends to the kernel.
                socket.copy = None;
            }
        }
        Ok(())
    }

    fn connect(&mut self, caller: &Caller, roots: &WriteRoots, inode: u64, address: Vec<u8>) -> nix::Result<Answer> {
        let socket = self.table.sockets.get_mut(&inode).ok_or(Errno::EBADF)?;
        let (is_ipv6, copy) = match (socket.kind, &socket.copy) {
            (Kind::Lookups { is_ipv6 }, _) => return aim_lookups(socket, address, is_ipv6).map(|()| Answer::Done),
            (Kind::Netlink, _) if netlink(&address)? == NetlinkAddr::new(0, 0) => return Ok(Answer::Done),
            (Kind::Netlink, _) => return Err(Errno::EPERM),
            (_, None) => return Err(Errno::EISCONN),
            (Kind::Tcp { is_ipv6 }, Some(copy)) => (is_ipv6, copy),
            (Kind::Unix, Some(copy)) => {
                return match self.unix.connect(caller, roots, copy, &address) {
                    Err(Errno::EAGAIN) if blocks(copy) => Ok(Answer::Later),
                    peer => peer.map(|peer| (socket.peer, socket.copy) = (Some(peer), None)).map(|()| Answer::Done),
                };
            }
        };
        let unfinished = |errno| if blocks(copy) { Ok(Answer::Later) } else { Err(errno) };
        if socket.guard.is_some() {
            return unfinished(Errno::EALREADY);
        }
        // From an attempt that had to wait.
        pending_error(copy)?;
        let (asked, in_progress) = (parse(&address, is_ipv6)?, unfinished(Errno::EINPROGRESS));
        socket.guard = self.loopback.connect(Tcp { socket: copy, is_ipv6 }, asked)?;
        socket.peer = Some(spell(asked));
        if !settle(socket) {
            self.connecting.push(inode);
            return in_progress;
        }
        socket.copy.iter().try_for_each(|failed| pending_error(failed).and(Err(Errno::ECONNREFUSED)))?;
        Ok(Answer::Done)
    }

    /// Keeps up what the command believes of its sockets. Nothing is allowed or denied here. Unset to let the call go.
    fn describe(&mut self, caller: &Caller) -> Option<nix::Result<Answer>> {
        use libc::{SYS_getpeername, SYS_getsockname, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_setsockopt};
        let (number, arguments) = (caller.call.number, caller.call.arguments);
        let calls = [SYS_getsockname, SYS_getpeername, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_recvmsg];
        let inode = calls.contains(&number).then(|| caller.descriptor(caller.int(0)).socket().ok())??;
        let socket = self.table.sockets.get_mut(&inode)?;
        let tell = |address: &[u8], at, length_at| give_address(caller, address, at, length_at).map(|()| Answer::Done);
        match (number, socket.kind) {
            (libc::SYS_getsockname, Kind::Lookups { is_ipv6 }) => {
                let ip = if is_ipv6 { IpAddr::from(Ipv6Addr::LOCALHOST) } else { Ipv4Addr::LOCALHOST.into() };
                // A made-up port, in the range that the kernel would choose from.
                Some(tell(&spell((ip, inode as u16 | 0x8000).into()), arguments[1], arguments[2]))
            }
            (libc::SYS_getsockname, _) => Some(tell(socket.name.as_ref()?, arguments[1], arguments[2])),
            (libc::SYS_getpeername, _) if socket.guard.is_some() => None,
            (libc::SYS_getpeername, _) => Some(tell(socket.peer.as_ref()?, arguments[1], arguments[2])),
            (libc::SYS_setsockopt, Kind::Lookups { .. }) => Some(Ok(Answer::Done)),
            (libc::SYS_sendto, Kind::Lookups { is_ipv6 }) => {
                address_at(caller, 4).and_then(|address| aim_lookups(socket, address, is_ipv6)).err().map(Err)
            }
            // Resolvers check who has answered, and the kernel leaves their buffer as we fill it.
            (libc::SYS_recvfrom, Kind::Lookups { .. }) => {
                tell(socket.peer.as_ref()?, arguments[4], arguments[5]).err().map(Err)
            }
            (libc::SYS_recvmsg, Kind::Lookups { .. }) => {
                let name = caller.read_array(arguments[1]).map(u64::from_ne_bytes).ok().filter(|&name| name != 0)?;
                let length_at = arguments[1].wrapping_add(std::mem::offset_of!(libc::msghdr, msg_namelen) as u64);
                tell(socket.peer.as_ref()?, name, length_at).err().map(Err)
            }
            _ => None,
        }
    }
}

fn listen(loopback: &Loopback, socket: &mut Socket, backlog: i32) -> nix::Result<()> {
    let copy = match (socket.kind, &socket.copy) {
        (Kind::Lookups { .. } | Kind::Netlink, _) => return Err(Errno::EOPNOTSUPP),
        _ if socket.peer.is_some() => return Err(Errno::EINVAL),
        (_, None) => return Ok(()),
        (_, Some(copy)) => copy,
    };
    // The kernel would bind it to every address.
    if let (Kind::Tcp { is_ipv6 }, None) = (socket.kind, &socket.name) {
        let any = if is_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
        socket.name = Some(spell((any, loopback.bind(Tcp { socket: copy, is_ipv6 }, (any, 0).into())?).into()));
    }
    socket::listen(copy, Backlog::new(backlog).unwrap_or(Backlog::MAXALLOWABLE))?;
    socket.copy = None;
    Ok(())
}

/// Whether its attempt to connect is over. Our copy stays only if that has failed, for the next attempt.
fn settle(socket: &mut Socket) -> bool {
    let (Kind::Tcp { is_ipv6 }, Some(copy)) = (socket.kind, &socket.copy) else { return true };
    if socket.guard.is_some() && !(Tcp { socket: copy, is_ipv6 }).is_settled() {
        return false;
    }
    match getpeername::<SockaddrStorage>(copy.as_raw_fd()) {
        Ok(_) => socket.copy = None,
        Err(_) => socket.peer = None,
    }
    socket.guard = None;
    true
}

fn aim_lookups(socket: &mut Socket, address: Vec<u8>, is_ipv6: bool) -> nix::Result<()> {
    let is_answered = socket.copy.is_none() && parse(&address, is_ipv6).is_ok_and(|it| it.port() == DNS_PORT);
    is_answered.then(|| socket.peer = Some(address)).ok_or(Errno::ENETUNREACH)
}

fn blocks(socket: &OwnedFd) -> bool {
    fcntl(socket, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
}

fn pending_error(socket: &OwnedFd) -> nix::Result<()> {
    match getsockopt(socket, sockopt::SocketError)? {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    }
}

/// The address in this argument, whose length is in the next.
fn address_at(caller: &Caller, index: usize) -> nix::Result<Vec<u8>> {
    let length = usize::try_from(caller.int(index + 1)).ok().filter(|&it| it <= size_of::<libc::sockaddr_storage>());
    caller.read(caller.call.arguments[index], length.ok_or(Errno::EINVAL)?)
}

fn give_address(caller: &Caller, address: &[u8], at: u64, length_at: u64) -> nix::Result<()> {
    let room = u32::from_ne_bytes(caller.read_array(length_at)?) as usize;
    caller.write(&[(at, &address[..room.min(address.len())]), (length_at, &(address.len() as u32).to_ne_bytes())])
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
fn parse(address: &[u8], is_ipv6: bool) -> nix::Result<SocketAddr> {
    let &[a, b, high, low, ref rest @ ..] = address else { return Err(Errno::EINVAL) };
    let ip = match (i32::from(u16::from_ne_bytes([a, b])), is_ipv6) {
        (libc::AF_INET, false) => rest.first_chunk::<4>().map(|ip| IpAddr::from(*ip)),
        (libc::AF_INET6, true) => rest.get(4..).and_then(<[u8]>::first_chunk::<16>).map(|ip| IpAddr::from(*ip)),
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    Ok((ip.ok_or(Errno::EINVAL)?, u16::from_be_bytes([high, low])).into())
}

fn spell(address: SocketAddr) -> Vec<u8> {
    let (family, rest) = match address.ip() {
        IpAddr::V4(ip) => (libc::AF_INET, [&ip.octets()[..], &[0; 8]].concat()),
        IpAddr::V6(ip) => (libc::AF_INET6, [&[0; 4], &ip.octets()[..], &[0; 4]].concat()),
    };
    [&(family as u16).to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat()
}

fn netlink(address: &[u8]) -> nix::Result<NetlinkAddr> {
    let [_, port, groups, ..] = address.as_chunks().0 else { return Err(Errno::EINVAL) };
    Ok(NetlinkAddr::new(u32::from_ne_bytes(*port), u32::from_ne_bytes(*groups)))
}
