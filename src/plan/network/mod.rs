//! What the command may reach over the network.

/// Every placeholder ends in this, so that a person, or an agent's list of approved keys, can recognise one.
pub const PLACEHOLDER_SUFFIX: &str = "-sandbox-run-placeholder";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    None,
    Allowlist,
    Public,
    Host,
}

/// Serialises as the `network` object of `explain --json`.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Network {
    pub mode: Mode,
}

impl Network {
    /// Answers `why --host HOST[:PORT]` and `expect.hosts`: whether it is allowed, and the reason in words.
    pub fn why(&self, _host: &str) -> crate::error::Result<(bool, String)> {
        Ok((self.mode == Mode::Host, String::new()))
    }

    /// The lines of `explain`: what holds, and the rule behind it.
    pub fn describe(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}
