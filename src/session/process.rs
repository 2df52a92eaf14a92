//! What this executable does when `sys::own_command` has started it again.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Parser;

use super::arguments::{Arguments, RunLine, usage_error};
use super::options::PolicyOptions;
use super::{run, stderr};
use crate::error::{Context, Result};
use crate::net;
use crate::state::git;

/// Returns the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    let arguments = match &words[..] {
        [_, job] if job == net::ARGUMENT => return net::main(),
        [_, job, confinement, command @ ..] if job == git::ARGUMENT => confined_git(confinement, command),
        _ => flags(&words),
    };
    arguments.map_or_else(|error| run::refuse_usage(&words, error), |arguments| run::run(&arguments))
}

fn confined_git(confinement: &OsString, command: &[OsString]) -> Result<Arguments> {
    stderr::set_quiet(true);
    let confinement = serde_json::from_slice(confinement.as_bytes()).context("cannot read how to confine git")?;
    Ok(Arguments { options: PolicyOptions::for_git(&confinement)?, ..Arguments::of(command) })
}

/// For the library, and for `doctor`'s trials.
fn flags(words: &[OsString]) -> Result<Arguments> {
    let RunLine { verbosity, run } = RunLine::try_parse_from(words).map_err(|wrong| usage_error(&wrong))?;
    verbosity.apply();
    Ok(run)
}
