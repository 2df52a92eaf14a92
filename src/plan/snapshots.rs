//! What a run records of its workspace, so that it can be undone.

use std::path::PathBuf;

use serde::Serialize;

use super::access::Authority;
use super::any_path;

/// Every run that works in place has this, since it could harm the files that earlier snapshots share with git.
#[derive(Clone, Debug, Serialize)]
pub struct Snapshots {
    #[serde(with = "any_path")]
    pub state_dir: PathBuf,
    pub new: Option<NewSnapshot>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NewSnapshot {
    /// An automatic snapshot that fails gets a note, and the user's stops the launch.
    pub authority: Authority,
    /// The repository's git directory, if it lies outside the workspace and the command can write it.
    #[serde(with = "any_path")]
    pub git_dir: Option<PathBuf>,
    /// The command cannot change these, so they are neither read nor put back.
    #[serde(with = "any_path")]
    pub hidden: Vec<PathBuf>,
}
