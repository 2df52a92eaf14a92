//! Which of the host's paths the command will be able to write, and where it sees them.

use std::path::{Path, PathBuf};

use crate::compile::inputs::Inputs;
use crate::host::paths::FileKind;
use crate::plan::access::{Access, Effect, Right};
use crate::plan::routes::Route;

pub struct WritablePaths<'a> {
    inputs: &'a Inputs<'a>,
    pub access: &'a Access,
    /// A git directory outside the workspace that is granted for writing.
    pub git_dir: Option<PathBuf>,
}

impl<'a> WritablePaths<'a> {
    pub fn new(inputs: &'a Inputs, access: &'a Access) -> Self {
        Self { inputs, access, git_dir: None }
    }

    /// Whether the command sees a private copy at the own place of `path`.
    pub fn is_copied(&self, path: &Path) -> bool {
        self.inputs.is_copy() && path.starts_with(&self.inputs.workspace)
    }

    /// Whether no mount leads past that copy, to the host's file.
    pub fn is_only_copied(&self, path: &Path) -> bool {
        self.is_copied(path) && !self.inputs.routes(self.access, path, Right::Write).iter().any(Route::reaches_host)
    }

    /// The directories that are granted for writing, the workspace first.
    pub fn roots(&self) -> Vec<&Path> {
        let grants = self.access.rules().chain(self.inputs.aliases.iter().map(|alias| &alias.grant));
        let mut roots: Vec<_> =
            grants.filter(|rule| rule.effect == Effect::AllowWrite).map(|rule| &*rule.path).collect();
        roots.retain(|root| self.inputs.paths.kind(root) == FileKind::Directory && self.inside(root).is_some());
        roots.sort_by_key(|&root| (root != self.inputs.workspace, root));
        roots.dedup();
        roots
    }

    /// Where the command can write the resolved path `path`, if it can. The host's own file comes before a copy.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        let routes = self.inputs.routes(self.access, path, Right::Write);
        let by_git_dir = || {
            self.git_dir.as_ref().filter(|dir| path.starts_with(dir))?;
            let is_denied = self.access.decide(path, Right::Write).rule.is_some_and(|rule| rule.effect.restricts());
            (!is_denied).then(|| path.into())
        };
        routes.into_iter().min_by_key(|route| !route.reaches_host()).map(|route| route.inside).or_else(by_git_dir)
    }
}
