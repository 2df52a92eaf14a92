//! The part of a profile's schema that says what the user's set-up refers to, so that it can be carried in.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::schema::{Edits, ProfilePath};
use crate::sys::settings::Key;

/// The keys of a settings file that name something outside it. They pass through lists.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Names {
    /// Each is a line for a shell, a list of words, or `{command, args, url}`.
    pub commands: Vec<Key>,
    /// Those among `commands`, `files` and `modules` that can stop the agent from doing something.
    pub blocking: Vec<Key>,
    /// Files or directories.
    pub files: Vec<Key>,
    /// Files that may import others with `@`.
    pub instructions: Vec<Key>,
    /// Code that the agent loads.
    pub modules: Vec<Key>,
    /// Directories to work in, which only the user's own grant shows.
    pub directories: Vec<Key>,
    /// Files of certificates to trust.
    pub certificates: Vec<Key>,
    pub variables: Vec<Key>,
    /// The mapping of variables that the agent sets for its commands.
    pub environment: Option<Key>,
    /// What stands before and after a file's name, in any text that includes the file.
    pub included: Option<(String, String)>,
}

/// Where settings declare MCP servers. Each has `command`, `args` and `cwd`, or a URL.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Servers {
    pub each: Vec<Key>,
    pub urls: Vec<String>,
    pub env: String,
    pub headers: String,
    /// What a server that is turned off has.
    #[serde(default)]
    pub off: Edits,
    /// How a value refers to the variable `NAME`.
    pub reference: Option<String>,
    /// Without `reference`: the list of variables that a server inherits, and the mapping from headers to variables.
    pub env_variables: Option<String>,
    pub header_variables: Option<String>,
}

/// An option of the agent's, or a variable, whose value names something.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Argument {
    pub names: Vec<String>,
    pub takes: Takes,
    /// Whether every word up to the next option is a value.
    #[serde(default)]
    pub many: bool,
    /// What parts several values in one word.
    pub separator: Option<char>,
    /// What may stand before a file's name.
    pub prefix: Option<char>,
    /// For settings: the profile's file that has the same keys.
    pub like: Option<ProfilePath>,
    /// For `Takes::Setting`: the key that the value is for.
    pub key: Option<Key>,
    /// Whether its settings beat the project's.
    #[serde(default)]
    pub overrides: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Takes {
    /// A file or a directory to read.
    Path,
    /// The same, with rules that hold the agent back.
    Rules,
    /// One more directory to work in.
    Directory,
    /// The directory to work in.
    Workspace,
    /// A file to write.
    Output,
    /// A file of settings, or their JSON.
    Settings,
    /// `key=value` in TOML, or the value alone.
    Setting,
}

impl Takes {
    pub fn is_settings(self) -> bool {
        matches!(self, Self::Settings | Self::Setting)
    }
}

/// The keys that hold the rules of the agent's own sandbox.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct SandboxRules {
    pub deny_read: Vec<Key>,
    pub deny_write: Vec<Key>,
    pub allow_hosts: Vec<Key>,
    pub deny_hosts: Vec<Key>,
    /// The values that make the workspace read-only.
    pub read_only: BTreeMap<Key, String>,
}

/// How the sessions of one project are told from the others.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sessions {
    pub directory: ProfilePath,
    pub by: ProjectMark,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProjectMark {
    /// A directory is named after the project's path, with `-` for all but letters and digits.
    Name,
    /// A directory has the project's path in this file.
    File(String),
    /// A file's first line is JSON, with the project's path at this key.
    FirstLine(Key),
}

/// Hosts at which the login also opens the user's other accounts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connectors {
    /// For `agent.mcp`.
    pub name: String,
    pub hosts: Vec<String>,
    /// The variables that may hold the login's token.
    pub keys: Vec<String>,
}
