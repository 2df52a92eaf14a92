//! The agent and the role of a run. Host paths are resolved.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::network::Pattern;
use crate::plan::login::Broker;
use crate::sys::settings::Key;

#[derive(Clone, Debug, Default)]
pub struct AgentPlan {
    /// The profile's name.
    pub name: Option<String>,
    /// Unset for a throwaway home.
    pub role: Option<Role>,
    /// The agent's command, if a policy is being asked about and that is not on `PATH`.
    pub missing: Option<String>,
    pub settings: Vec<SettingsFile>,
    pub login_copies: Vec<LoginFile>,
    pub brokered_login: Option<BrokeredLogin>,
    pub stored_keys: Vec<StoredKey>,
}

#[derive(Clone, Debug)]
pub struct Role {
    pub name: String,
    pub directory: PathBuf,
    /// The workspace that an automatic role belongs to.
    pub workspace: Option<PathBuf>,
    /// The directories that the run uses, each as a trusted directory and an untrusted path in it.
    pub directories: Vec<(PathBuf, PathBuf)>,
    /// Where an earlier run may have left an empty mount point, which the agent would take for its file.
    pub mount_points: Vec<PathBuf>,
    /// Where the agent may have put a login in place of our link, and where the link leads.
    pub own_logins: Vec<(PathBuf, PathBuf)>,
}

/// The private copy of one of the agent's settings files.
#[derive(Clone, Debug)]
pub struct SettingsFile {
    pub inside: PathBuf,
    pub document: Value,
    pub kept: Kept,
}

#[derive(Clone, Debug)]
pub enum Kept {
    Nothing,
    /// The file is the role's own, at this path, and the document is merged into it. At these keys, a `false` or an
    /// empty list in the document is no answer, and leaves the role's.
    Whole(Vec<Key>, PathBuf),
    /// The role keeps these keys in this file, if the command changes them.
    Keys(Vec<Key>, PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginFile {
    #[serde(with = "super::any_path")]
    pub source: PathBuf,
    #[serde(with = "super::any_path")]
    pub inside: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokeredLogin {
    pub file: LoginFile,
    /// Where the agent on the host looks for the file. It differs from the source if that is reached by a link.
    #[serde(with = "super::any_path")]
    pub named: PathBuf,
    /// The agent's directory on the host, which holds its locks.
    #[serde(with = "super::any_path")]
    pub directory: PathBuf,
    pub broker: Broker,
    pub token_hosts: Vec<Pattern>,
    pub key_hosts: Vec<Pattern>,
}

/// An API key that the host keeps in a settings file. The agent gets it in a variable.
#[derive(Clone, Debug)]
pub struct StoredKey {
    pub variable: String,
    pub file: PathBuf,
    /// The file's name in the profile.
    pub name: PathBuf,
    pub key: Key,
    /// Set if the variable holds a placeholder, which these hosts get swapped.
    pub brokered_for: Option<Vec<Pattern>>,
}
