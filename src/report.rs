//! What happened in a run. Paths and hosts are escaped, so they are safe to print.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use crate::sys::process::EXIT_REFUSED;

/// What `--report` writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The version of this format: 1.
    pub version: u32,
    /// The run's ID.
    #[serde(default)]
    pub id: String,
    /// When the runner started, in RFC 3339 and UTC.
    #[serde(default)]
    pub started: String,
    /// The command and its arguments.
    #[serde(default)]
    pub command: Vec<String>,
    /// How the run ended.
    pub outcome: Outcome,
    /// The runner's exit status.
    pub exit_code: u8,
    /// Why the command did not start, or why the runner failed afterwards.
    pub error: Option<String>,
    /// Wall-clock time.
    pub duration_ms: u64,
    /// Identifies the compiled plan. Unset if the policy did not compile.
    pub policy_digest: Option<String>,
    /// `namespaces`, `landlock` or `mounts`. Unset if the policy did not compile.
    pub engine: Option<String>,
    /// The role whose home was used.
    pub role: Option<String>,
    /// The walls that were up.
    pub layers: Layers,
    /// The protected roots and credential stores that were probed from inside before the launch.
    pub probes: Vec<Probe>,
    /// What the process tree used.
    pub usage: Usage,
    /// The hosts that the command asked the proxy for.
    pub network: Vec<HostUse>,
    /// The tools that requests asked the model's provider for, and did not get.
    #[serde(default)]
    pub hosted_tools: Vec<String>,
    /// Denied file accesses, with `--trace` or `--learn`.
    pub denials: Vec<Denial>,
    /// Files that the host would have run later, by their original paths.
    pub quarantined: Vec<String>,
    /// Such files that the command changed in a shadow, and whose changes wait for `sandbox-run guarded`.
    #[serde(default)]
    pub held: Vec<String>,
    /// The ID of the workspace copy, if one was kept.
    pub copy: Option<String>,
    /// Paths that differ in the workspace copy, relative to the workspace.
    pub changed: Vec<String>,
    /// Files that were copied out of the home.
    pub collected: Vec<String>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The command exited by itself.
    Exited,
    /// A signal ended the command.
    Signaled,
    /// The time limit ended the run.
    Timeout,
    /// The memory limit ended the run.
    Memory,
    /// The command never ran.
    #[default]
    NotStarted,
}

/// The walls of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Layers {
    /// The fresh namespaces.
    pub namespaces: Vec<String>,
    /// The kernel's Landlock ABI. Unset if Landlock was left out.
    pub landlock_abi: Option<u32>,
    /// What this kernel's Landlock lacks.
    pub landlock_missing: Vec<String>,
    /// Whether the seccomp filter was on.
    pub seccomp: bool,
    /// How each limit was held: `cgroup` or `sampled`.
    pub limits: BTreeMap<String, String>,
}

/// One attempt to reach a hidden path from inside.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Probe {
    /// The path on the host.
    pub path: String,
    /// Whether the host's object was out of reach.
    pub hidden: bool,
}

/// What the process tree used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// User and system time.
    pub cpu_ms: u64,
    /// Of the whole tree under a memory limit, else of its largest process.
    pub peak_memory_bytes: u64,
}

/// The connections to one host and port.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HostUse {
    /// A name or an address.
    pub host: String,
    /// 0 for a name that was only looked up.
    pub port: u16,
    /// Whether the connections were let through.
    pub allowed: bool,
    /// How many there were.
    pub connections: u64,
}

/// A file access that the plan denied.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// The resolved path.
    pub path: String,
    /// `read` or `write`.
    pub access: String,
    /// The deciding rule.
    pub rule: String,
    /// The smallest flag that would allow it. Unset if there is none, as for a protected root.
    pub fix: Option<String>,
}
