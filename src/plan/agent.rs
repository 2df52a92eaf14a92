//! The agent and the role of a run.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct AgentPlan {
    /// The profile's name.
    pub name: Option<String>,
    /// Unset for a throwaway home.
    pub role: Option<Role>,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    /// Resolved.
    pub directory: PathBuf,
}
