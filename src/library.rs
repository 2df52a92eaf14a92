//! The public face of the crate.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::{Args, FromArgMatches, Parser};

use crate::compile::image::questions;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::second_mounts::SecondMounts;
use crate::log::Event;
use crate::plan::access::Right;
use crate::policy::Change;
use crate::report::Report;
use crate::session::arguments::{NAME, RunLine, usage_error};
use crate::session::control::client::{self, Handle};
use crate::session::options::PolicyOptions;
use crate::session::process::EXEC_ARGUMENT;
use crate::state::logs;
use crate::{plan, sys};

/// A policy, as the flags that make it up.
///
/// Each run starts this program's own executable again, and that process becomes the runner before its `main`. So any
/// thread may start runs, and no `sandbox-run` binary is needed. It works in executables that are linked against
/// glibc and are not set-id; in others a run fails to start. Do not use it in a shared library.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sandbox {
    flags: Vec<OsString>,
}

impl Sandbox {
    /// The defaults and the user's own policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a policy file, or a built-in policy by its name.
    pub fn policy(self, file_or_name: impl AsRef<Path>) -> Self {
        self.option("--policy", file_or_name.as_ref())
    }

    /// Works in `directory`.
    pub fn workspace(self, directory: impl AsRef<Path>) -> Self {
        self.option("--workspace", directory.as_ref())
    }

    /// Adds a policy flag that takes a value, such as `--allow-read`. The value is never taken for another flag.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags.push([name.as_ref(), value.as_ref()].join(OsStr::new("=")));
        self
    }

    /// Adds a policy flag that takes no value, such as `--ephemeral`.
    pub fn flag(mut self, name: &str) -> Self {
        self.flags.push(name.into());
        self
    }

    /// Compiles the policy for this machine. Nothing is created or started.
    ///
    /// A flag that is only for runs, such as `--trace` or `--keep-fd`, is an error here.
    pub fn plan(&self) -> Result<Plan> {
        let caller = Caller::current()?;
        let plan = PolicyOptions::parse(&self.flags)?.plan(&caller, &[])?;
        Ok(Plan { plan, cwd: caller.cwd })
    }

    /// Runs a command with this process's standard streams, and waits until every process inside is gone.
    ///
    /// A launch that is refused is no `Err`: its report says [`NotStarted`](crate::report::Outcome::NotStarted), and why.
    pub fn run(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Report> {
        let directory = tempfile::tempdir().context("cannot make a directory for the report")?;
        let file = directory.path().join("report.json");
        let mut runner = self.clone().option("--report", &file).runner();
        let status = runner.args(command).status().context("cannot start the runner")?;
        let report = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        report.ok_or_else(|| Error::new(format!("the runner left no report ({status})")))
    }

    /// Starts a run that goes on in the background, as `--detach` does. With no command it only waits for [`Run::exec`].
    pub fn start(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Run> {
        let detached = self.clone().flag("--detach");
        let line = RunLine::try_parse_from([NAME.into()].into_iter().chain(detached.flags.clone()));
        let state_dir = client::state_dir(line.map_err(|wrong| usage_error(&wrong))?.run.options.state_dir.as_deref())?;
        let ended = detached.runner().args(command).stdin(Stdio::null()).output().context("cannot start the runner")?;
        let [id, notes] = [ended.stdout, ended.stderr].map(|text| String::from_utf8_lossy(&text).trim().to_owned());
        if !ended.status.success() {
            return Err(Error::new(notes.replace("sandbox-run: ", "")));
        }
        notes.lines().for_each(|note| eprintln!("{note}"));
        Ok(Run { id, state_dir })
    }

    /// A [`Command`] that runs `program` in the sandbox, for full control of its arguments, streams and directory.
    ///
    /// The environment that you give it is the runner's, and is scrubbed like any caller's.
    #[must_use]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut runner = self.runner();
        runner.arg(program);
        runner
    }

    fn runner(&self) -> Command {
        let mut runner = sys::entry::runner_command();
        runner.args(&self.flags).arg("--");
        runner
    }
}

/// A sandbox that [`Sandbox::start`] has started. Dropping it ends the run.
#[derive(Debug)]
pub struct Run {
    id: String,
    state_dir: PathBuf,
}

impl Run {
    /// As `sandbox-run ps` shows it.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Changes the rules, by the flags of `sandbox-run update` such as `["--allow-host", "example.com"]`.
    ///
    /// After an error nothing has changed.
    pub fn update(&self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        let parser = Change::augment_args(clap::Command::new(NAME).no_binary_name(true).disable_help_flag(true));
        let matches = parser.try_get_matches_from(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        let change = matches.and_then(|it| Change::from_arg_matches(&it)).map_err(|wrong| usage_error(&wrong))?;
        self.handle()?.update(change.spelled_out(&Caller::current()?.cwd)?, false, None).map(drop)
    }

    /// A [`Command`] that runs `program` in this sandbox. It has the run's environment, whatever you give it.
    #[must_use]
    pub fn exec(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = sys::entry::runner_command();
        command.arg(EXEC_ARGUMENT).arg(&self.state_dir).arg(&self.id).arg(program);
        command
    }

    /// What has happened so far. It works after the run has ended too.
    pub fn events(&self) -> Result<Vec<Event>> {
        logs::events(&self.state_dir, &self.id)
            .map(Vec::from_iter)
            .ok_or_else(|| Error::new("the run's events are gone"))
    }

    /// Ends the run, if it is still going, and returns when all of it is gone.
    pub fn stop(&self) -> Result<()> {
        let record = self.handle().ok().map(|handle| handle.stop()).transpose()?.flatten();
        record.map_or(Ok(()), |record| record.lock_shared()).context("cannot wait for the run")
    }

    fn handle(&self) -> Result<Handle> {
        Handle::find(&self.state_dir, Some(&self.id))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// What a command could do under a policy. The answers are those of `sandbox-run why`.
#[derive(Clone, Debug)]
pub struct Plan {
    plan: plan::Plan,
    cwd: PathBuf,
}

impl Plan {
    /// Whether the host's `path` can be read.
    pub fn can_read(&self, path: impl AsRef<Path>) -> bool {
        self.allows(path.as_ref(), Right::Read)
    }

    /// Whether the host's `path` can be written.
    pub fn can_write(&self, path: impl AsRef<Path>) -> bool {
        self.allows(path.as_ref(), Right::Write)
    }

    /// Whether `HOST` or `HOST:PORT` can be reached. It is an error if that is not a host.
    pub fn can_reach(&self, host: &str) -> Result<bool> {
        Ok(self.plan.network.why(host)?.0)
    }

    /// What the compiler has to say about the policy, such as a deny that matches nothing.
    pub fn notes(&self) -> &[String] {
        &self.plan.notes
    }

    fn allows(&self, path: &Path, right: Right) -> bool {
        let named = self.cwd.join(path);
        if let Some(answer) = questions::about(&self.plan, &named, right) {
            return answer.allowed;
        }
        SecondMounts::paths_of(&named).is_ok_and(|paths| self.plan.best_route(&paths, right).decision.allowed)
    }
}
