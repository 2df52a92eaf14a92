//! Network rules and secrets.

use super::draft::{Draft, Inputs};
use crate::error::Result;
use crate::plan::network::{Mode, Network};
use crate::policy::{NetworkMode, Policy, Secret};

/// What the agent's profile asks of the network.
#[derive(Default)]
pub struct AgentNeeds {
    /// Host patterns of its API.
    pub hosts: Vec<String>,
    /// Base URLs from the environment. Their hosts are allowed, loopback included.
    pub base_urls: Vec<String>,
    /// Hosts that are refused without a word in the summary.
    pub telemetry: Vec<String>,
    /// API keys to broker. A key's `hosts` are patterns, or base URLs.
    pub keys: Vec<Secret>,
    /// Patterns or base URLs whose requests go through the login broker. They are allowed, and their TLS is ended.
    pub login_hosts: Vec<String>,
}

/// The mode that a run will have.
pub fn mode(policy: &Policy, _is_agent: bool) -> Mode {
    match policy.network.mode.as_ref().map(|mode| mode.value) {
        Some(NetworkMode::Host) => Mode::Host,
        _ => Mode::None,
    }
}

pub fn compile(inputs: &Inputs, agent: Option<&AgentNeeds>, _draft: &mut Draft) -> Result<Network> {
    Ok(Network { mode: mode(inputs.policy, agent.is_some()) })
}
