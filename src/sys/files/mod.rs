//! File operations for copies and state. None of them follows a symbolic link.

mod alarm;
mod contents;
mod dir;
pub mod lease;
mod parallel;
mod remove;
mod stat;

pub use alarm::Alarm;
pub use contents::{Copier, copy_attributes, digest};
pub use dir::Dir;
pub use parallel::in_parallel;
pub use stat::{Stamp, Stat, Type, is_local, stamps_every_write};
