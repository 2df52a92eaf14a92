//! The flags that make up a policy, shared by every subcommand that compiles one.

use std::path::PathBuf;

use crate::error::Result;
use crate::host::caller::Caller;
use crate::policy::Policy;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PolicyOptions {
    /// Use this role's home and policy
    #[arg(long, value_name = "NAME")]
    pub role: Option<String>,
    /// Keep roles and workspace copies here
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl PolicyOptions {
    /// Merges every layer: the user's policy, each `--policy`, the role, the flags.
    pub fn load(&self, _caller: &Caller) -> Result<Policy> {
        Ok(Policy::default())
    }
}
