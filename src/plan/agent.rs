//! The agent and the role of a run. Host paths are resolved.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::any_path;
use super::network::Pattern;
use crate::plan::login::Broker;
use crate::sys::settings::Key;

#[derive(Clone, Debug, Default, Serialize)]
pub struct AgentPlan {
    /// The profile's name.
    pub name: Option<String>,
    /// Unset for a throwaway home.
    pub role: Option<Role>,
    /// The agent's command, if a policy is being asked about and that is not on `PATH`.
    pub missing: Option<String>,
    /// Whether its settings say that the workspace is trusted.
    pub trusts_workspace: bool,
    /// The names in `agent.mcp`.
    pub mcp: BTreeSet<String>,
    pub shares_history: bool,
    pub is_briefed: bool,
    /// The host's sessions that the role gets copies of: where each is, and where its copy belongs.
    #[serde(with = "any_path")]
    pub borrowed: Vec<(PathBuf, PathBuf)>,
    pub settings: Vec<SettingsFile>,
    pub login_copies: Vec<LoginFile>,
    pub brokered_login: Option<BrokeredLogin>,
    pub stored_keys: Vec<StoredKey>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Role {
    pub name: String,
    #[serde(with = "any_path")]
    pub directory: PathBuf,
    /// The workspace that an automatic role belongs to.
    #[serde(with = "any_path")]
    pub workspace: Option<PathBuf>,
    /// The directories that the run uses, each as a trusted directory and an untrusted path in it.
    #[serde(with = "any_path")]
    pub directories: Vec<(PathBuf, PathBuf)>,
    /// Where an earlier run may have left an empty mount point, which the agent would take for its file.
    #[serde(with = "any_path")]
    pub mount_points: Vec<PathBuf>,
    /// The same for directories, which the agent would take for its extensions.
    #[serde(with = "any_path")]
    pub mount_directories: Vec<PathBuf>,
    /// Where the agent may have put a login in place of our link, and where the link leads.
    #[serde(with = "any_path")]
    pub own_logins: Vec<(PathBuf, PathBuf)>,
    pub plugin_caches: Vec<PluginCache>,
}

/// A directory of marketplaces with many plugins, shown as one seed. Those that a run adds are copied to `kept`.
#[derive(Clone, Debug, Serialize)]
pub struct PluginCache {
    #[serde(with = "any_path")]
    pub source: PathBuf,
    #[serde(with = "any_path")]
    pub inside: PathBuf,
    #[serde(with = "any_path")]
    pub kept: PathBuf,
}

/// The private copy of one of the agent's settings files.
#[derive(Clone, Debug, Serialize)]
pub struct SettingsFile {
    #[serde(with = "any_path")]
    pub inside: PathBuf,
    pub document: Value,
    pub kept: Kept,
    /// What a launch removes of that which the role has kept.
    pub forgotten: Vec<Key>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Kept {
    Nothing,
    /// The file is the role's own, at this path, and the document is merged into it. At these keys, a `false` or an
    /// empty list in the document is no answer, and leaves the role's.
    Whole(Vec<Key>, #[serde(with = "any_path")] PathBuf),
    /// The role keeps these keys in this file, if the command changes them.
    Keys(Vec<Key>, #[serde(with = "any_path")] PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginFile {
    #[serde(with = "any_path")]
    pub source: PathBuf,
    #[serde(with = "any_path")]
    pub inside: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokeredLogin {
    pub file: LoginFile,
    /// Where the agent on the host looks for the file. It differs from the source if that is reached by a link.
    #[serde(with = "any_path")]
    pub named: PathBuf,
    /// The agent's directory on the host, which holds its locks.
    #[serde(with = "any_path")]
    pub directory: PathBuf,
    pub broker: Broker,
    pub token_hosts: Vec<Pattern>,
    pub key_hosts: Vec<Pattern>,
}

/// An API key that the host keeps in a settings file. The agent gets it in a variable.
#[derive(Clone, Debug, Serialize)]
pub struct StoredKey {
    pub variable: String,
    #[serde(with = "any_path")]
    pub file: PathBuf,
    /// The file's name in the profile.
    pub name: PathBuf,
    pub key: Key,
    /// Set if the variable holds a placeholder, which these hosts get swapped.
    pub brokered_for: Option<Vec<Pattern>>,
}
