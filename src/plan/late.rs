//! The denied paths that are missing at launch.

use std::path::PathBuf;

/// A place in one of the host's trees that gets a mount as soon as something appears there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LateMask {
    /// As the command sees it.
    pub path: PathBuf,
    pub restriction: Restriction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    Hidden,
    ReadOnly,
}
