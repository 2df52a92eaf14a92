//! One layer of policy, as it is written.
//!
//! The parser, the JSON Schema and the output of `import` are all derived from these types, so they cannot drift apart.
//! The doc comments are what an editor shows.

use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use super::forms::{Either, Named, OneOrMore, Pushes};
use super::values::{Cpus, Size, Time, Value};
use super::{At, Base, Engine, History, HostPort, Login, NetworkMode, Publish, WorkspaceMode};
use crate::error::{Context, Result};

pub type List<T> = Vec<At<T>>;
pub type Scalar<T> = Option<At<T>>;

/// What a command run by sandbox-run may reach. Every key is optional.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "sandbox-run policy")]
pub struct Document {
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// The version of the policy format.
    #[schemars(range(min = 1, max = 1))]
    pub version: Scalar<u64>,
    /// Built-in policies, or files relative to this one, that this policy lies on top of.
    pub extends: OneOrMore,
    /// The directory that the command works in.
    pub workspace: Workspace,
    /// What else of the host's files it sees.
    pub filesystem: Filesystem,
    /// Credential stores, and secrets that never enter.
    pub credentials: Credentials,
    /// What goes into the private home, and what comes out of it.
    pub home: Home,
    /// The environment, which starts nearly empty.
    pub env: Env,
    /// What it may reach over the network.
    pub network: Network,
    /// What git may have done outside, with your own credentials.
    pub git: Git,
    /// Limits on the whole process tree.
    pub limits: Limits,
    /// The agent's profile and login.
    pub agent: Agent,
    /// What the work needs, and what must be out of reach. A miss stops the launch.
    pub expect: Expect,
    /// How the sandbox is built.
    pub engine: Scalar<Engine>,
    /// Let the command start a sandbox of its own.
    pub nested: Scalar<bool>,
    /// Show the caller as this user id.
    #[schemars(range(max = 4294967294u32))]
    pub uid: Scalar<u32>,
    /// Also refuse hard links to protected files, and protected paths in git history.
    pub audit: Scalar<bool>,
    /// A policy for each role, laid on top when --role selects it.
    pub roles: Named<Document>,
}

impl Document {
    /// The document as JSON, less the keys that say nothing.
    pub fn to_json(&self) -> Result<serde_json::Value> {
        let mut json = serde_json::to_value(self).context("cannot write the policy as JSON")?;
        prune(&mut json, false);
        Ok(json)
    }

    pub fn schema() -> serde_json::Value {
        // A default here is only an unset key, which an editor should not offer as a value.
        let for_editors = RecursiveTransform(|schema: &mut Schema| {
            schema.remove("default");
            // In YAML, a section or a list whose entries are commented out is null.
            let may_be_empty = schema.get("required").is_none() && schema.get("minItems").is_none();
            if let Some(kind) =
                schema.get_mut("type").filter(|kind| may_be_empty && (**kind == "object" || **kind == "array"))
            {
                *kind = serde_json::json!([kind, "null"]);
            }
        });
        SchemaSettings::draft07().with_transform(for_editors).into_generator().into_root_schema_for::<Self>().into()
    }
}

/// An empty role still declares its name.
fn prune(json: &mut serde_json::Value, is_roles: bool) {
    use serde_json::Value::{Array, Null, Object};
    match json {
        Array(items) => items.iter_mut().for_each(|item| prune(item, false)),
        Object(entries) => entries.retain(|key, value| {
            prune(value, !is_roles && key == "roles");
            // An empty list of mutations or branches allows none.
            let says_none = (key == "mutations" || key == "push") && value.is_array();
            is_roles
                || says_none
                || !(*value == Null || *value == Array(Vec::new()) || *value == Object(Default::default()))
        }),
        _ => {}
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {
    /// Relative to the current directory. The default is the enclosing git worktree, else the current directory.
    pub path: Scalar<PathBuf>,
    /// Work in place, read only, or work on a private copy.
    pub mode: Scalar<WorkspaceMode>,
    /// How much git history a copy has.
    pub history: Scalar<History>,
    /// Record the workspace first, for `sandbox-run undo`. The default for an agent that has a role.
    pub snapshot: Scalar<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Filesystem {
    /// Start from the system's directories, or from the whole host, read-only.
    pub base: Scalar<Base>,
    /// An unpacked image that stands in for the system, under a private layer that takes the writes.
    pub rootfs: Scalar<PathBuf>,
    /// Paths or globs that can be read.
    pub allow_read: Paths,
    /// Paths or globs that can be read and written.
    pub allow_write: Paths,
    /// Paths or globs that are hidden.
    pub deny_read: Paths,
    /// Paths or globs that are read-only.
    pub deny_write: Paths,
    /// Roots that no grant can open: answers, graders, other runs.
    pub protected: Paths,
    /// Grants that are shown at another path.
    pub mounts: List<Mount>,
    /// Unix sockets of the host that can be connected to.
    pub sockets: Paths,
    /// Device nodes, or "gpu".
    pub devices: List<PathBuf>,
}

pub type Paths = List<Either<PathEntry>>;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PathEntry {
    /// A path or a glob. A relative one starts at the workspace.
    pub path: PathBuf,
    /// It is no error, and worth no note, if nothing is there.
    #[serde(default, skip_serializing_if = "is_false")]
    pub optional: bool,
    /// Wildcards in the path are plain characters.
    #[serde(default, skip_serializing_if = "is_false")]
    pub literal: bool,
    /// Globs, below the part in front of the first wildcard, that this rule leaves aside.
    #[serde(default)]
    pub except: Vec<String>,
    /// A grant that would be refused, such as one of a credential store, is left out with a note.
    #[serde(default, skip_serializing_if = "is_false")]
    pub best_effort: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path inside.
    pub target: PathBuf,
    /// Whether it can be written.
    #[serde(default, skip_serializing_if = "is_false")]
    pub write: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// More credential stores to hide.
    pub stores: Paths,
    /// Credential stores to show, read-only, on purpose.
    pub allow: Paths,
    /// Variables that the command can use but never see.
    pub secrets: List<Secret>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The caller's variable. Inside it holds a placeholder.
    pub env: String,
    /// The hosts that get the real value.
    #[schemars(length(min = 1))]
    pub hosts: Vec<String>,
    /// Where the value comes from, in place of the caller's variable.
    pub from: Option<SecretSource>,
    /// If there is no value, the command starts without the variable.
    #[serde(default, skip_serializing_if = "is_false")]
    pub optional: bool,
    /// How long a value from a file or a command is used before it is fetched again.
    pub ttl: Option<Time>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["file"]}, {"required": ["command"]}]))]
pub struct SecretSource {
    /// A file that holds the value. It is hidden inside.
    pub file: Option<PathBuf>,
    /// A program that prints the value, and its arguments. It runs outside.
    pub command: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Home {
    /// Private copies of files, with mode 0600.
    pub files: List<HomeFile>,
    /// Host directories, such as package caches, that read warm and take writes privately.
    pub seed: List<Either<Seed>>,
    /// What is copied out of the home after the run.
    pub collect: List<Collect>,
    /// Use a throwaway home, even for an agent.
    pub ephemeral: Scalar<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["source"]}, {"required": ["content"]}]))]
pub struct HomeFile {
    /// Relative to the home.
    pub destination: PathBuf,
    /// The file on the host to copy.
    pub source: Option<PathBuf>,
    /// The file's text, in place of a source.
    pub content: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    /// The directory on the host.
    pub source: PathBuf,
    /// Absolute, or relative to the home. The default is the source's own path.
    pub target: Option<PathBuf>,
    /// It is no error if the source is missing.
    #[serde(default, skip_serializing_if = "is_false")]
    pub optional: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Collect {
    /// Relative to the home.
    pub source: PathBuf,
    /// The path on the host.
    pub destination: PathBuf,
    /// The default is 500.
    pub max_files: Option<NonZeroU64>,
    /// The default is 32M.
    pub max_bytes: Option<Size>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Names or globs of the caller's variables that enter.
    pub pass: List<String>,
    /// Variables and their values, taken as written.
    pub set: Named<Value>,
    /// Names or globs that do not enter.
    pub drop: List<String>,
    /// Pass the caller's whole environment.
    pub inherit: Scalar<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    /// Its own loopback, listed hosts, any public address, or the host's network unfiltered.
    pub mode: Scalar<NetworkMode>,
    /// A name, *.name, IP or CIDR, each with an optional :port.
    pub allow: List<String>,
    /// Hosts that are refused, whatever allows them.
    pub deny: List<String>,
    /// The only requests that their hosts get: "GET,HEAD api.example.com/repos/acme/**".
    pub allow_requests: List<Either<RequestRule>>,
    /// Requests that are refused, whatever allows them.
    pub deny_requests: List<Either<RequestRule>>,
    /// Ports of the host's loopback that appear on the sandbox's: PORT or "OUTER:INNER".
    pub host_ports: List<HostPort>,
    /// Ports of the sandbox that appear on the host's loopback: PORT or "OUTER:INNER". OUTER 0 takes a free one.
    pub publish: List<Publish>,
    /// An allowed name may lead to this machine only if that address is allowed too.
    pub local_by_address: Scalar<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestRule {
    /// The default is every method.
    #[serde(default, deserialize_with = "some_methods", skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// As in `allow`.
    pub host: String,
    /// `*` stands for part of a name, and `**` for any number of names. The default is every path.
    pub path: Option<String>,
    /// On a GraphQL path: the only mutations that may run, or in a deny those that may not.
    pub mutations: Option<Vec<String>>,
    /// What they may act on. Only `git.forge` sets it.
    #[serde(skip)]
    pub subjects: Option<serde_json::Value>,
}

/// Other empty lists mean none, so this one must not pass for all.
fn some_methods<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let methods = Some(Vec::deserialize(from)?).filter(|methods| !methods.is_empty());
    methods.ok_or_else(|| serde::de::Error::custom("name a method, or leave `methods` out for all of them"))
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Git {
    /// Fetch from this repository's remotes.
    pub fetch: Scalar<bool>,
    /// Fetch, and push: true for every branch but the default, or globs of branches. It replaces a lower layer's.
    pub push: Option<Pushes>,
    /// Let this forge's CLI read the repository, and open and comment on pull requests: "github" or "none".
    pub forge: Scalar<String>,
    /// Sign commits and tags with your key.
    pub sign: Scalar<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    /// Memory, with no swap. Units are binary.
    pub memory: Scalar<Size>,
    /// Cores.
    pub cpus: Scalar<Cpus>,
    /// Processes and threads.
    pub pids: Scalar<NonZeroU64>,
    /// Time on the clock. A bare number counts seconds.
    pub timeout: Scalar<Time>,
    /// Requests that carry a brokered key.
    pub requests: Scalar<NonZeroU64>,
    /// Refuse to run where limits could only be sampled.
    pub require_cgroup: Scalar<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Agent {
    /// A profile's name, or "none". By default the command's name decides.
    pub name: Scalar<String>,
    /// Placeholders, a private copy, or the role's own login.
    pub login: Scalar<Login>,
    /// Show the user's shared instructions, settings, skills and plugins.
    pub share_config: Scalar<bool>,
    /// Tell the agent that the workspace is trusted.
    pub trust_workspace: Scalar<bool>,
    /// The user's MCP servers that get their hosts, tokens and package caches: names, or "all".
    pub mcp: List<String>,
    /// Let the role read this project's sessions and memory from the host.
    pub share_history: Scalar<bool>,
    /// Tell the agent what it can reach and how to ask for more. By default, on a terminal.
    pub briefing: Scalar<bool>,
    /// Let the model's provider search, fetch and call remote servers for it.
    pub hosted_tools: Scalar<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// Paths that must be readable.
    pub read: List<PathBuf>,
    /// Paths that must be writable.
    pub write: List<PathBuf>,
    /// Hosts that must be allowed.
    pub hosts: List<String>,
    /// Paths that must be out of reach.
    pub denied: List<PathBuf>,
}

fn is_false(value: &bool) -> bool {
    !value
}
