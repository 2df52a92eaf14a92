//! The layout of a git repository, read without running git.

use std::path::{Path, PathBuf};

use super::paths::Resolver;

/// All paths are resolved.
#[derive(Clone, Debug)]
pub struct Repository {
    pub worktree: PathBuf,
    /// Unset if `.git` is a pointer to a directory that does not point back.
    pub git_dir: Option<PathBuf>,
    pub common_dir: Option<PathBuf>,
}

impl Repository {
    /// The repository whose worktree holds `directory`.
    pub fn enclosing(directory: &Path, paths: &Resolver) -> Option<Self> {
        let worktree = directory.ancestors().find(|dir| paths.kind(&dir.join(".git")).exists())?;
        Some(Self { worktree: worktree.into(), git_dir: None, common_dir: None })
    }
}
