//! `sandbox-run exec`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::WhichRun;
use crate::error::{Error, Result};
use crate::session::exec;
use crate::text::shown;
use crate::walls::spawner::Exec;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    which: WhichRun,
    /// Start here [default: the current directory if it is in the workspace, else the run's own]
    #[arg(long, value_name = "DIR")]
    cwd: Option<OsString>,
    /// Set a variable, or pass yours
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Run as this user of the sandbox
    #[arg(long, value_name = "NAME|UID")]
    user: Option<String>,
    /// The command and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(Arguments { which, cwd, env, user, command }: Arguments) -> Result<u8> {
    let env = env.iter().filter_map(|text| variable(text).transpose()).collect::<Result<_>>()?;
    Ok(exec::run(which.find(), Exec { command, cwd, env, user }))
}

/// Unset for a name that we do not have either.
fn variable(text: &OsStr) -> Result<Option<(OsString, OsString)>> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Error::new(format!("--env takes NAME or NAME=VALUE, not `{}`", shown(text))))?;
    Ok(parts.next().map(OsString::from).or_else(|| std::env::var_os(name)).map(|value| (name.into(), value)))
}
