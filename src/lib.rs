//! Run an AI agent, or any command, so that it can do its work and touch nothing else.
//!
//! A [`Sandbox`] takes the same policies and flags as the command line. Ask its [`Plan`] what a command could do, or
//! run one and read the [`Report`].
//!
//! ```
//! use sandbox_run::{Sandbox, report::Outcome};
//!
//! let workspace = tempfile::tempdir()?;
//! let sandbox = Sandbox::new().flag("--no-user-policy").workspace(workspace.path()).option("--timeout", "1m");
//! assert!(!sandbox.plan()?.can_write("/etc/hosts"));
//!
//! let report = sandbox.run(["sh", "-c", "echo hello > greeting"])?;
//! assert_eq!((report.outcome, report.exit_code), (Outcome::Exited, 0));
//! assert!(workspace.path().join("greeting").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

mod bridge;
mod cli;
mod compile;
mod error;
mod events;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod guard;
mod host;
mod library;
pub mod log;
mod net;
mod origin;
mod plan;
mod policy;
pub mod report;
mod session;
mod state;
mod sys;
mod text;
mod walls;

pub use error::Error;
pub use library::{Plan, Run, Sandbox};
pub use report::Report;

sys::entry::before_main!(session::process::main);

/// The binary's `main`. The process must have one thread.
#[doc(hidden)]
pub fn main(words: Vec<std::ffi::OsString>) -> u8 {
    let main = if sys::entry::is_own_command(&words) { session::process::main } else { cli::main };
    sys::entry::start(main, words)
}
