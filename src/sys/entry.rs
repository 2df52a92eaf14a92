//! Lets any program that links this library start itself again as the runner.
//!
//! The runner clones without `execve`, which is only sound with one thread. A fresh process has one, whatever the
//! program that asked for the run is doing.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};

const RUNNER_NAME: &CStr = c"sandbox-run (library)";

// glibc calls these before `main`, with `main`'s arguments. musl passes none.
#[cfg(target_env = "gnu")]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: unsafe extern "C" fn(c_int, *const *const c_char) = become_runner;

/// A command that runs our own command line in a new process.
pub fn own_command() -> Command {
    // A use, so that the linker keeps the hook in every program that needs it.
    #[cfg(target_env = "gnu")]
    std::hint::black_box(&BEFORE_MAIN);
    let mut command = Command::new("/proc/self/exe");
    command.arg0(OsStr::from_bytes(RUNNER_NAME.to_bytes()));
    command
}

#[cfg(target_env = "gnu")]
unsafe extern "C" fn become_runner(count: c_int, arguments: *const *const c_char) {
    // SAFETY: glibc passes `count` pointers to strings that last as long as the process.
    let mut arguments = (0..count as usize).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) }).peekable();
    // SAFETY: it only reads the auxiliary vector. A set-id program must not run commands for whoever names it so.
    if arguments.peek() != Some(&RUNNER_NAME) || unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    // SAFETY: no handler is installed. Rust's runtime would do the same, but it has not started.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
    let status = crate::cli::main(arguments.map(|argument| OsStr::from_bytes(argument.to_bytes()).into()).collect());
    super::process::exit(status)
}
