//! What the compiler's stages read, and what they add to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::{Resolved, Resolver};
use crate::host::second_mounts::SecondMounts;
use crate::origin::Origin;
use crate::plan::Variable;
use crate::plan::access::{Access, Authority, Opens, Right};
use crate::plan::routes::{Route, Routes};
use crate::plan::view::{Alias, Content};
use crate::plan::walls::EngineName;
use crate::policy::{Policy, WorkspaceMode, or_default};

/// Which of some paths a commit in a git directory holds. It takes a sandbox, and the compiler starts none itself.
pub type HistorySearch = fn(EngineName, &Path, &[&Path]) -> crate::error::Result<Option<usize>>;

/// What is settled before the first stage runs.
pub struct Inputs<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
    pub paths: &'a Resolver,
    pub mounts: &'a SecondMounts,
    /// The policy's mounts and seeds, before any is checked.
    pub aliases: Vec<Alias>,
    /// Empty when a policy is only being asked about.
    pub command: &'a [OsString],
    pub search_history: HistorySearch,
    /// Resolved.
    pub workspace: PathBuf,
    /// The repository whose worktree is, or holds, the workspace.
    pub repository: Option<Repository>,
    /// Every path of the caller's homes on the host. Resolved.
    pub homes: Vec<PathBuf>,
    /// `$HOME` inside. Resolved.
    pub home: PathBuf,
    /// The root of our state, which holds `roles/` and `copies/`. Resolved; it may not exist yet.
    pub state_dir: Option<PathBuf>,
    /// Where a run may have planted links, for the stages that come before the access tree. A glob counts as its base.
    pub write_roots: Vec<PathBuf>,
}

impl Inputs<'_> {
    /// Resolves a path of the policy's, which starts at the workspace if it is relative.
    pub fn resolve(&self, path: &Path) -> Resolved {
        self.paths.resolve(&self.workspace.join(path))
    }

    pub fn is_copy(&self) -> bool {
        or_default(&self.policy.workspace.mode) == WorkspaceMode::Copy
    }

    /// The open routes to the host's file at the resolved `path`, by any of its paths.
    pub fn routes<'r>(&'r self, access: &'r Access, path: &Path, right: Right) -> Vec<Route<'r>> {
        let routes = Routes { access, aliases: &self.aliases, copied: self.is_copy().then_some(&self.workspace) };
        let paths = self.mounts.all_paths(path);
        paths.iter().flat_map(|path| routes.to(path, right)).filter(|route| route.decision.allowed).collect()
    }
}

/// What the stages ask for, beyond the policy's own rules. Host paths are absolute and may go through links.
#[derive(Default)]
pub struct Draft {
    pub grants: Vec<AutomaticGrant>,
    /// Existing files that the host runs later. They become read-only, and cannot be moved.
    pub guards: Vec<(PathBuf, Origin)>,
    /// Agents' config that a link leads to, in a write root.
    pub agent_config: Vec<PathBuf>,
    /// Agents' directories and logins: credential stores that the workspace may lie strictly inside.
    pub agent_stores: Vec<PathBuf>,
    /// More credential stores.
    pub stores: Vec<PathBuf>,
    pub placements: Vec<Placement>,
    /// The policy's `env.set` and `env.drop` beat these.
    pub env: Vec<Variable>,
    /// Names that never pass from the caller, whatever the policy says.
    pub withheld_env: Vec<String>,
    pub notes: Vec<String>,
    pub git: super::git::Survey,
}

/// A host path shown at its own place, with the links that lead to it.
///
/// It is dropped if it is missing or denied, or if a link in a write root leads to it.
pub struct AutomaticGrant {
    pub path: PathBuf,
    pub write: bool,
    /// `Opens::Stores` for the agent's own installation.
    pub opens: Opens,
    pub origin: Origin,
}

/// Something shown at a path inside. Missing parents are made, unless that would write to the user's tree.
pub struct Placement {
    pub target: PathBuf,
    pub what: Placed,
    pub origin: Origin,
}

pub enum Placed {
    /// A directory of the role's, writable. It is resolved, and exists by launch. Mount points are made in it,
    /// and a link that stands where one belongs is removed.
    RoleDirectory(PathBuf),
    /// The user's shared config, read-only. It may lie in an agent's directory; any other seal or deny is carved out.
    Shared(PathBuf),
    /// As `Shared`, for a directory that takes writes privately.
    SharedSeed(PathBuf),
    /// An empty directory in memory, for this run alone.
    PrivateDirectory,
    /// A 0600 file in memory. On a role's directory or the host's it is a mount point, so renaming over it fails.
    File { content: Content, writable: bool },
    /// A symbolic link with this text. In a role's directory it replaces whatever file is there.
    Link(PathBuf),
}

impl Draft {
    pub fn place(&mut self, target: impl Into<PathBuf>, what: Placed, origin: Origin) {
        self.placements.push(Placement { target: target.into(), what, origin });
    }

    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>, origin: Origin) {
        self.env.push(Variable {
            name: name.into(),
            value: Some(value.into()),
            authority: Authority::Automatic,
            origin,
        });
    }

    /// Passes the caller's value, if there is one.
    pub fn pass_env(&mut self, name: impl Into<OsString>, origin: Origin) {
        self.env.push(Variable { name: name.into(), value: None, authority: Authority::Automatic, origin });
    }
}
