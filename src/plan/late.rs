//! The denied paths that are missing at launch.

use std::path::PathBuf;

use serde::Serialize;

use super::any_path;

/// A place in one of the host's trees that gets a mount as soon as something appears there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LateMask {
    /// As the command sees it.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub restriction: Restriction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Restriction {
    Hidden,
    ReadOnly,
}
