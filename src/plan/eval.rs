//! The workspace copy, and what is collected from the home.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::access::Rule;
use super::any_path;

/// The directory in our state that holds the copies, each under its ID.
pub const COPIES: &str = "copies";

/// The directory of a copy that stands in for the workspace.
pub const TREE: &str = "tree";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Eval {
    pub copy: Option<WorkspaceCopy>,
    pub collect: Vec<Collect>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkspaceCopy {
    /// Resolved, and made at launch.
    #[serde(with = "any_path")]
    pub tree: PathBuf,
    /// Whether the command finds it at `tree`, and not at the workspace's path.
    #[serde(skip)]
    pub is_moved: bool,
    #[serde(with = "any_path")]
    pub state_dir: PathBuf,
    /// Whether `changes` has to be told of `state_dir`.
    pub state_is_moved: bool,
    /// For a new copy it is random, so it differs each time a policy is compiled.
    pub id: String,
    /// Whether an earlier run made it.
    pub is_kept: bool,
    /// Whether every repository in the copy, also one that only the copying finds, is cut down to its `HEAD`.
    pub head_only: bool,
    /// The workspace's repository and its submodules.
    pub repositories: Vec<CopiedRepository>,
    /// Each protected root as a repository would track it: the common directory, and the path from a worktree's top.
    #[serde(with = "any_path")]
    pub protected: Vec<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CopiedRepository {
    /// The directory that gets the `.git`, relative to the workspace.
    #[serde(with = "any_path")]
    pub at: PathBuf,
    /// The path from the top of the host's worktree to that directory.
    #[serde(with = "any_path")]
    pub prefix: PathBuf,
    #[serde(with = "any_path")]
    pub git_dir: PathBuf,
    #[serde(with = "any_path")]
    pub common_dir: PathBuf,
    pub history: CopiedHistory,
    /// Lines for the config of a new git directory.
    #[serde(with = "any_path")]
    pub settings: Vec<u8>,
    /// Tracked paths, relative to `at`, that the copy lacks though nobody deleted them: hidden, or not checked out.
    #[serde(with = "any_path")]
    pub absent: HashSet<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum CopiedHistory {
    /// The git directory lies in the workspace, and is copied with it.
    #[default]
    InPlace,
    /// The git directory lies elsewhere, and a copy of it replaces the `.git` pointer.
    Absorbed,
    /// What `HEAD` reaches, or as `Fresh` if that holds a protected path.
    Head,
    /// One new commit of the visible files in `HEAD`.
    Fresh,
}

#[derive(Clone, Debug, Serialize)]
pub struct Collect {
    /// Relative to the home.
    #[serde(with = "any_path")]
    pub source: PathBuf,
    /// On the destination.
    pub grant: Rule,
    /// The destination is one even if it does not exist.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_directory: bool,
    pub max_files: u64,
    pub max_bytes: u64,
}

/// Whether `path` lies in the tree of one copy in `state_dir`. It can then be a workspace: a grader's, or our git's.
pub fn is_in_a_copy(state_dir: &Path, path: &Path) -> bool {
    path.strip_prefix(state_dir.join(COPIES)).is_ok_and(|rest| rest.iter().nth(1).is_some_and(|name| name == TREE))
}
