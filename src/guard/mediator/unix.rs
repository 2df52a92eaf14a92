//! Where the command's Unix sockets may be bound and connected.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{SockType, UnixAddr, bind, connect, getsockopt, sockopt};
use nix::sys::stat::{Mode, fchmod, fstat};

use super::caller::Caller;
use super::metadata::{WriteRoots, path_of};
use crate::plan::live::ASK_SOCKET;
use crate::plan::network::OwnLoopback;
use crate::plan::{Plan, bridge};
use crate::sys::descriptors::{proc_path, without_waiting};
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

/// The bit in the mode of a socket that we have bound. It is there from the start, and the command cannot set it.
pub const OWN_SOCKET: u32 = libc::S_ISVTX;

pub struct Names {
    /// In front of each abstract name, so that none is the host's.
    prefix: String,
    /// The host's sockets, or directories of them.
    granted: Vec<PathBuf>,
    /// The paths at which programs inside look for the runner's own sockets, and where those are.
    runners: Vec<(&'static str, PathBuf)>,
    /// Whether Landlock judges by itself where a socket leads.
    pub are_guarded: bool,
}

enum Name<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
}

impl Names {
    pub fn of(plan: &Plan, addresses: OwnLoopback) -> Self {
        let runners = [ASK_SOCKET, bridge::SOCKET].into_iter().filter_map(|it| Some((it, plan.view.in_scratch(it)?)));
        Self {
            prefix: format!("sandbox-run/{}/", addresses.ipv4),
            granted: plan.view.sockets.clone(),
            runners: runners.collect(),
            are_guarded: plan.walls.landlock.as_ref().is_some_and(|landlock| landlock.guards_sockets),
        }
    }

    /// Gives the address as the kernel would tell it afterwards.
    pub fn bind(&self, caller: &Caller, roots: &WriteRoots, socket: &OwnedFd, address: &[u8]) -> nix::Result<Vec<u8>> {
        // With no name, it asks for any abstract one.
        let chosen = [address, format!("\0{:05x}", fstat(socket)?.st_ino & 0xf_ffff).as_bytes()].concat();
        let address = if address.len() == size_of::<libc::sa_family_t>() { &chosen } else { address };
        let path = match parse(address)? {
            Name::Abstract(name) => return bind(socket.as_raw_fd(), &self.private(name)?).map(|()| address.into()),
            Name::Path(path) => path,
        };
        let (parent, name) = path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
        let directory = caller.locate(libc::AT_FDCWD, parent, true)?;
        if !roots.hold(&path_of(&directory)?) {
            return Err(Errno::EACCES);
        }
        let mode = fstat(socket)?.st_mode & !caller.field("status", "Umask", 8).ok_or(Errno::ESRCH)? as u32;
        fchmod(socket, Mode::from_bits_truncate(mode | OWN_SOCKET))?;
        bind(socket.as_raw_fd(), &UnixAddr::new(&proc_path(&directory).join(OsStr::from_bytes(name)))?)?;
        Ok(spell(path))
    }

    /// Never blocks. Gives the peer's address as the kernel would tell it.
    pub fn connect(
        &self,
        caller: &Caller,
        roots: &WriteRoots,
        socket: &OwnedFd,
        address: &[u8],
    ) -> nix::Result<Vec<u8>> {
        let dial = |address: UnixAddr| without_waiting(socket, || connect(socket.as_raw_fd(), &address));
        let path = match parse(address)? {
            Name::Abstract(name) => return dial(self.private(name)?).map(|()| address.into()),
            Name::Path(path) => path,
        };
        if let Some((_, own)) = self.runners.iter().find(|(named, _)| named.as_bytes() == path) {
            return dial(UnixAddr::new(own)?).map(|()| spell(path));
        }
        let object = caller.locate(libc::AT_FDCWD, path, true)?;
        let (found, mode) = (path_of(&object)?, fstat(&object)?.st_mode);
        if mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ECONNREFUSED);
        } else if !(mode & OWN_SOCKET != 0 && roots.hold(&found) || self.is_granted(socket, &found)) {
            return Err(Errno::EACCES);
        }
        dial(UnixAddr::new(&proc_path(&object))?).map(|()| spell(path))
    }

    /// A run's control channel would take us for the user, so a socket of its type has to be granted by its own name.
    fn is_granted(&self, socket: &OwnedFd, path: &Path) -> bool {
        let is_stream = getsockopt(socket, sockopt::SockType) == Ok(SockType::Stream);
        self.granted.iter().any(|granted| path == granted || is_stream && path.starts_with(granted))
    }

    fn private(&self, name: &[u8]) -> nix::Result<UnixAddr> {
        UnixAddr::new_abstract([&*self.prefix, &hexadecimal(&Sha256::digest(name))].concat().as_bytes())
    }
}

fn parse(address: &[u8]) -> nix::Result<Name<'_>> {
    let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes());
    match name.filter(|_| address.len() <= size_of::<libc::sockaddr_un>()) {
        None | Some([]) => Err(Errno::EINVAL),
        Some([0, name @ ..]) => Ok(Name::Abstract(name)),
        Some(path) => Ok(Name::Path(path.split(|&byte| byte == 0).next().unwrap_or(path))),
    }
}

fn spell(path: &[u8]) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path, &[0]].concat()
}
