//! Notes and errors for the user.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

/// Writes a note or an error to stderr, in one piece.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("sandbox-run: {message}\n").as_bytes());
}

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
