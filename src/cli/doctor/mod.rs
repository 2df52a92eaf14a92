//! `sandbox-run doctor`.

use crate::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

/// Returns the exit status.
pub fn run(_arguments: Arguments) -> Result<u8> {
    Err(Error::new("doctor is not built yet"))
}
