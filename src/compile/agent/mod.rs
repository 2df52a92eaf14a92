//! The agent's profile and the role: private home, harness runtime dir, shared config, login.

use super::draft::{Draft, Inputs};
use super::network::AgentNeeds;
use crate::error::Result;
use crate::plan::agent::AgentPlan;

/// Runs first, also for a plain command: every agent's directory is a store, and every session identity is withheld.
pub fn compile(_inputs: &Inputs, _draft: &mut Draft) -> Result<(AgentPlan, Option<AgentNeeds>)> {
    Ok((AgentPlan::default(), None))
}
