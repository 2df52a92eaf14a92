//! One run, from outside.
//!
//! The supervisor is the process that the caller started, and stays outside. It clones init, which builds the view,
//! starts the command and outlives every process inside.

mod accounts;
pub mod arguments;
pub mod control;
mod detach;
pub mod exec;
pub mod fallback;
mod hosts;
mod inspector;
mod launch;
mod learned;
mod listing;
mod log;
pub mod options;
mod outputs;
pub mod process;
pub mod project;
mod record;
mod relay;
pub mod run;
mod saved;
pub mod stderr;
mod summary;
mod supervisor;
mod terminal;

pub use launch::rehearse;
