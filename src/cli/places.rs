//! Where a subcommand looks: the state directory and the workspace.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::session::control::client;
use crate::text::quoted;

#[derive(Debug, clap::Args)]
pub struct StateDir {
    /// The run's --state-dir, if it was given one
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
}

impl StateDir {
    pub fn resolved(&self) -> Result<PathBuf> {
        client::state_dir(self.state_dir.as_deref())
    }

    /// A command that the user can paste, and that finds the same state and the same `workspace`.
    pub fn hint(&self, words: &str, workspace: Option<&Path>) -> String {
        let elsewhere = workspace.filter(|workspace| std::env::current_dir().ok().as_deref() != Some(workspace));
        let workspace = elsewhere.map(|dir| format!(" --workspace {}", quoted(dir)));
        let moved = self.state_dir.as_ref().and_then(|_| self.resolved().ok());
        let state_dir = moved.map(|dir| format!(" --state-dir {}", quoted(dir)));
        format!("sandbox-run {words}{}{}", workspace.unwrap_or_default(), state_dir.unwrap_or_default())
    }
}

/// The directory that `--workspace` names, or else the current one. Resolved.
pub fn named_or_current(named: Option<&Path>, caller: &Caller) -> PathBuf {
    named.map_or_else(|| caller.cwd.clone(), |named| Resolver::default().resolve(&caller.locate(named)).path)
}
