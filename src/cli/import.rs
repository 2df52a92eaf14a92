//! `sandbox-run import`.

use crate::error::{Error, Result};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

/// Returns the exit status.
pub fn run(_arguments: Arguments) -> Result<u8> {
    Err(Error::new("import is not built yet"))
}

/// The JSON Schema of a policy file.
pub fn policy_schema() -> serde_json::Value {
    crate::policy::document::Document::schema()
}
