//! A command line and its environment, ready for `execve`.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::execve;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::text::{quoted, shown};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub type Variables = BTreeMap<OsString, OsString>;

pub struct Program {
    name: OsString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    search_path: OsString,
}

impl Program {
    pub fn new(command: &[OsString], variables: &Variables) -> Result<Self> {
        let variable = |(name, value): (&OsString, &OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
                .map_err(|_| Error::new(format!("the variable {} holds a NUL byte", shown(name))))
        };
        let argument = |argument: &OsString| CString::new(argument.as_bytes()).context("an argument is invalid");
        Ok(Self {
            name: command.first().cloned().unwrap_or_default(),
            arguments: command.iter().map(argument).collect::<Result<_>>()?,
            environment: variables.iter().map(variable).collect::<Result<_>>()?,
            search_path: variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| DEFAULT_PATH.into()),
        })
    }

    /// Searches as `execvp` does, but never hands a file to a shell.
    pub fn execute(&self) -> Error {
        let name = self.name.as_os_str();
        let is_path = name.as_bytes().contains(&b'/') || name.is_empty();
        let directories =
            if is_path { vec![Default::default()] } else { std::env::split_paths(&self.search_path).collect() };
        let mut refused = None;
        for file in directories.iter().map(|directory| directory.join(name)) {
            let Ok(path) = CString::new(file.as_os_str().as_bytes()) else { continue };
            let Err(errno) = execve(&path, &self.arguments, &self.environment);
            // A directory on PATH that cannot be searched is not the command's fault.
            if file.exists() && (is_path || !file.is_dir()) || is_path && errno == Errno::EACCES {
                refused.get_or_insert((file, errno));
            }
        }
        let (kind, why, help) = match refused {
            None if is_path => (
                ErrorKind::CommandNotFound,
                "no such file in the sandbox",
                format!("if it exists outside, `sandbox-run why {}` says why it is hidden", quoted(name)),
            ),
            None => (
                ErrorKind::CommandNotFound,
                "command not found",
                "put its directory on PATH, or give its full path".into(),
            ),
            Some((_, Errno::ENOENT)) => (
                ErrorKind::CommandNotFound,
                "its interpreter is not in the sandbox",
                "check its #! line, and grant that program with --allow-read".into(),
            ),
            Some((_, Errno::ENOEXEC)) => {
                (ErrorKind::CommandNotExecutable, "it is not a program", "start a script with a #! line".into())
            }
            Some((file, errno)) => (
                ErrorKind::CommandNotExecutable,
                errno.desc(),
                format!("check the mode of {}, and that no rule hides it", shown(file)),
            ),
        };
        Error::new(format!("cannot run {}: {why}", quoted(name))).of_kind(kind).help(help)
    }
}
