//! Descriptors that are known by number, or that come from another process.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixCredentials, recv, recvmsg,
    sendmsg, socketpair,
};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

/// The kernel's limit for one message.
const MOST_ATTACHED: usize = 253;

// SAFETY: the runner's entry opens any of them that is closed, and nothing closes them.
pub const STREAMS: [BorrowedFd<'static>; 3] =
    unsafe { [BorrowedFd::borrow_raw(0), BorrowedFd::borrow_raw(1), BorrowedFd::borrow_raw(2)] };

/// Lets this process open as many as it may, and gives that number.
pub fn raise_limit() -> nix::Result<u64> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).map(|()| most)
}

/// A descriptor that we were started with, if it is open. Ask before anything else is opened.
pub fn inherited(number: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: the first call only asks. No object of ours owns an inherited descriptor, so none closes it.
    unsafe { (number >= 0 && libc::fcntl(number, libc::F_GETFD) >= 0).then(|| BorrowedFd::borrow_raw(number)) }
}

/// Makes an inherited descriptor refer to what `with` does.
pub fn replace(inherited: BorrowedFd<'static>, with: BorrowedFd) -> nix::Result<()> {
    // SAFETY: the number stays open, and no object of ours owns it.
    Errno::result(unsafe { libc::dup2(with.as_raw_fd(), inherited.as_raw_fd()) }).map(drop)
}

/// Closes the file of every descriptor but `kept`.
pub fn release_others(kept: impl Iterator<Item = RawFd>) -> std::io::Result<()> {
    let kept = Vec::from_iter(kept);
    release(|number| !kept.contains(&number))
}

/// The same for those past the standard streams that we were started with. Each of our own is closed on `execve`.
pub fn release_inherited(kept: &[BorrowedFd]) -> std::io::Result<()> {
    // SAFETY: it only asks.
    let is_inherited = |number| number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0;
    release(|number| is_inherited(number) && kept.iter().all(|kept| kept.as_raw_fd() != number))
}

/// An object may own the number, so that stays taken, by an empty pipe.
fn release(is_chosen: impl Fn(RawFd) -> bool) -> std::io::Result<()> {
    let (empty, _) = std::io::pipe()?;
    let mut listing = Dir::open("/proc/self/fd", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    let own = [empty.as_raw_fd(), listing.as_raw_fd()];
    for entry in listing.iter() {
        let number = entry?.file_name().to_str().ok().and_then(|name| name.parse().ok());
        let Some(number) = number.filter(|number| !own.contains(number) && is_chosen(*number)) else { continue };
        // SAFETY: the number stays valid for whoever holds it, and cannot come to mean another object's file. One that
        // `dup3` refuses is past our limit on descriptors, so it was inherited, and is not handed out again.
        unsafe {
            match Errno::result(libc::dup3(empty.as_raw_fd(), number, libc::O_CLOEXEC)) {
                Err(Errno::EBADF) => Errno::result(libc::close(number))?,
                replaced => replaced?,
            };
        }
    }
    Ok(())
}

/// The path that leads to the very object that we hold, whatever has become of its name.
pub fn proc_path(object: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", object.as_raw_fd()).into()
}

/// How many bytes wait in a pipe.
pub fn unread(pipe: BorrowedFd) -> nix::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: the request writes one integer.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) }).map(|_| count as usize)
}

/// Makes `execve` close all but `kept`.
pub fn close_others_on_exec(kept: impl Iterator<Item = RawFd>) -> nix::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    let mut kept: Vec<u32> = kept.map(|number| number as u32).chain([u32::MAX]).collect();
    kept.sort_unstable();
    let mut first = 0;
    for number in kept {
        if number > first {
            // SAFETY: it touches no memory, and with this flag closes nothing.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, number - 1, flags) })?;
        }
        first = number.saturating_add(1);
    }
    Ok(())
}

/// Runs `call` while the file does not block. The flag is shared with every process that has the file.
pub fn without_waiting<T>(file: &OwnedFd, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let flags = OFlag::from_bits_retain(fcntl(file, FcntlArg::F_GETFL)?);
    if flags.contains(OFlag::O_NONBLOCK) {
        return call();
    }
    fcntl(file, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    let result = call();
    fcntl(file, FcntlArg::F_SETFL(flags)).and(result)
}

pub fn packet_pair() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}

pub fn send(socket: BorrowedFd, bytes: &[u8], attached: &[BorrowedFd]) -> nix::Result<()> {
    let numbers: Vec<_> = attached.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = (!numbers.is_empty()).then(|| ControlMessage::ScmRights(&numbers));
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None).map(drop)
}

pub struct Packet {
    /// Empty once the other end is closed.
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
    /// As we number it, if the socket has `SO_PASSCRED`.
    pub sender: Option<Pid>,
}

/// Waits for one whole message on a `SOCK_SEQPACKET` socket.
pub fn receive(socket: BorrowedFd) -> nix::Result<Packet> {
    let mut bytes = vec![0; recv(socket.as_raw_fd(), &mut [], MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC)?];
    let mut control = nix::cmsg_space!([RawFd; MOST_ATTACHED], UnixCredentials);
    let mut buffers = [IoSliceMut::new(&mut bytes)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let (mut descriptors, mut sender) = (Vec::new(), None);
    for attached in message.cmsgs()? {
        match attached {
            ControlMessageOwned::ScmRights(numbers) => {
                // SAFETY: the kernel has just made these descriptors for us, and nothing else knows them.
                descriptors.extend(numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
            }
            ControlMessageOwned::ScmCredentials(credentials) => sender = Some(Pid::from_raw(credentials.pid())),
            _ => {}
        }
    }
    Ok(Packet { bytes, descriptors, sender })
}
