//! System calls for the sandbox's network and the gateway.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use ipnet::Ipv4Net;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage, bind, listen, recv, send,
    setsockopt, socket, sockopt,
};

const LOOPBACK_INDEX: u32 = 1;
const TCP_CLOSE_WAIT: u8 = 8;

/// A socket to ask the calling thread's network namespace through.
pub fn any_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Unix, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
}

pub fn raise_loopback(socket: BorrowedFd) -> nix::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as _, b'o' as _);
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as i16 };
    let request = libc::ifreq { ifr_name, ifr_ifru: flags };
    // SAFETY: the request reads one `ifreq`, of which it uses the name and the flags.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }).map(drop)
}

/// The network namespace that `socket` was made in. Unlike a path to it, this needs no `/proc`.
pub fn namespace_of(socket: BorrowedFd) -> nix::Result<OwnedFd> {
    // SAFETY: the request takes no argument, and touches no memory.
    let namespace = Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _) })?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace) })
}

/// Gives `lo` an address in `range`. On that interface, the kernel then takes the whole range for its own.
pub fn add_to_loopback(range: Ipv4Net) -> nix::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE) as u16;
    let address = range.hosts().next().unwrap_or(range.addr());
    let request = [
        // nlmsghdr: length, type, flags, then sequence and port, which are zero.
        &32u32.to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        // ifaddrmsg: family, prefix length, flags, scope, interface.
        &[libc::AF_INET as u8, range.prefix_len(), 0, libc::RT_SCOPE_UNIVERSE],
        &LOOPBACK_INDEX.to_ne_bytes(),
        // rtattr: length, type, value.
        &8u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &address.octets(),
    ];
    let netlink = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    send(netlink.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut reply = [0; size_of::<libc::nlmsghdr>() + size_of::<i32>()];
    recv(netlink.as_raw_fd(), &mut reply, MsgFlags::empty())?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(Errno::from_raw(-error)),
    }
}

pub struct Silence {
    /// Since data last went either way.
    pub time: Duration,
    pub peer_has_closed: bool,
}

pub fn silence(tcp: BorrowedFd) -> nix::Result<Silence> {
    // SAFETY: `tcp_info` holds only integers, for which zero is valid.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `info`.
    Errno::result(unsafe {
        libc::getsockopt(tcp.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut size)
    })?;
    let time = Duration::from_millis(info.tcpi_last_data_recv.min(info.tcpi_last_data_sent).into());
    Ok(Silence { time, peer_has_closed: info.tcpi_state == TCP_CLOSE_WAIT })
}

/// Keeps a static glibc to its built-in resolvers: loading the host's NSS modules can crash it.
/// Returns whether it did.
pub fn pin_resolvers() -> bool {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only reads the auxiliary vector. A static binary has no loader, so no address for one.
    if unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, sources: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both are C strings that live for ever, and no other thread looks up a name yet.
        return unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) } == 0;
    }
    false
}

pub fn tcp_socket(family: AddressFamily) -> nix::Result<OwnedFd> {
    socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

/// The gateway may take a low port too, because its user owns the sandbox's user namespace.
pub fn listen_at(socket: OwnedFd, address: SocketAddr) -> nix::Result<TcpListener> {
    // Lets a listener on every address stand beside one on a single address.
    setsockopt(&socket, sockopt::ReusePort, &true)?;
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

/// For the numbers that `nix` has no names for.
pub fn raw_socket(family: i32, style: i32, protocol: i32) -> nix::Result<OwnedFd> {
    // SAFETY: the call touches no memory.
    let socket = Errno::result(unsafe { libc::socket(family, style | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: it returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(socket) })
}

pub fn inet_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    address.as_sockaddr_in().map(|it| (*it).into()).or_else(|| address.as_sockaddr_in6().map(|it| (*it).into()))
}

/// Those of this machine's interfaces.
pub fn own_addresses() -> nix::Result<Vec<IpAddr>> {
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(|interface| Some(inet_address(&interface.address?)?.ip())).collect())
}

/// Fails if anything listens there, or on every address.
fn bind_alone(address: Ipv4Addr, port: u16) -> nix::Result<OwnedFd> {
    let socket = tcp_socket(AddressFamily::Inet)?;
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::from((address, port)))).map(|()| socket)
}

pub fn is_taken(address: Ipv4Addr, port: u16) -> bool {
    bind_alone(address, port).is_err_and(|errno| errno == Errno::EADDRINUSE)
}

pub fn listen_alone(address: Ipv4Addr, port: u16) -> nix::Result<TcpListener> {
    let socket = bind_alone(address, port)?;
    listen(&socket, Backlog::MAXCONN).map(|()| socket.into())
}
