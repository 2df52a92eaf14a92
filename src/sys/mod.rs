//! The only `unsafe`: small safe wrappers over what `nix` lacks.
#![allow(unsafe_code)]

pub mod files;
pub mod limits;
pub mod net;

/// A command that runs our own command line in a new process.
pub fn own_command() -> std::process::Command {
    std::process::Command::new("/proc/self/exe")
}
