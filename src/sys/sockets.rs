//! Named `SOCK_SEQPACKET` sockets, which never keep their user waiting.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};

pub fn unbound() -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

/// A path that fits a socket's address, however long the directory's own is.
pub fn path_in(directory: &impl AsRawFd, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into()
}

pub fn listen(socket: BorrowedFd, path: &Path) -> nix::Result<()> {
    socket::bind(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    socket::listen(&socket, Backlog::MAXCONN)
}

/// Unset if nobody waits.
pub fn accept(listener: &UnixListener) -> Option<OwnedFd> {
    let (connection, _) = listener.accept().ok()?;
    connection.set_nonblocking(true).ok().map(|()| connection.into())
}

/// This end does wait.
pub fn connect(path: &Path) -> nix::Result<OwnedFd> {
    let socket = socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?).map(|()| socket)
}

/// One message, cut off at `limit` bytes. The kernel closes any descriptor that came with it.
pub fn receive_at_most(socket: BorrowedFd, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; limit];
    let length = socket::recv(socket.as_raw_fd(), &mut bytes, MsgFlags::empty())?;
    bytes.truncate(length);
    Ok(bytes)
}
