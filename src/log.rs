//! A run's events, as `sandbox-run logs --json` and `--events` give them: one JSON object on each line.
//!
//! Their texts are escaped, so they are safe to print. None holds a secret, a query string, a body, or a command's
//! arguments.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::Outcome;

/// One thing that happened in a run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// The version of this format: 1.
    pub version: u32,
    /// In RFC 3339 and UTC.
    pub time: String,
    /// The run's ID.
    pub run: String,
    /// What happened.
    #[serde(flatten)]
    pub kind: Kind,
}

/// What an event tells of.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Kind {
    /// The sandbox is ready. `program` is the command's first word.
    #[non_exhaustive]
    Started { name: Option<String>, role: Option<String>, workspace: String, program: Option<String> },
    /// The command dialled a host. Port 0 stands for a name that was only looked up.
    #[non_exhaustive]
    Connection { host: String, port: u16, allowed: bool, reason: Option<String> },
    /// An HTTP request that the gateway read: a plain one, or one to a host that gets a secret.
    #[non_exhaustive]
    Request { host: String, port: u16, allowed: bool, method: String, path: String },
    /// Git asked for a `fetch`, `push`, `lfs-download`, `lfs-upload` or `sign`. `refs` has the first 20 of a push.
    #[non_exhaustive]
    Git { action: String, remote: Option<String>, refs: Vec<String>, allowed: bool, reason: Option<String> },
    /// A file access was denied, under `--trace`. `access` is `read` or `write`.
    #[non_exhaustive]
    Denied { path: String, access: String, rule: String, fix: Option<String> },
    /// The command asked for more.
    #[non_exhaustive]
    Asked { flags: String, why: String },
    /// The rules were changed.
    #[non_exhaustive]
    Updated { flags: String },
    /// Another command was started in the sandbox.
    #[non_exhaustive]
    Exec { program: String },
    /// Something became of a file that the host would run later.
    #[non_exhaustive]
    Guarded { path: String, message: String },
    /// A limit was reached: `memory`, `pids`, `timeout`, `requests`, or `events` for that of this stream.
    #[non_exhaustive]
    Limit { resource: String, message: String },
    /// The run is over, with the first lines of its closing summary. One that was killed has no such event.
    #[non_exhaustive]
    Ended { outcome: Outcome, exit_code: u8, error: Option<String>, summary: Vec<String> },
}
