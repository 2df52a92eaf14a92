//! What this executable does when `sys::own_command` has started it again.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Parser;

use super::arguments::{Arguments, RunLine, usage_error};
use super::control::client::Handle;
use super::options::PolicyOptions;
use super::{exec, run, stderr};
use crate::error::{Context, Result};
use crate::state::git;
use crate::walls::spawner::Exec;
use crate::{bridge, net};

/// With a state directory, an ID and a command, it makes our own program the library's `exec`.
pub const EXEC_ARGUMENT: &str = "(exec)";

/// Returns the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    let arguments = match &words[..] {
        [_, job] if job == net::ARGUMENT => return net::main(),
        [_, job] if job == bridge::worker::ARGUMENT => return bridge::worker::main(),
        [_, job, confinement, command @ ..] if job == git::ARGUMENT => confined_git(confinement, command),
        [_, job, state_dir, id, command @ ..] if job == EXEC_ARGUMENT => {
            let exec = Exec { command: command.into(), cwd: None, env: Vec::new(), user: None };
            return exec::run(Handle::find(state_dir.as_ref(), id.to_str()), exec);
        }
        _ => flags(&words),
    };
    arguments.map_or_else(|error| run::refuse_usage(&words, error), run::run)
}

fn confined_git(confinement: &OsString, command: &[OsString]) -> Result<Arguments> {
    stderr::set_quiet(true);
    let confinement = serde_json::from_slice(confinement.as_bytes()).context("cannot read how to confine git")?;
    Ok(Arguments { options: PolicyOptions::for_git(&confinement)?, unlisted: true, ..Arguments::of(command) })
}

/// For the library, and for `doctor`'s trials.
fn flags(words: &[OsString]) -> Result<Arguments> {
    let RunLine { verbosity, run } = RunLine::try_parse_from(words).map_err(|wrong| usage_error(&wrong))?;
    verbosity.apply();
    Ok(run)
}
