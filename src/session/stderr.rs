//! Notes and errors for the user.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

pub use crate::error::say;

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// Says something that `-q` drops.
pub fn note(message: impl Display) {
    if !is_quiet() {
        say(message);
    }
}

/// For a note during the run. The command can fill a pipe or stop a terminal, and limits wait while we do.
pub fn note_unless_busy(message: impl Display) {
    const PATH: &str = "/proc/self/fd/2";
    if std::fs::metadata(PATH).is_ok_and(|stderr| stderr.is_file()) {
        return note(message);
    }
    let again = File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(PATH);
    let _ = again.ok().filter(|_| !is_quiet()).map(|mut it| it.write(format!("sandbox-run: {message}\n").as_bytes()));
}
