//! Processes: making them, waiting for them, and what they show of themselves.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::Pid;

/// The exit status for every error of ours.
pub const EXIT_REFUSED: u8 = 125;
const STACK_BYTES: usize = 256 * 1024;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
    static mut program_invocation_name: *mut c_char;
}

pub fn landlock_abi() -> Result<u32, Errno> {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel wants no attributes, and reads no memory.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    Errno::result(abi).map(|abi| abi as u32)
}

/// Ends the process without running exit handlers, which belong to the one that it was cloned from.
pub fn exit(status: u8) -> ! {
    // SAFETY: it has no precondition, and does not return.
    unsafe { libc::_exit(status.into()) }
}

/// Runs `child` in a copy of this process, in new namespaces. The caller must have started no thread that still runs.
pub fn fork(namespaces: CloneFlags, child: impl FnOnce() -> u8) -> nix::Result<Pid> {
    // SAFETY: with no stack given, the child goes on in a copy of our memory, as after `fork`. No other thread can
    // hold a lock in that copy, and the child never returns into the caller.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone, namespaces.bits() | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) };
    match Errno::result(pid)? {
        0 => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(EXIT_REFUSED)),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Runs `child` in a new process that borrows our memory until it calls `execve`, which spares a copy of it.
/// Gives what `child` returned, if it did. The caller must have one thread and no signal handler that can run.
pub fn vfork<T>(child: impl FnOnce() -> T) -> nix::Result<(Pid, Option<T>)> {
    extern "C" fn start(body: *mut libc::c_void) -> c_int {
        // SAFETY: the pointer is to `body` below, which lives until the suspended parent goes on.
        let body = unsafe { &mut *body.cast::<&mut dyn FnMut()>() };
        body();
        EXIT_REFUSED.into()
    }
    let (mut child, mut returned) = (Some(child), None);
    let mut body: &mut dyn FnMut() = &mut || returned = child.take().map(|child| child());
    let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: we are suspended until the child has called `execve` or ended, so our memory has one user at a time.
    // The child has an aligned stack of its own, far larger than its few shallow calls need.
    let pid = Errno::result(unsafe { libc::clone(start, top.cast(), flags, (&raw mut body).cast()) })?;
    Ok((Pid::from_raw(pid), returned))
}

/// The next child to have ended or stopped, or `None` if `flags` say not to wait. Real-time signals are no error.
pub fn wait(child: Option<Pid>, flags: c_int) -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    loop {
        // SAFETY: `status` is valid for the call.
        match Errno::result(unsafe {
            libc::waitpid(child.map_or(-1, Pid::as_raw), &raw mut status, flags | libc::__WALL)
        }) {
            Err(Errno::EINTR) => {}
            pid => return pid.map(|pid| (pid != 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))),
        }
    }
}

/// `kill`, for any signal number. One that has no receiver is no error.
pub fn send_signal(target: Pid, signal: c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(target.as_raw(), signal) };
}

/// Signals the process whose `/proc/PID` directory is `process`, which may be in a PID namespace below ours.
pub fn signal_by_directory(process: BorrowedFd<'_>, signal: Signal) -> nix::Result<()> {
    let no_info = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: the descriptor is open for the call, and the kernel takes a null `info` to mean that there is none.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal as i32, no_info, 0) };
    Errno::result(result).map(drop)
}

/// Drops every capability that the kernel knows, also one that is newer than we are.
pub fn empty_bounding_set() -> nix::Result<()> {
    // SAFETY: it touches no memory.
    let drop = |capability: libc::c_ulong| Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) });
    drop(0)?;
    (1..).find_map(|capability| drop(capability).err()).filter(|&errno| errno != Errno::EINVAL).map_or(Ok(()), Err)
}

pub fn restore_default(which: Signal) {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

/// Overwrites the arguments and the environment where `/proc` reads them. The caller must have one thread.
pub fn forget_invocation(name: &CStr) {
    let arguments: Vec<u8> = std::env::args_os().flat_map(|argument| [argument.as_bytes(), b"\0"].concat()).collect();
    // SAFETY: `environ` is a null-ended list of writable strings that no other thread reads, and it is left empty.
    // The arguments follow each other from `program_invocation_name` on; each is compared before any is written.
    unsafe {
        let mut variable = environ;
        while !variable.is_null() && !(*variable).is_null() {
            (*variable).write_bytes(0, libc::strlen(*variable));
            variable.write(std::ptr::null_mut());
            variable = variable.add(1);
        }
        let start = program_invocation_name.cast::<u8>();
        if !arguments.is_empty() && arguments.iter().enumerate().all(|(index, byte)| *start.add(index) == *byte) {
            start.write_bytes(0, arguments.len());
            start.copy_from(name.as_ptr().cast(), name.count_bytes().min(arguments.len() - 1));
        }
    }
}
