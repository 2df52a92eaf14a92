//! New processes that go on in our code. Each function checks for itself what makes that sound.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::unistd::Pid;

use super::process::{EXIT_REFUSED, exit};

const STACK_BYTES: usize = 256 * 1024;
/// No page is larger.
const GUARD_BYTES: usize = 64 * 1024;
/// The kernel still counts a thread for a moment after it was joined.
const LONGEST_THREAD_EXIT: Duration = Duration::from_secs(5);

/// `Ok` once this is the process's only thread, which then nothing but this thread can change.
pub(super) fn ensure_one_thread() -> nix::Result<()> {
    let began = Instant::now();
    // The directory has two links, and one more for each thread.
    while nix::sys::stat::stat("/proc/self/task")?.st_nlink > 3 {
        if began.elapsed() > LONGEST_THREAD_EXIT {
            return Err(Errno::EDEADLK);
        }
        std::thread::sleep(began.elapsed());
    }
    Ok(())
}

/// Runs `child` in a copy of this process, in new namespaces. It fails with `EDEADLK` if another thread runs.
pub fn fork(namespaces: CloneFlags, child: impl FnOnce() -> u8) -> nix::Result<Pid> {
    if namespaces.intersects(CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES) {
        return Err(Errno::EINVAL);
    }
    ensure_one_thread()?;
    // SAFETY: with no stack given, the child goes on in a copy of our memory and descriptors, as after `fork`. There is
    // no other thread that could hold a lock in that copy, and the child never returns into the caller.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone, namespaces.bits() | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) };
    match Errno::result(pid)? {
        0 => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(EXIT_REFUSED)),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Runs `child` in a new process that borrows our memory until it calls `execve`, which spares a copy of it. Gives what
/// `child` returned, if it did.
///
/// The child's descriptors are its own. So it cannot take or change what it captures, and gives back only what could
/// be sent as a message.
pub fn vfork<T: serde::Serialize>(child: impl Fn() -> T) -> nix::Result<(Pid, Option<T>)> {
    extern "C" fn start(body: *mut c_void) -> c_int {
        // SAFETY: the pointer is to `body` below, which lives until the suspended parent goes on.
        let body = unsafe { &mut *body.cast::<&mut dyn FnMut()>() };
        body();
        EXIT_REFUSED.into()
    }
    // The child may fork, and would not count our threads as its own.
    ensure_one_thread()?;
    let mut returned = None;
    let mut body: &mut dyn FnMut() = &mut || returned = Some(child());
    let (stack, flags) = (Stack::new()?, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    // SAFETY: we are suspended until the child has called `execve` or ended, so our memory has one user at a time, and
    // its stack is unmapped only after that.
    let pid = Errno::result(unsafe { libc::clone(start, stack.top(), flags, (&raw mut body).cast()) })?;
    Ok((Pid::from_raw(pid), returned))
}

/// A new mapping, above a guard that ends its user at an overflow.
pub(super) struct Stack(*mut c_void);

impl Stack {
    pub fn new() -> nix::Result<Self> {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
        // SAFETY: the first call makes a new mapping, and the second changes only a part of that.
        unsafe {
            let base = libc::mmap(std::ptr::null_mut(), GUARD_BYTES + STACK_BYTES, libc::PROT_NONE, private, -1, 0);
            let stack = Self(Errno::result(base)?);
            Errno::result(libc::mprotect(base.byte_add(GUARD_BYTES), STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE))?;
            Ok(stack)
        }
    }

    pub fn top(&self) -> *mut c_void {
        self.0.wrapping_byte_add(GUARD_BYTES + STACK_BYTES)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever runs on it keeps it from being dropped.
        unsafe { libc::munmap(self.0, GUARD_BYTES + STACK_BYTES) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The harness runs a test beside its main thread, and this one adds another in case it does not.
    #[test]
    fn a_process_with_another_thread_is_not_forked() {
        let (_running, stop) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || stop.recv());
        assert_eq!(fork(CloneFlags::empty(), || 0), Err(Errno::EDEADLK));
    }
}
