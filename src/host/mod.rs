//! Facts about this machine. Nothing here writes.

pub mod caller;
pub mod diagnose;
pub mod elf;
pub mod git;
pub mod globs;
pub mod mounts;
pub mod paths;
pub mod second_mounts;
pub mod sockets;
pub mod toolchains;
