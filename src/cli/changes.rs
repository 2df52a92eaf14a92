//! `sandbox-run changes`.

use crate::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

/// Returns the exit status.
pub fn run(_arguments: Arguments) -> Result<u8> {
    Err(Error::new("changes is not built yet"))
}
