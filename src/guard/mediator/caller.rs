//! The thread whose call waits: its arguments, its memory and its descriptors.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::{Mode, stat};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, pwrite};
use nix::unistd::Pid;

use crate::guard::trace::calls::string;
use crate::sys::notify::{Call, Listener};

const LOCATING: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// These mean the caller's descriptors to it, and would mean ours to us.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];

pub struct Caller<'a> {
    pub call: &'a Call,
    pub listener: &'a Listener,
}

/// One of the descriptors of a thread.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub thread: u32,
    pub number: RawFd,
}

impl Descriptor {
    /// The inode of the socket that it refers to at this moment.
    pub fn socket(self) -> nix::Result<u64> {
        let found = stat(self.path().as_str()).map_err(closed)?;
        if found.st_mode & libc::S_IFMT == libc::S_IFSOCK { Ok(found.st_ino) } else { Err(Errno::ENOTSOCK) }
    }

    fn path(self) -> String {
        match self.number {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            number => format!("/proc/{}/fd/{number}", self.thread),
        }
    }
}

impl Caller<'_> {
    pub fn int(&self, index: usize) -> i32 {
        self.call.arguments[index] as i32
    }

    pub fn descriptor(&self, number: RawFd) -> Descriptor {
        Descriptor { thread: self.call.thread, number }
    }

    pub fn text(&self, index: usize) -> nix::Result<Vec<u8>> {
        string(self.call, self.call.arguments[index] as usize)
    }

    pub fn read(&self, address: u64, len: usize) -> nix::Result<Vec<u8>> {
        let (mut bytes, remote) = (vec![0; len], [RemoteIoVec { base: address as usize, len }]);
        let thread = Pid::from_raw(self.call.thread as i32);
        let count = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &remote)?;
        if count == len { Ok(bytes) } else { Err(Errno::EFAULT) }
    }

    pub fn read_array<const N: usize>(&self, address: u64) -> nix::Result<[u8; N]> {
        self.read(address, N)?.try_into().map_err(|_| Errno::EFAULT)
    }

    pub fn write(&self, parts: &[(u64, &[u8])]) -> nix::Result<()> {
        let path = format!("/proc/{}/mem", self.call.thread);
        let memory = open(path.as_str(), OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        // Only then was the number still the caller's, and not that of a new process of the host's.
        if !self.listener.is_waiting(self.call) {
            return Err(Errno::ESRCH);
        }
        let write = |&(address, bytes): &(u64, &[u8])| pwrite(&memory, bytes, address as i64).map(drop);
        parts.iter().try_for_each(write).map_err(|_| Errno::EFAULT)
    }

    /// What `path` leads to from the caller's descriptor `start`, which is itself meant if the path is empty.
    pub fn locate(&self, start: RawFd, path: &[u8], follows: bool) -> nix::Result<OwnedFd> {
        let named = Path::new(OsStr::from_bytes(path));
        let (start, named) = through_descriptor(named).unwrap_or((start, named));
        let open_start = || open(self.descriptor(start).path().as_str(), LOCATING, Mode::empty()).map_err(closed);
        // A link in `/proc` could lead into another mount namespace, where the same path means another file.
        let flags = if follows { LOCATING } else { LOCATING | OFlag::O_NOFOLLOW };
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        match named.as_os_str().as_bytes().first() {
            None => open_start(),
            Some(b'/') => openat2(AT_FDCWD, named, how),
            Some(_) => openat2(open_start()?, named, how),
        }
    }

    /// Whether a signal would interrupt it, were it waiting in the kernel.
    pub fn is_signalled(&self) -> bool {
        let [own, shared, blocked] =
            ["SigPnd", "ShdPnd", "SigBlk"].map(|set| self.field("status", set, 16).unwrap_or(0));
        (own | shared) & !blocked != 0
    }

    /// A number from one of its files in `/proc`. From the end, since it chooses the name that stands in front.
    pub fn field(&self, file: &str, name: &str, radix: u32) -> Option<u64> {
        let text = std::fs::read(format!("/proc/{}/{file}", self.call.thread)).ok()?;
        let text = String::from_utf8_lossy(&text);
        u64::from_str_radix(text.lines().rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))?, radix)
            .ok()
    }
}

fn through_descriptor(path: &Path) -> Option<(RawFd, &Path)> {
    if let Ok(rest) = path.strip_prefix("/proc/self/cwd") {
        return Some((libc::AT_FDCWD, rest));
    }
    let mut names = OWN_DESCRIPTORS.iter().find_map(|own| path.strip_prefix(own).ok())?.components();
    Some((names.next()?.as_os_str().to_str()?.parse().ok()?, names.as_path()))
}

fn closed(errno: Errno) -> Errno {
    if errno == Errno::ENOENT { Errno::EBADF } else { errno }
}
