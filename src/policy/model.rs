//! The layers of a policy, merged.
//!
//! `~` and `${VAR}` are expanded. A path that is still relative starts at the workspace.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::RequestRule;
use super::forms::Either;
use super::values::Push;
use crate::origin::{Origin, Sourced};

/// A scalar that a layer may leave unset.
pub type Setting<T> = Option<Sourced<T>>;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub workspace: Workspace,
    pub filesystem: Filesystem,
    pub credentials: Credentials,
    pub home: Home,
    pub env: Env,
    pub network: Network,
    pub git: Git,
    pub limits: Limits,
    pub agent: Agent,
    pub expect: Expect,
    pub engine: Setting<Engine>,
    pub nested: Setting<bool>,
    pub uid: Setting<u32>,
    pub audit: Setting<bool>,
    /// The entries of all lists together.
    pub rule_count: usize,
    /// The role named with `--role`. Its layer is merged in.
    pub role: Option<String>,
    /// Every role that the layers declare.
    pub declared_roles: Vec<String>,
    /// The files that the layers were read from, as absolute paths. They are never writable inside.
    pub files: Vec<PathBuf>,
    /// The layers say nothing but what their roles do, so a run must select one.
    pub needs_role: bool,
    /// Another tool's state directory for the role. It is made at launch if it is missing.
    pub role_state: Option<PathBuf>,
    /// Holds the harness runtime dirs in place of the role's own `harness/`.
    pub harness_root: Option<PathBuf>,
    pub fallback: Option<Fallback>,
    pub notes: Vec<String>,
    /// The one among them that says that the project's policy, and so its denies, are not loaded.
    pub unloaded: Option<String>,
    /// For each key of another tool's file: the key, and how it was treated.
    pub treatments: Vec<(String, String)>,
}

impl Policy {
    pub fn note_unloaded(&mut self, note: String) {
        self.notes.push(note.clone());
        self.unloaded = Some(note);
    }
}

/// What another tool's role does on a host without user namespaces.
#[derive(Clone, Debug)]
pub struct Fallback {
    /// Whether it may run on the Landlock engine without being told to.
    pub is_allowed: bool,
    /// The file that exists while its last launch was on that engine.
    pub marker: PathBuf,
    /// What the host said, once it has refused.
    pub reason: Option<String>,
}

/// A path, or a glob below one.
#[derive(Clone, Debug, PartialEq)]
pub struct PathRule {
    /// The whole path, or the part in front of the first wildcard. Empty means the workspace.
    pub path: PathBuf,
    pub glob: Option<Glob>,
    pub optional: bool,
    /// A grant that would be refused is left out instead.
    pub best_effort: bool,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    /// Anchored at the rule's path: `*.pem` has become `**/*.pem`. A trailing `/` matches directories only.
    pub pattern: String,
    /// The part below the rule's path as it was written, which also names a file if one has just that name (`[id]`).
    pub literal: PathBuf,
    /// Anchored patterns for files that do not match, and directories that are not entered.
    pub except: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Workspace {
    /// Absolute.
    pub path: Setting<PathBuf>,
    pub mode: Setting<WorkspaceMode>,
    pub history: Setting<History>,
    pub snapshot: Setting<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceMode {
    #[default]
    Write,
    Read,
    Copy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum History {
    #[default]
    All,
    Head,
}

#[derive(Clone, Debug, Default)]
pub struct Filesystem {
    pub base: Setting<Base>,
    pub rootfs: Setting<PathBuf>,
    pub allow_read: Vec<PathRule>,
    pub allow_write: Vec<PathRule>,
    pub deny_read: Vec<PathRule>,
    pub deny_write: Vec<PathRule>,
    pub protected: Vec<PathRule>,
    pub mounts: Vec<Mount>,
    pub sockets: Vec<PathRule>,
    pub devices: Vec<Sourced<Device>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    #[default]
    System,
    Host,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub write: bool,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    Gpu,
    Node(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub stores: Vec<PathRule>,
    pub allow: Vec<PathRule>,
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub env: String,
    pub hosts: Vec<String>,
    pub source: SecretSource,
    pub optional: bool,
    pub ttl: Option<Duration>,
    pub origin: Origin,
}

impl Secret {
    pub fn of_variable(env: String, hosts: Vec<String>, origin: Origin) -> Self {
        Self { env, hosts, source: SecretSource::Env, optional: false, ttl: None, origin }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecretSource {
    Env,
    File(String),
    /// Never empty.
    Command(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Home {
    pub files: Vec<HomeFile>,
    pub seed: Vec<Seed>,
    pub collect: Vec<Collect>,
    pub ephemeral: Setting<bool>,
}

#[derive(Clone, Debug)]
pub struct HomeFile {
    /// Relative to the home, with no `..`.
    pub destination: PathBuf,
    pub from: HomeFileSource,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum HomeFileSource {
    File(PathBuf),
    Content(String),
}

#[derive(Clone, Debug)]
pub struct Seed {
    pub source: PathBuf,
    /// Absolute, or relative to the home. Unset means the source's own path.
    pub target: Option<PathBuf>,
    pub optional: bool,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub struct Collect {
    /// Relative to the home, with no `..`.
    pub source: PathBuf,
    pub destination: PathBuf,
    /// The destination is one even if it does not exist.
    pub is_directory: bool,
    pub max_files: Option<u64>,
    pub max_bytes: Option<u64>,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default)]
pub struct Env {
    /// Names or globs.
    pub pass: Vec<Sourced<String>>,
    /// In layer order: the last value of a name wins.
    pub set: Vec<Sourced<(String, OsString)>>,
    /// Names or globs.
    pub drop: Vec<Sourced<String>>,
    pub inherit: Setting<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub mode: Setting<NetworkMode>,
    /// Host patterns as written. The compiler parses them.
    pub allow: Vec<Sourced<String>>,
    pub deny: Vec<Sourced<String>>,
    pub allow_requests: Vec<Sourced<Either<RequestRule>>>,
    pub deny_requests: Vec<Sourced<Either<RequestRule>>>,
    pub host_ports: Vec<Sourced<HostPort>>,
    pub publish: Vec<Sourced<Publish>>,
    pub local_by_address: Setting<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    None,
    Allowlist,
    Public,
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    /// 0 for any that is free.
    pub outer: u16,
    pub inner: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub outer: u16,
    pub inner: u16,
}

#[derive(Clone, Debug, Default)]
pub struct Git {
    pub fetch: Setting<bool>,
    /// Of the last layer that has the key.
    pub push: Vec<Sourced<Push>>,
    pub forge: Setting<String>,
    pub sign: Setting<bool>,
}

/// Each gives the rule that asks for it.
impl Git {
    pub fn pushes(&self) -> Option<&Origin> {
        self.push.iter().find(|push| push.value != Push::Nothing).map(|push| &push.origin)
    }

    pub fn fetches(&self) -> Option<&Origin> {
        self.pushes().or(self.fetch.as_ref().filter(|fetch| fetch.value).map(|fetch| &fetch.origin))
    }

    pub fn first_grant(&self) -> Option<&Origin> {
        self.fetches().or(self.sign.as_ref().filter(|sign| sign.value).map(|sign| &sign.origin))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// Bytes.
    pub memory: Setting<u64>,
    pub cpus: Setting<f64>,
    pub pids: Setting<u64>,
    pub timeout: Setting<Duration>,
    pub requests: Setting<u64>,
    pub require_cgroup: Setting<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Agent {
    /// A profile's name, or `none`. Unset means that the command's name decides.
    pub name: Setting<String>,
    pub login: Setting<Login>,
    pub share_config: Setting<bool>,
    pub trust_workspace: Setting<bool>,
    pub mcp: Vec<Sourced<String>>,
    pub share_history: Setting<bool>,
    pub briefing: Setting<bool>,
    pub hosted_tools: Setting<bool>,
    /// A built-in policy has set it, so it gives way where it cannot hold.
    pub hosted_tools_is_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Login {
    Broker,
    Copy,
    Own,
}

#[derive(Clone, Debug, Default)]
pub struct Expect {
    pub read: Vec<Sourced<PathBuf>>,
    pub write: Vec<Sourced<PathBuf>>,
    pub hosts: Vec<Sourced<String>>,
    pub denied: Vec<Sourced<PathBuf>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Namespaces,
    Landlock,
    Mounts,
    Auto,
}

/// The value of a setting, or its type's default.
pub fn or_default<T: Copy + Default>(setting: &Setting<T>) -> T {
    setting.as_ref().map(|set| set.value).unwrap_or_default()
}
