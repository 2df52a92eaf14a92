//! The files that the host would run later, and that are renamed if they appear.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Paths are as the command sees them, and were free of links at launch, their last name aside.
#[derive(Clone, Debug, Default)]
pub struct Quarantine {
    pub files: Vec<Watched>,
    /// The directories that the command can write to, where new repositories are looked for.
    pub roots: Vec<PathBuf>,
    /// The git directories that were there at launch. Their own files are in `files`.
    pub git_dirs: Vec<PathBuf>,
    /// Paths with an `allowWrite` of their own.
    pub lifted: Vec<PathBuf>,
    /// The list in `policies/guarded.json`, relative to a project.
    pub listed: Vec<String>,
    /// The git settings that make git run nothing, as `section.name`.
    pub harmless_settings: Vec<String>,
    /// For a workspace that is a copy, where nothing is guarded or renamed.
    pub held_back: HeldBack,
}

#[derive(Clone, Debug)]
pub struct Watched {
    pub path: PathBuf,
    pub purpose: Purpose,
    pub at_launch: AtLaunch,
}

/// Why a path matters. It decides how soon the path is looked at, and which content is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// On the list in `policies/guarded.json`.
    Listed,
    /// An optional `denyWrite`.
    Denied,
    /// A `.git`, be it a directory or a pointer.
    DotGit,
    GitConfig,
    GitHooks,
    GitCommonDir,
    /// The `gitdir` file of a linked worktree, through which protected roots are found there. Any new one is harmless.
    WorktreePlace,
    /// A link on the way to a guarded path, or what a link in a guarded directory leads to.
    Linked,
}

impl Purpose {
    /// The names in a git directory that decide what git runs.
    pub const IN_GIT_DIR: [(&str, Self); 4] = [
        ("config", Self::GitConfig),
        ("config.worktree", Self::GitConfig),
        ("commondir", Self::GitCommonDir),
        ("hooks", Self::GitHooks),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtLaunch {
    Missing,
    /// It exists, and a read-only mount holds it.
    Held,
    /// It exists and nothing is sure to hold it, so it is compared at exit.
    Unheld,
}

/// The paths that must not come back from a workspace copy. All are relative to the workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldBack {
    pub paths: Vec<OsString>,
    pub lifted: Vec<OsString>,
}

impl HeldBack {
    /// Whether the host would run the file at `path` later. Everything in a `.git` counts.
    pub fn covers(&self, path: &Path) -> bool {
        let is_in = |list: &[OsString], path: &Path| list.iter().any(|other| path == other);
        let deciding = path.ancestors().find(|above| is_in(&self.lifted, above) || is_in(&self.paths, above));
        deciding.is_some_and(|deciding| !is_in(&self.lifted, deciding)) || path.iter().any(|name| name == ".git")
    }

    /// The same for a link, which can also stand in for a directory above such a file.
    pub fn covers_link(&self, path: &Path) -> bool {
        self.covers(path) || self.paths.iter().any(|below| Path::new(below).starts_with(path))
    }
}
