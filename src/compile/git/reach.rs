//! Which of the host's paths the command will be able to write, and where it sees them.

use std::path::{Path, PathBuf};

use crate::compile::draft::Inputs;
use crate::host::paths::Kind;
use crate::plan::access::{Access, Effect, Right, Rule};
use crate::policy::{WorkspaceMode, or_default};

pub struct Reach<'a> {
    inputs: &'a Inputs<'a>,
    pub access: &'a Access,
    /// A git directory outside the workspace that is granted for writing.
    pub git_dir: Option<PathBuf>,
    /// The grant on each writable mount's source, and its target.
    mounts: Vec<(Rule, &'a Path)>,
}

impl<'a> Reach<'a> {
    pub fn new(inputs: &'a Inputs, access: &'a Access) -> Self {
        let writable = inputs.policy.filesystem.mounts.iter().filter(|mount| mount.write);
        let mounts = writable.map(|mount| {
            let source = inputs.resolve(&mount.source).path;
            (Rule::user(source, Effect::AllowWrite, &mount.origin), mount.target.as_path())
        });
        Self { inputs, access, git_dir: None, mounts: mounts.collect() }
    }

    /// Whether the command sees a private copy in place of `path`.
    pub fn is_copied(&self, path: &Path) -> bool {
        or_default(&self.inputs.policy.workspace.mode) == WorkspaceMode::Copy
            && path.starts_with(&self.inputs.workspace)
    }

    /// The directories that are granted for writing, the workspace first.
    pub fn roots(&self) -> Vec<&Path> {
        let grants = self.access.rules().chain(self.mounts.iter().map(|(grant, _)| grant));
        let mut roots: Vec<_> =
            grants.filter(|rule| rule.effect == Effect::AllowWrite).map(|rule| &*rule.path).collect();
        roots.retain(|root| self.inputs.paths.kind(root) == Kind::Directory && self.inside(root).is_some());
        roots.sort_by_key(|&root| (root != self.inputs.workspace, root));
        roots.dedup();
        roots
    }

    /// Where the command can write the resolved path `path`, if it can.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        let decision = self.access.decide(path, Right::Write);
        let is_denied = decision.rule.is_some_and(|rule| !rule.effect.grants() && rule.effect != Effect::Private);
        if decision.allowed || !is_denied && self.git_dir.as_ref().is_some_and(|dir| path.starts_with(dir)) {
            return Some(path.into());
        }
        self.mounts.iter().find_map(|(grant, target)| {
            let below = path.strip_prefix(&grant.path).ok()?;
            let allowed = self.access.decide_with(Some(grant), path, Right::Write).allowed;
            allowed.then(|| self.inputs.workspace.join(target).iter().chain(below).collect())
        })
    }
}
