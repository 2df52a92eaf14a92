//! What happens in a run, as data. The report and the closing summary are folds of these events.
//!
//! Every string in an event is escaped already, so it is safe to print. None holds a secret.

use serde::{Deserialize, Deserializer, Serialize};

use crate::error::Parts;
use crate::plan::network::Target;
use crate::report::{Denial, Layers, Usage};

/// Where events go. A run has one, which keeps a bounded part of any flood.
pub trait Sink {
    fn emit(&mut self, event: Event);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Event {
    /// The policy compiled. The digest is only worked out for a report.
    Planned {
        engine: String,
        role: Option<String>,
        digest: Option<String>,
    },
    /// A probe reached this hidden path, so the command does not start.
    Exposed {
        path: String,
    },
    /// The command runs behind these walls, and no probe reached the `hidden` paths.
    Started {
        layers: Layers,
        hidden: Vec<String>,
    },
    Guarded(Guarded),
    Mask(Mask),
    Network(Traffic),
    Git(GitUse),
    /// The gateway ended before the run did, or could not start.
    GatewayLost {
        cause: String,
    },
    /// A secret could not be fetched: at launch if it is optional, or again after its `ttl`.
    SecretMissing {
        message: String,
    },
    Denied {
        denial: Denial,
        reason: String,
    },
    /// The same as it happens. `grant` is the path that would allow it, and whether that is for writing.
    JustDenied {
        denial: Denial,
        grant: Option<(String, bool)>,
    },
    Untraced(Untraced),
    Asked {
        flags: String,
        why: String,
    },
    Updated {
        flags: String,
    },
    Exec {
        program: String,
    },
    Limit(Limit),
    /// Every process inside but init is gone.
    Ended {
        ending: Ending,
        usage: Usage,
    },
    Role(Role),
    Copy(WorkspaceCopy),
    Collection(Collection),
    /// The runner failed, before the command or after it.
    Failed {
        error: Parts,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Exited(u8),
    Signaled(u8),
    TimedOut(std::time::Duration),
}

/// What the gateway saw. It reads hostile bytes, so its texts are cut short and escaped as they are read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Traffic {
    Allowed {
        target: Target,
    },
    /// Port 0 stands for a lookup.
    Refused {
        target: Target,
        #[serde(deserialize_with = "printable")]
        reason: String,
        is_telemetry: bool,
        /// What the allowlist lacks for it.
        entry: Option<Target>,
    },
    Request {
        target: Target,
        #[serde(deserialize_with = "printable")]
        method: String,
        #[serde(deserialize_with = "printable")]
        path: String,
        is_allowed: bool,
    },
    /// What the rules have against a request. `rule` is the one that would allow it.
    RequestRefused {
        #[serde(deserialize_with = "printable")]
        request: String,
        #[serde(deserialize_with = "printable")]
        reason: String,
        rule: Option<String>,
    },
    /// A request asked the model's provider for this, in vain.
    HostedTool {
        #[serde(deserialize_with = "printable")]
        name: String,
    },
    /// A request was refused, since this many have carried a key.
    OverLimit {
        limit: u64,
    },
    /// The last rules that the supervisor sent are in force.
    RulesReplaced,
    /// An allowed host could not be reached, or was not trusted.
    Failed {
        target: Target,
        #[serde(deserialize_with = "printable")]
        reason: String,
    },
    /// A request that names no host that can be read.
    Unreadable {
        #[serde(deserialize_with = "printable")]
        reason: String,
    },
    /// A secret's host got the placeholder.
    Unswapped {
        target: Target,
        #[serde(deserialize_with = "printable")]
        reason: String,
    },
}

impl Traffic {
    pub fn failed(target: &Target, reason: impl ToString) -> Self {
        Self::Failed { target: target.clone(), reason: reason.to_string() }
    }
}

fn printable<'de, D: Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    const MOST_CHARACTERS: usize = 1000;
    Ok(crate::text::shown(String::deserialize(text)?.chars().take(MOST_CHARACTERS).collect::<String>()))
}

/// What git inside asked to have done outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitUse {
    pub action: String,
    pub remote: Option<String>,
    pub refs: Vec<String>,
    pub refusal: Option<String>,
}

/// What became of a file that the host would run later.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Guarded {
    /// The command's version waits for the user. `state_dir` is a shell word, and unset for the default.
    Held {
        path: String,
        state_dir: Option<String>,
    },
    /// Git's index has these held versions.
    Staged {
        paths: Vec<String>,
    },
    /// What the command changed in a shadow has reached neither the host nor the state directory.
    NotHeld {
        path: String,
        cause: String,
    },
    /// A later run cannot tell the commits that this one made in the repository from the user's.
    Unrecorded {
        path: String,
        cause: String,
    },
    /// It is left to the quarantine.
    Unshadowed {
        path: String,
        cause: String,
    },
    /// `fix` is the flag that lifts the guard. It is unset if a `denyWrite` rule names the file.
    Quarantined {
        path: String,
        new_name: String,
        replacement: Option<Replacement>,
        fix: Option<String>,
    },
    /// New lines of a `.env` have become comments.
    Commented {
        path: String,
    },
    NotQuarantined {
        path: String,
        cause: String,
    },
    /// What stood there before is not back. The runner sets `saved_as`, if it could write that elsewhere.
    NotRestored {
        path: String,
        cause: String,
        saved_as: Option<String>,
    },
    /// It is not known whether the command changed it, or anything in it.
    Unchecked {
        path: String,
        cause: String,
    },
}

impl Guarded {
    pub fn path(&self) -> &str {
        use Guarded::*;
        match self {
            Held { path, .. } | NotHeld { path, .. } | Unrecorded { path, .. } | Unshadowed { path, .. } => path,
            Quarantined { path, .. } | Commented { path } | NotQuarantined { path, .. } => path,
            NotRestored { path, .. } | Unchecked { path, .. } => path,
            Staged { paths } => paths.first().map_or("", String::as_str),
        }
    }
}

/// What took the place of a quarantined file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Replacement {
    Original,
    HarmlessSettings,
    /// The same text, with the lines that would run something as comments.
    Commented,
}

/// A mount that was made during the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Mask {
    /// A denied path that was missing at launch is hidden.
    Appeared { path: String },
    /// No event told of the change, so it waited for a periodic check.
    Delayed { path: String, cause: String },
}

/// What `--trace` missed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Untraced {
    Stopped { cause: String },
    Overflow { recorded: usize },
    UnreadableMemory { calls: u64 },
}

/// `resource` is a key of the policy's `limits`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Limit {
    /// Before the launch: no cgroup holds these limits.
    Sampled {
        resources: Vec<String>,
        reason: String,
    },
    Held {
        resource: String,
        method: String,
    },
    Measured {
        usage: Usage,
    },
    ForkRefused {
        limit: u64,
    },
    KilledOverTasks {
        limit: u64,
    },
    KilledOverMemory {
        limit: u64,
    },
    KilledUnsampled {
        cause: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Role {
    /// A file of the role's could not be read at launch.
    SettingsUnread {
        path: String,
        cause: String,
    },
    AnswersLost {
        path: String,
        cause: String,
    },
    PluginsLost {
        path: String,
        cause: String,
    },
    LoginRefreshed {
        path: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum WorkspaceCopy {
    /// The caller cannot read these paths.
    Lacks { paths: Vec<String> },
    /// It could not be compared with the workspace.
    Kept { id: String },
    /// `state_dir` is a shell word, and unset for the default.
    Changed {
        id: String,
        paths: Vec<String>,
        has_commits: bool,
        #[serde(default)]
        only_git_state: bool,
        state_dir: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "kebab-case")]
pub enum Collection {
    Collected { path: String },
    Empty { source: String },
    NotRegular { paths: Vec<String> },
    Denied { paths: Vec<String> },
    Guarded { paths: Vec<String> },
}
