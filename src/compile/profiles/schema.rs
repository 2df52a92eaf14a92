//! The schema of a profile. `docs/profiles.md` describes every key.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::carried::{Argument, Connectors, Names, SandboxRules, Servers, Sessions};
use crate::plan::login::Broker;
use crate::sys::settings::Key;
use crate::text::shown;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    pub version: Option<u32>,
    pub footprint: Footprint,
    #[serde(default)]
    pub untested: bool,
    /// Where the agent's own installer puts it, if that is in a store.
    #[serde(default)]
    pub installed: Vec<ProfilePath>,
    /// The user's instructions and extensions, shown read-only.
    #[serde(default)]
    pub shared: Vec<ProfilePath>,
    /// Files that are shown like those that the config names, so not if they hold a secret.
    #[serde(default)]
    pub screened: Vec<ProfilePath>,
    /// Shared directories that the agent has to write in. Its writes end with the run.
    #[serde(default)]
    pub seeded: Vec<ProfilePath>,
    /// Those directories in or among `seeded` that a role has of its own, with the host's entries shown in them.
    #[serde(default)]
    pub extended: Vec<ProfilePath>,
    /// The shared files, and directories of Markdown files, that may import others with `@`.
    #[serde(default)]
    pub instructions: Vec<ProfilePath>,
    /// The user's instructions, in the order in which the agent looks for them. The briefing follows the first that
    /// exists, or is the last.
    #[serde(default)]
    pub briefed: Vec<ProfilePath>,
    /// The names of instructions that the agent also reads in the directories above the workspace.
    #[serde(default)]
    pub inherited: Vec<String>,
    /// The shared config that holds the agent back. No run starts without it.
    #[serde(default)]
    pub safety: Vec<ProfilePath>,
    /// What no config can name into view, besides logins, settings, `history` and `per_run`.
    #[serde(default)]
    pub private: Vec<ProfilePath>,
    pub sessions: Option<Sessions>,
    #[serde(default)]
    pub arguments: Vec<Argument>,
    pub connectors: Option<Connectors>,
    /// Directories that no two runs may have in common.
    #[serde(default)]
    pub per_run: Vec<ProfilePath>,
    /// The directories that a role keeps even without mounts.
    #[serde(default)]
    pub history: Vec<ProfilePath>,
    /// Settings and logins that the agent renames a new file over, after following a link. No mount point allows that.
    #[serde(default)]
    pub linked: Vec<ProfilePath>,
    #[serde(default)]
    pub env: Env,
    /// Arguments that turn the agent's own sandbox on, whatever its settings say.
    #[serde(default)]
    pub sandbox_arguments: Vec<String>,
    #[serde(default)]
    pub apis: Vec<Api>,
    #[serde(default)]
    pub telemetry: Vec<String>,
    #[serde(default)]
    pub settings: Vec<Settings>,
    /// For the first login file.
    pub broker: Option<Broker>,
}

impl Profile {
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        let brokered = self.broker.iter().flat_map(|broker| broker.hosts.iter().chain([&broker.url]));
        let connected = self.connectors.iter().flat_map(|connectors| &connectors.hosts);
        self.apis.iter().flat_map(|api| &api.hosts).chain(&self.telemetry).chain(brokered).chain(connected)
    }

    /// The config that is shown as it is.
    pub fn shown(&self) -> impl Iterator<Item = &ProfilePath> {
        self.shared.iter().chain(&self.seeded)
    }

    /// The settings file whose keys an argument has.
    pub fn like(&self, argument: &Argument) -> Option<&Settings> {
        self.settings.iter().find(|spec| Some(&spec.path) == argument.like.as_ref())
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &String> {
        let Env { pass, set, sandbox_off, .. } = &self.env;
        let of_apis = self.apis.iter().flat_map(|api| api.keys.iter().chain(&api.base_urls));
        let mover = self.footprint.moved_by.iter().map(|mover| &mover.variable);
        pass.iter().chain(set.keys()).chain(sandbox_off.keys()).chain(of_apis).chain(mover)
    }
}

/// What every run has to know of every agent.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Footprint {
    pub commands: Vec<String>,
    pub directory: ProfilePath,
    pub moved_by: Option<DirectoryVariable>,
    #[serde(default)]
    pub logins: Vec<ProfilePath>,
    /// What else is hidden, besides the directory.
    #[serde(default)]
    pub stores: Vec<ProfilePath>,
    /// The variables by which a child would pass for its parent's session.
    #[serde(default)]
    pub identity: Vec<String>,
}

/// The variable that moves the agent's directory.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectoryVariable {
    pub variable: String,
    /// The directory's name, if the variable names its parent.
    pub below: Option<String>,
    /// Files in the home that then lie in the directory.
    #[serde(default)]
    pub along: Vec<ProfilePath>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Env {
    pub pass: Vec<String>,
    /// The starts of more names to pass.
    pub families: Vec<String>,
    /// The starts of all the agent's names. One that does not pass gets a note, unless it is `ignored`.
    pub own: Vec<String>,
    pub ignored: Vec<String>,
    pub set: BTreeMap<String, String>,
    pub sandbox_off: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Api {
    pub hosts: Vec<String>,
    /// Variables that name another URL for it.
    pub base_urls: Vec<String>,
    /// Variables that hold a key for it.
    pub keys: Vec<String>,
    /// If set, the hosts are allowed only with one of the keys, or with this entry in the login file.
    pub provider: Option<String>,
    /// What `{region}` in a host stands for. Such an API is used only with one of the keys.
    pub regions: Option<Regions>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Regions {
    #[serde(default)]
    pub variables: Vec<String>,
    #[serde(default)]
    pub settings: Vec<Key>,
    pub default: String,
}

pub type Edits = BTreeMap<Key, Value>;

/// How to make the private copy of one settings file.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub path: ProfilePath,
    /// More files with the same keys.
    #[serde(default)]
    pub also: Vec<ProfilePath>,
    /// The ending of the names of more such files beside it.
    pub variants: Option<String>,
    /// Whether the file is the role's, with the copy merged into it at each launch.
    #[serde(default)]
    pub lasting: bool,
    /// Whether the file is among the shared config, and only read for what it names.
    #[serde(default)]
    pub as_is: bool,
    /// Copied from the host's file, unless `agent.shareConfig` is off.
    #[serde(default)]
    pub shared: Vec<Key>,
    /// Always copied.
    #[serde(default)]
    pub carried: Vec<Key>,
    /// Never copied.
    #[serde(default)]
    pub secret: Vec<Key>,
    /// Variables and headers, which are copied unless their names or values look like a secret's.
    #[serde(default)]
    pub suspect: Vec<Key>,
    /// Keys that hold the agent back. No run starts without a file that has one.
    #[serde(default)]
    pub safety: Vec<Key>,
    #[serde(default)]
    pub names: Names,
    pub mcp: Option<Servers>,
    /// Keys that stand for one of the APIs' variables.
    #[serde(default)]
    pub variables: BTreeMap<Key, String>,
    pub providers: Option<Providers>,
    /// Lists that name API keys by their last characters.
    #[serde(default)]
    pub key_endings: Vec<Key>,
    /// By variable: what to fill in if that is set.
    #[serde(default)]
    pub defaults_with: BTreeMap<String, Edits>,
    #[serde(default)]
    pub set: Edits,
    #[serde(default)]
    pub sandbox_off: Edits,
    /// Files of the workspace whose keys beat `sandbox_off`, the strongest last.
    #[serde(default)]
    pub overridden_by: Vec<String>,
    /// The keys of `sandbox_off` that `env.sandbox_off` holds against any file.
    #[serde(default)]
    pub held_by_env: Vec<Key>,
    /// The administrator's files, whose keys beat all others.
    #[serde(default)]
    pub enforced_by: Vec<PathBuf>,
    #[serde(default)]
    pub sandbox_rules: SandboxRules,
    /// Set for `agent.trustWorkspace`.
    #[serde(default)]
    pub trust: Edits,
    /// Answers given inside that the role keeps, for as long as the host's file has none.
    #[serde(default)]
    pub remembered: Vec<Key>,
    /// Keys of a lasting file that are about one run's processes, and are removed at each launch.
    #[serde(default)]
    pub forgotten: Vec<Key>,
}

/// Where the user's settings declare more APIs.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Providers {
    pub each: Key,
    pub base_url: Key,
    pub key_variable: Key,
}

/// A path in the home, written `~/name`, or in the agent's directory.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct ProfilePath(String);

impl TryFrom<String> for ProfilePath {
    type Error = String;

    fn try_from(mut text: String) -> Result<Self, String> {
        text.truncate(text.trim_end_matches('/').len());
        let spot = Self(text);
        let is_plain = spot.path().components().all(|part| matches!(part, Component::Normal(_)));
        if is_plain && spot.path().file_name().is_some_and(|name| name != "~") {
            Ok(spot)
        } else {
            Err(format!("`{}` lies neither in the home (~/name) nor in the agent's directory (name)", shown(&spot.0)))
        }
    }
}

impl ProfilePath {
    pub fn is_in_home(&self) -> bool {
        self.0.starts_with("~/")
    }

    /// Relative.
    pub fn path(&self) -> &Path {
        Path::new(self.0.strip_prefix("~/").unwrap_or(&self.0))
    }

    /// The directory for whose every entry a `*` on the way stands.
    pub fn starred(&self) -> Option<Self> {
        self.0.split_once("/*/").map(|(parent, _)| Self(parent.into()))
    }

    pub fn filled(&self, name: &str) -> Self {
        Self(self.0.replacen("/*/", &format!("/{name}/"), 1))
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self(self.0.rsplit_once('/').map_or_else(|| name.into(), |(parent, _)| format!("{parent}/{name}")))
    }

    pub fn name(&self) -> &Path {
        Path::new(self.path().file_name().unwrap_or_default())
    }
}
