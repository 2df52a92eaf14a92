//! What lets a run be found and changed, and what one change does to it.

use std::ffi::CStr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::view::LandlockRights;
use super::{Plan, any_path};

/// Inside: where `sandbox-run ask` connects.
pub const ASK_SOCKET: &str = "/run/sandbox-run/ask";
/// Of the process inside that starts the commands of `exec`.
pub const SPAWNER_NAME: &CStr = c"(spawner)";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Live {
    /// Where the run is listed. Unset if there is no home, or if it would have to be made in the command's reach.
    #[serde(with = "any_path")]
    pub state_dir: Option<PathBuf>,
    pub state_is_moved: bool,
    /// Directories of ours that have a Landlock rule for the sake of what may be mounted in them later.
    #[serde(skip)]
    pub open_directories: Vec<(PathBuf, LandlockRights)>,
    /// How many more such directories wait in the staging file system.
    pub spare_directories: usize,
}

/// The name of one of those in the staging file system.
pub fn spare_name(number: usize) -> String {
    format!("spare-{number}")
}

/// The step from one plan of a run to the next.
pub struct Update {
    pub next: Plan,
    pub additions: Vec<Addition>,
    /// The view and the guards of the trees among the additions, and of nothing else.
    pub trees: Option<Plan>,
    pub notes: Vec<String>,
}

/// Something that init puts into the view while the command runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addition {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub what: Added,
    /// The nearest entry of the view above it, and whose that is.
    #[serde(with = "any_path")]
    pub parent: PathBuf,
    pub owner: Owner,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Added {
    /// It takes over the mounts at these paths, which lie in it.
    Tree {
        directory: bool,
        carried: Vec<Carried>,
    },
    /// The spare directory with this number.
    Spare(usize),
    File(Vec<u8>),
    Link(#[serde(with = "any_path")] PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Carried(#[serde(with = "any_path")] pub PathBuf);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// The directory is read-only.
    Runner,
    Command,
    Host,
}
