//! `sandbox-run import`.

use std::path::PathBuf;

use super::options::surroundings;
use super::output;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::policy::{Format, PolicyReader};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The tool that the file is for
    #[arg(long, value_name = "NAME")]
    format: Format,
    /// Print this role's policy alone
    #[arg(long, value_name = "NAME")]
    role: Option<String>,
    /// The file. Claude Code's settings may be several
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

/// Returns the exit status.
pub fn run(Arguments { format, role, files }: Arguments) -> Result<u8> {
    let caller = Caller::current()?;
    let (document, notes) = format.import(&files, role.as_deref(), surroundings(&caller, &PolicyReader::default()))?;
    let json = document.to_json()?;
    notes.iter().for_each(output::note);
    output::print_json(&json).map(|()| 0)
}
