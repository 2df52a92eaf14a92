//! Where the runner starts: in our binary, or in any program that links this library and starts itself again.
//!
//! The runner clones without `execve`, which is only sound with one thread. A fresh process has one, whatever the
//! program that asked for the run is doing.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::stat::Mode;

const RUNNER_NAME: &CStr = c"sandbox-run (library)";

/// Makes a process that `own_command` has started run `$main` in place of the program's own.
macro_rules! before_main {
    ($main:path) => {
        // glibc calls these before `main`, with `main`'s arguments. musl passes none.
        #[cfg(target_env = "gnu")]
        #[allow(unsafe_code)]
        const _: () = {
            use std::ffi::{c_char, c_int};
            unsafe extern "C" fn hook(count: c_int, arguments: *const *const c_char) {
                // SAFETY: these are `main`'s arguments.
                unsafe { $crate::sys::entry::take_over(count, arguments, $main) }
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static HOOK: unsafe extern "C" fn(c_int, *const *const c_char) = hook;
        };
    };
}
pub(crate) use before_main;

/// Takes a command line, and gives an exit status.
type Main = fn(Vec<OsString>) -> u8;

/// A command that starts this executable again.
pub fn own_command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(OsStr::from_bytes(RUNNER_NAME.to_bytes()));
    command
}

pub fn is_own_command(words: &[OsString]) -> bool {
    words.first().is_some_and(|name| name.as_bytes() == RUNNER_NAME.to_bytes())
}

/// As `own_command`, for another program. Where the hook would not act and its `main` would run, it cannot be started.
pub fn runner_command() -> Command {
    let mut command = own_command();
    if !cfg!(target_env = "gnu") || is_set_id() {
        // SAFETY: the closure only builds an error from a number.
        unsafe { command.pre_exec(|| Err(std::io::Error::from_raw_os_error(libc::ENOTSUP))) };
    }
    command
}

/// The directories of the shared libraries that are loaded. A command may have planted a library in any other
/// directory of the caller's `LD_LIBRARY_PATH`; one that can write to these could change our own code anyway.
pub fn loaded_library_path() -> std::io::Result<OsString> {
    let maps = std::fs::read("/proc/self/maps")?;
    let files =
        maps.split(|&byte| byte == b'\n').filter_map(|line| line.get(line.iter().position(|&it| it == b'/')?..));
    let is_library = |file: &&Path| file.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    let libraries = files.map(|file| Path::new(OsStr::from_bytes(file))).filter(is_library);
    std::env::join_paths(libraries.filter_map(Path::parent).collect::<BTreeSet<_>>()).map_err(std::io::Error::other)
}

fn is_set_id() -> bool {
    // SAFETY: it only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// # Safety
///
/// `arguments` must hold `count` pointers to strings that last as long as the process.
#[cfg(target_env = "gnu")]
pub unsafe fn take_over(count: c_int, arguments: *const *const c_char, main: Main) {
    // SAFETY: the caller vouches for the pointers.
    let mut arguments = (0..count as usize).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) }).peekable();
    // A set-id program must not run commands for whoever names it so.
    if arguments.peek() != Some(&RUNNER_NAME) || is_set_id() {
        return;
    }
    super::process::exit(start(main, arguments.map(|argument| OsStr::from_bytes(argument.to_bytes()).into()).collect()))
}

/// Runs `main` in a process that has one thread, and whose Rust runtime has not been started.
pub fn start(main: Main, words: Vec<OsString>) -> u8 {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
    // A file of ours would otherwise take a closed stream's number, and be passed to the command.
    for _ in (0..3).filter(|&stream| super::descriptors::inherited(stream).is_none()) {
        match open("/dev/null", OFlag::O_RDWR, Mode::empty()) {
            Ok(null) => std::mem::forget(null),
            Err(_) => return super::process::EXIT_REFUSED,
        }
    }
    main(words)
}
