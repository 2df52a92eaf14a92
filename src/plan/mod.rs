//! What a run will do, as plain data, and the questions that it answers.
//!
//! A plan names secrets and never holds one.

pub mod access;
pub mod agent;
pub mod eval;
pub mod limits;
pub mod network;
pub mod quarantine;
pub mod view;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::origin::Origin;
use access::{Access, Decision, Right};

#[derive(Clone, Debug)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// `$HOME` inside.
    pub home: PathBuf,
    pub engine: Engine,
    pub nested: bool,
    /// The rules over the host's resolved paths.
    pub access: Access,
    pub env: Vec<Variable>,
    pub network: network::Network,
    pub agent: agent::AgentPlan,
    pub quarantine: quarantine::Quarantine,
    pub eval: eval::Eval,
    pub limits: limits::Limits,
    pub notes: Vec<String>,
}

impl Plan {
    /// What happens when the command uses the resolved path `path`.
    pub fn decide(&self, path: &Path, right: Right) -> Decision<'_> {
        self.access.decide(path, right)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Namespaces,
    Landlock,
    Mounts,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: OsString,
    /// Unset for a variable that is taken from the caller at launch, since it may be a secret.
    pub value: Option<OsString>,
    pub origin: Origin,
}

/// What the supervisor works out just before the launch, because a plan may not hold it.
#[derive(Default)]
pub struct Staged {
    /// The bytes for each `Content::Staged` file, by its path inside. The last entry for a path wins.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Set on top of the plan's variables.
    pub env: Vec<(OsString, OsString)>,
}
