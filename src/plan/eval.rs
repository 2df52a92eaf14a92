//! The workspace copy, and what is collected from the home.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Eval {
    pub copy: Option<WorkspaceCopy>,
    pub collect: Vec<Collect>,
}

#[derive(Clone, Debug)]
pub struct WorkspaceCopy {
    /// The directory that is shown at the workspace's path. Resolved, and made at launch.
    pub tree: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Collect {
    /// Resolved.
    pub destination: PathBuf,
}
