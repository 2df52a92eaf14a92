//! The only `unsafe`: small safe wrappers over what `nix` lacks.
#![allow(unsafe_code)]

pub mod accounts;
pub mod attributes;
pub mod clone;
pub mod descriptors;
pub mod entry;
pub mod files;
pub mod memory;
pub mod mount;
pub mod net;
pub mod notify;
pub mod process;
pub mod processes;
pub mod random;
pub mod settings;
pub mod sha256;
pub mod sleeper;
pub mod sockets;
pub mod subordinate;
pub mod terminal;
pub mod trials;

pub use entry::own_command;
