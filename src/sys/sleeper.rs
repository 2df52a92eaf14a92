//! A fork that costs nothing until it is needed.
//!
//! The sleeper is a process that shares our memory, and waits in the kernel with the walls of whoever started it. When
//! we wake it, it forks, and the copy goes on. Until then it touches nothing but its own stack.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicPtr, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{MsgFlags, send};
use nix::unistd::Pid;

use super::clone::{Stack, ensure_one_thread};
use super::descriptors::packet_pair;
use super::process::{EXIT_REFUSED, exit, send_signal, wait};

const PATIENCE_MS: u16 = 5000;

type Body<'a> = &'a dyn Fn(OwnedFd) -> u8;

/// What the sleeper reads. It is never freed.
struct Shared {
    name: &'static CStr,
    bell: c_int,
    kept: c_int,
    /// Set only while we wait for the sleeper.
    body: AtomicPtr<c_void>,
}

/// Dropping it ends the sleeper.
pub struct Sleeper {
    shared: &'static Shared,
    bell: OwnedFd,
    /// The sleeper's end of the bell and the descriptor that it keeps, until it has them.
    lent: Option<[OwnedFd; 2]>,
    pid: Cell<Option<Pid>>,
}

impl Sleeper {
    /// It closes every descriptor but `kept`.
    pub fn new(name: &'static CStr, kept: OwnedFd) -> nix::Result<Self> {
        let (bell, other) = packet_pair()?;
        let shared = Shared { name, bell: other.as_raw_fd(), kept: kept.as_raw_fd(), body: AtomicPtr::default() };
        Ok(Self { shared: Box::leak(shared.into()), bell, lent: Some([other, kept]), pid: Cell::new(None) })
    }

    /// Runs in a child of `vfork` that has every signal blocked. The sleeper is that one's sibling.
    pub fn start(&self) -> nix::Result<()> {
        if self.lent.is_none() || self.pid.get().is_some() {
            return Err(Errno::EALREADY);
        }
        // Another process could otherwise write to our memory through the sleeper's.
        // An outer sandbox's mediator only pretends to grant this.
        nix::sys::prctl::set_dumpable(false)?;
        if nix::sys::prctl::get_dumpable()? {
            return Err(Errno::EPERM);
        }
        let stack = std::mem::ManuallyDrop::new(Stack::new()?);
        let (flags, shared) = (libc::CLONE_VM | libc::CLONE_PARENT | libc::SIGCHLD, std::ptr::from_ref(self.shared));
        // SAFETY: the stack and `shared` are never freed, and `sleep` uses no other memory while we run.
        let pid = Errno::result(unsafe { libc::clone(sleep, stack.top(), flags, shared.cast_mut().cast()) })?;
        self.pid.set(Some(Pid::from_raw(pid)));
        Ok(())
    }

    /// Closes our copies of what the sleeper keeps, so that each peer learns of its end.
    pub fn let_go(&mut self) {
        self.lent = None;
    }

    /// Runs `main` in a copy of this process that is our child, and has the sleeper's walls and its one descriptor. So
    /// `main` gets only what could be sent as a message. After `EAGAIN` it can be tried again.
    pub fn wake<T: serde::Serialize>(&mut self, main: fn(OwnedFd, &T) -> u8, data: &T) -> nix::Result<Pid> {
        self.let_go();
        let sleeper = self.pid.get().ok_or(Errno::ESRCH)?;
        ensure_one_thread()?;
        let body: Body = &|kept| main(kept, data);
        self.shared.body.store((&raw const body).cast_mut().cast(), Ordering::Release);
        let answer = ring(self.bell.as_fd(), sleeper);
        self.shared.body.store(std::ptr::null_mut(), Ordering::Release);
        self.pid.set(Some(sleeper).filter(|_| answer == Err(Errno::EAGAIN)));
        answer
    }
}

/// Returns only once the sleeper has forked, has failed to, or is gone.
fn ring(bell: BorrowedFd, sleeper: Pid) -> nix::Result<Pid> {
    // While it holds the other end, its id is no other process's.
    send(bell.as_raw_fd(), &[0], MsgFlags::MSG_NOSIGNAL).map_err(|_| Errno::ESRCH)?;
    send_signal(sleeper, libc::SIGCONT);
    if poll(&mut [PollFd::new(bell, PollFlags::POLLIN)], PATIENCE_MS) != Ok(1) {
        send_signal(sleeper, libc::SIGKILL);
        return wait(Some(sleeper), 0).and(Err(Errno::ESRCH));
    }
    let mut answer = [0; 4];
    match (nix::unistd::read(bell, &mut answer), i32::from_ne_bytes(answer)) {
        (Ok(4), pid @ 1..) => Ok(Pid::from_raw(pid)),
        (Ok(4), _) => Err(Errno::EAGAIN),
        _ => Err(Errno::ESRCH),
    }
}

/// It makes raw system calls only. One that fails sets our `errno`, and none does unless we wait for it or are gone.
extern "C" fn sleep(shared: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Shared` that is never freed.
    let Shared { name, bell, kept, body } = unsafe { &*shared.cast::<Shared>() };
    let (low, high) = (*bell.min(kept), *bell.max(kept));
    // SAFETY: the descriptors are this process's own copies, and no object is used here that owns one. Each pointer is
    // to a value on this stack, or to a C string that lives for ever.
    unsafe {
        libc::syscall(libc::SYS_prctl, libc::PR_SET_NAME, name.as_ptr());
        libc::syscall(libc::SYS_setsid);
        for stream in 0..3 {
            libc::syscall(libc::SYS_dup3, *bell, stream, 0);
        }
        for (first, last) in [(3, low - 1), (low + 1, high - 1), (high + 1, c_int::MAX)] {
            if first <= last {
                libc::syscall(libc::SYS_close_range, first, last, 0);
            }
        }
        let mut pid: c_int = -1;
        while pid < 0 && libc::syscall(libc::SYS_read, *bell, &raw mut pid, 1) == 1 {
            let body = body.load(Ordering::Acquire);
            if body.is_null() {
                break;
            }
            // We wait in `ring` with no lock held and no other thread, so the copy is as sound as after `fork`.
            pid = libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize)
                as c_int;
            if pid == 0 {
                let run = || (*body.cast::<Body>())(OwnedFd::from_raw_fd(*kept));
                exit(catch_unwind(AssertUnwindSafe(run)).unwrap_or(EXIT_REFUSED));
            }
            libc::syscall(libc::SYS_write, *bell, &raw const pid, size_of::<c_int>());
        }
    }
    0
}
