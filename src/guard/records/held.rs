//! The changes that wait for the user: one file for each, in `held/` of the state directory or of a role.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::guard::settings::Changes;
use crate::guard::version::Version;
use crate::plan::any_path;
use crate::sys::files::Dir;
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;

pub const DIRECTORY: &str = "held";
pub const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldChange {
    pub version: u32,
    /// On the host.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    /// The host's version, which the command changed.
    pub base: Version,
    pub held: Version,
    /// It is one of git's config files, so the change can be applied to any version.
    pub is_git_config: bool,
}

impl HeldChange {
    /// What `current` becomes by this change. Unset if the host has changed the file too.
    pub fn applied_to(&self, current: &Version) -> Option<Version> {
        if *current == self.base || *current == self.held {
            return Some(self.held.clone());
        }
        let changes = self.is_git_config.then(|| Changes::between(self.base.bytes(), self.held.bytes()))??;
        Some(current.with_bytes(changes.applied_to(current.bytes())?))
    }

    /// Named by its content, so that no change ever replaces another.
    pub fn save(&self, directory: &Dir) -> io::Result<OsString> {
        let text = serde_json::to_vec(self)?;
        let name = OsString::from(hexadecimal(&Sha256::digest(&text)[..12]) + ".json");
        directory.replace(&name, 0o600, |file| file.write_all(&text)).map(|()| name)
    }

    pub fn load(directory: &Dir, name: &OsStr) -> io::Result<Self> {
        let stored: serde_json::Value = serde_json::from_slice(&directory.read(name)?.ok_or(ErrorKind::NotFound)?)?;
        if stored["version"] != FORMAT {
            return Err(io::Error::other(format!("it is not in format {FORMAT}, the one that this version reads")));
        }
        Ok(serde_json::from_value(stored)?)
    }
}

/// The names of the changes in `directory`, oldest first.
pub fn names(directory: &Dir) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> = directory.entries()?.into_iter().map(|(name, _)| name).collect();
    names.retain(|name| Path::new(name).extension().is_some_and(|extension| extension == "json"));
    names.sort_by_cached_key(|name| directory.stat(name).ok().map(|stat| stat.modified));
    Ok(names)
}

/// Moves the changes of a role to the state directory's own, and counts them.
pub fn move_all(role: &Path, state_dir: &Path) -> io::Result<usize> {
    let from = match Dir::open(&role.join(DIRECTORY)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(0),
        opened => opened?,
    };
    let (names, to) = (names(&from)?, Dir::open_or_make(&state_dir.join(DIRECTORY), 0o700)?);
    names.iter().try_for_each(|name| from.rename(name, &to, name)).map(|()| names.len())
}
