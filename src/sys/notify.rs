//! Seccomp user notification: listed system calls wait until a listener has looked at them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use nix::errno::Errno;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

nix::ioctl_readwrite!(receive, b'!', 0, libc::seccomp_notif);
nix::ioctl_readwrite!(respond, b'!', 1, libc::seccomp_notif_resp);
nix::ioctl_write_ptr!(check_id, b'!', 2, u64);
nix::ioctl_write_ptr!(add_descriptor, b'!', 3, libc::seccomp_notif_addfd);
nix::ioctl_write_int_bad!(set_flags, nix::request_code_write!(b'!', 4, size_of::<u64>()));

/// Hands the CPU straight from the caller to the listener and back. From Linux 6.6.
const SYNCHRONOUS_WAKE_UP: libc::c_int = 1;

/// With the argument that holds their flags. The C library's `fstat` is one of these, and then it does not wait.
const STATS: [(c_long, usize); 2] = [(libc::SYS_newfstatat, 3), (libc::SYS_statx, 2)];

/// Makes `calls` wait for the returned listener, in this process and its children. It needs `no_new_privs`.
///
/// The architecture is not checked, because another filter refuses foreign calls and an error beats a notification.
pub fn listen_to(calls: &[c_long]) -> nix::Result<OwnedFd> {
    let step = |code: u32, k, jt: usize| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut program = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (call, flags) in STATS.into_iter().filter(|(call, _)| calls.contains(call)) {
        let flags = std::mem::offset_of!(libc::seccomp_data, args) + flags * size_of::<u64>();
        program.extend([
            sock_filter { jf: 4, ..step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 0) },
            step(BPF_LD | BPF_W | BPF_ABS, flags as u32, 0),
            step(BPF_JMP | libc::BPF_JSET | BPF_K, libc::AT_EMPTY_PATH as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ]);
    }
    let tests = calls.iter().enumerate();
    program.extend(tests.map(|(index, &call)| step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, calls.len() - index)));
    program.extend([libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|action| step(BPF_RET, action, 0)));
    listen_with(&mut program)
}

/// The same for the calls that `program` chooses.
pub fn listen_with(program: &mut [sock_filter]) -> nix::Result<OwnedFd> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // Once a call has been picked up, only a fatal signal interrupts it.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: `program` points at `len` instructions that outlive the call, and the kernel copies them.
    let listener = Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

/// A system call that is waiting.
pub struct Call {
    id: u64,
    /// As the listener's PID namespace numbers it.
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        // SAFETY: the request takes its flags by value, and touches no memory of ours.
        let _ = unsafe { set_flags(listener.as_raw_fd(), SYNCHRONOUS_WAKE_UP) };
        Self(listener)
    }

    /// Waits for the next call. `None` once no process is left that could make one, or `stop` is closed.
    pub fn next(&self, stop: BorrowedFd) -> nix::Result<Option<Call>> {
        loop {
            match self.next_within(stop, None) {
                Ok(None) => {}
                Err(Errno::EPIPE) => return Ok(None),
                taken => return taken,
            }
        }
    }

    /// `EPIPE` once no process is left that could make a call, or `stop` is closed.
    pub fn next_within(&self, stop: BorrowedFd, patience: Option<Duration>) -> nix::Result<Option<Call>> {
        let milliseconds = patience.map(|patience| u16::try_from(patience.as_millis() + 1).unwrap_or(u16::MAX));
        self.take(&mut [self.0.as_fd(), stop].map(|it| PollFd::new(it, PollFlags::POLLIN)), milliseconds.into())
    }

    /// False once its thread has been killed, whose number may then be another's.
    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: the request reads one integer.
        unsafe { check_id(self.0.as_raw_fd(), &raw const call.id) }.is_ok()
    }

    /// Ends the call with a new descriptor for `file` as its result, and gives that number.
    pub fn give(&self, call: &Call, file: BorrowedFd, closes_on_exec: bool) -> nix::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: `request` has the size that the request encodes, and the kernel only reads it.
        unsafe { add_descriptor(self.0.as_raw_fd(), &raw const request) }
    }

    /// A call that is waiting, or comes within a millisecond. `EPIPE` once no process is left that could make one.
    pub fn within_a_moment(&self) -> nix::Result<Option<Call>> {
        self.take(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], PollTimeout::from(1u8))
    }

    fn take(&self, ready: &mut [PollFd], patience: PollTimeout) -> nix::Result<Option<Call>> {
        let is_closed = |source: &PollFd| source.revents().is_some_and(|it| it.contains(PollFlags::POLLHUP));
        match poll(ready, patience) {
            Ok(0) | Err(Errno::EINTR) => return Ok(None),
            Ok(_) if ready.iter().any(is_closed) => return Err(Errno::EPIPE),
            polled => polled?,
        };
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: `notice` has the size that the request encodes, and is zeroed as the kernel demands.
        match unsafe { receive(self.0.as_raw_fd(), &raw mut notice) } {
            Ok(_) => {
                let (number, arguments) = (notice.data.nr.into(), notice.data.args);
                Ok(Some(Call { id: notice.id, thread: notice.pid, number, arguments }))
            }
            // A signal took the caller away first.
            Err(Errno::ENOENT | Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Lets the call go on, to meet the walls as any other does.
    pub fn release(&self, call: &Call) {
        self.answer(call, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Ends the call with this result. The kernel does nothing of it.
    pub fn finish(&self, call: &Call, result: nix::Result<()>) {
        self.answer(call, result.err().map_or(0, |errno| -(errno as i32)), 0);
    }

    fn answer(&self, call: &Call, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        loop {
            // SAFETY: `response` has the size that the request encodes, and the kernel only reads it.
            match unsafe { respond(self.0.as_raw_fd(), &raw mut response) } {
                Err(Errno::EINTR) => {}
                // Any other error means that its thread has ended.
                _ => return,
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
