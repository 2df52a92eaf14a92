//! An unpacked image that stands in for the host's system.

use std::path::PathBuf;

use serde::Serialize;

use super::any_path;

#[derive(Clone, Debug, Serialize)]
pub struct Image {
    /// Resolved.
    #[serde(with = "any_path")]
    pub source: PathBuf,
    /// Holds the layer that takes the writes. Resolved.
    #[serde(with = "any_path")]
    pub state_dir: PathBuf,
    /// The host's directories that it stands in for.
    #[serde(with = "any_path")]
    pub replaces: Vec<PathBuf>,
    /// Directories that everybody can write in, whatever the image has there.
    #[serde(with = "any_path")]
    pub open_to_all: Vec<PathBuf>,
    /// Its owner has no id inside, so the kernel cannot copy its files to the layer.
    pub is_foreign: bool,
    /// Set if the command is uid 0.
    pub root: Option<Root>,
}

/// The command keeps the capabilities over files and ids that installing packages takes.
#[derive(Clone, Debug, Serialize)]
pub struct Root {
    /// If not, giving a file to another id succeeds and does nothing.
    pub has_more_ids: bool,
    /// On a foreign image, the layer starts with copies of the files in these.
    #[serde(with = "any_path")]
    pub changed_in_place: Vec<PathBuf>,
}
