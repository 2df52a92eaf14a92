//! What a run will do, as plain data, and the questions that it answers.
//!
//! A plan names secrets and never holds one.

pub mod access;
pub mod agent;
pub mod any_path;
pub mod bridge;
mod digest;
pub mod eval;
pub mod image;
pub mod late;
pub mod limits;
pub mod live;
pub mod login;
pub mod network;
pub mod quarantine;
pub mod routes;
pub mod snapshots;
pub mod view;
pub mod walls;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::origin::Origin;
use access::{Access, Authority, Rule};

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    #[serde(with = "any_path")]
    pub command: Vec<OsString>,
    #[serde(with = "any_path")]
    pub cwd: PathBuf,
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    /// `$HOME` inside.
    #[serde(with = "any_path")]
    pub home: PathBuf,
    pub engine: walls::EngineName,
    pub walls: walls::Walls,
    pub nested: bool,
    /// The rules over the host's resolved paths.
    pub access: Access,
    pub env: Vec<Variable>,
    /// The variables that the command would have had, but for the policy's `env.drop`.
    #[serde(with = "any_path")]
    pub dropped_env: Vec<OsString>,
    pub network: network::Network,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<bridge::Bridge>,
    pub agent: agent::AgentPlan,
    pub quarantine: quarantine::Quarantine,
    pub eval: eval::Eval,
    pub snapshots: Option<snapshots::Snapshots>,
    pub limits: limits::Limits,
    pub view: view::View,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<image::Image>,
    pub live: live::Live,
    pub caller: Ids,
    /// The uid that the command sees.
    pub uid: u32,
    pub probes: Vec<Probe>,
    pub late_masks: Vec<late::LateMask>,
    /// Output files that the command could otherwise forge. They are made before the launch, and read-only inside.
    #[serde(with = "any_path")]
    pub reserved: Vec<PathBuf>,
    /// Another tool's state directory for the role. It is made at launch if it is missing.
    #[serde(with = "any_path")]
    pub role_state: Option<PathBuf>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

/// A hidden object on the host, and a place inside where it must not turn up.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    #[serde(with = "any_path")]
    pub inside: PathBuf,
    pub directory: bool,
    pub device: u64,
    pub inode: u64,
}

impl Plan {
    /// The gid that the command sees.
    pub fn gid(&self) -> u32 {
        if self.uid == 0 { 0 } else { self.caller.gid }
    }

    /// Set if the command is root of an image.
    pub fn root(&self) -> Option<&image::Root> {
        self.image.as_ref()?.root.as_ref()
    }

    /// Whether a path lies in a writable tree of the host's, and no rule but a guard narrows it or anything in it.
    pub fn test_for_unrestricted(&self) -> impl Fn(&Path) -> bool {
        let narrowing = self.access.rules().filter(|it| it.effect.restricts() && it.effect != access::Effect::Guard);
        let narrowing = Vec::from_iter(narrowing.map(|rule| rule.path.as_path()));
        move |path| {
            let (holder, on_host) = (path.parent().and_then(|parent| self.view.holder(parent)), self.host_path(path));
            holder.is_some_and(|it| matches!(it.what, view::EntryKind::Host(view::HostTree { write: true, .. })))
                && !narrowing.iter().any(|narrowed| view::below(narrowed, &on_host).is_some())
        }
    }

    /// The same, and the view has nothing of its own there.
    pub fn is_plain(&self, path: &Path) -> bool {
        self.view.entries_below(path).is_empty() && self.test_for_unrestricted()(path)
    }

    /// Where the command finds a workspace copy, if no mount puts that in the workspace's place.
    pub fn moved_workspace(&self) -> Option<&Path> {
        self.eval.copy.as_ref().filter(|copy| copy.is_moved).map(|copy| copy.tree.as_path())
    }

    /// Whether a directory can be listed where there are no mounts. Landlock's right covers all below it too.
    pub fn may_list(&self, directory: &Path) -> bool {
        let is_original = |rule: &Rule| self.eval.copy.is_some() && rule.path == self.workspace;
        let closed = |rule: &Rule| rule.effect.hides() || rule.effect == access::Effect::Private || is_original(rule);
        let is_file = |rule: &Rule| self.probes.iter().any(|probe| probe.path == rule.path && !probe.directory);
        let mut inside = self.access.rules().filter(|rule| view::below(&rule.path, directory).is_some());
        !inside.any(|rule| closed(rule) && !is_file(rule))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Variable {
    #[serde(with = "any_path")]
    pub name: OsString,
    /// Unset for a variable that is taken from the caller at launch, since it may be a secret.
    #[serde(with = "any_path")]
    pub value: Option<OsString>,
    pub authority: Authority,
    pub origin: Origin,
}

/// What the supervisor works out just before the launch, because a plan may not hold it.
#[derive(Default)]
pub struct Staged {
    /// The bytes for each `Content::Staged` file, by its path inside. The last entry for a path wins.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Set on top of the plan's variables.
    pub env: Vec<(OsString, OsString)>,
    /// The empty directory that takes the writes to the image. Resolved.
    pub layer: Option<PathBuf>,
}
