//! Processes: waiting for them, signalling them, and what they show of themselves.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::Pid;

/// The exit status for every error of ours.
pub const EXIT_REFUSED: u8 = 125;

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

/// It becomes readable when the process has ended. For an init, that is after all others in its namespace.
pub fn open_pidfd(process: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: it touches no memory.
    let pidfd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0) })?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(pidfd as i32) })
}

/// Drops every capability that the kernel knows, also one that is newer than we are, less those with the numbers `kept`.
pub fn shrink_bounding_set(kept: &[u8]) -> nix::Result<()> {
    // SAFETY: it touches no memory.
    let drop = |capability: libc::c_ulong| Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) });
    let mut others = (0..=u8::MAX).filter(|number| !kept.contains(number)).map(libc::c_ulong::from);
    others.next().map(drop).transpose()?;
    others.find_map(|capability| drop(capability).err()).filter(|&errno| errno != Errno::EINVAL).map_or(Ok(()), Err)
}

pub fn restore_default(which: Signal) {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

/// Overwrites the arguments and the environment where `/proc` reads them.
pub fn forget_invocation(name: &CStr) -> nix::Result<()> {
    super::clone::ensure_one_thread()?;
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
    Ok(())
}

/// Starts a program with no terminal, none of our descriptors and no blocked signal. It does not outlive us.
pub fn spawn_apart(command: &mut Command) -> std::io::Result<Child> {
    let detach = || {
        nix::unistd::setsid()?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        SigSet::empty().thread_set_mask()?;
        Ok(super::descriptors::close_others_on_exec(0..3)?)
    };
    // SAFETY: the runner has one thread, so the child may allocate before `execve`.
    unsafe { command.pre_exec(detach) }.spawn()
}
