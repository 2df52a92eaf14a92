//! The originals at a guarded path that no mount holds.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{StandIn, Suspect, disk, harmless};
use crate::events::Replacement;
use crate::guard::settings::{self, Changes};
use crate::guard::version::{Bytes, MAX_BYTES, Version};
use crate::host::git::{config, file};
use crate::plan::quarantine::{GuardReason, Quarantine, Watched, is_inert};
use crate::sys::files::{Stamp, Stat};

const MAX_DEPTH: usize = 16;

/// Every file at or below one path. Those past the first `MAX_BYTES` are known by their stamps, and cannot be restored.
pub struct Snapshot(BTreeMap<PathBuf, Version>);

impl Snapshot {
    pub fn of(path: &Path) -> Self {
        let mut room = MAX_BYTES;
        let take = |path: PathBuf| {
            let version = read(&path, room)?;
            room = room.saturating_sub(version.bytes().len() as u64);
            Some((path, version))
        };
        files(path, MAX_DEPTH).into_iter().filter_map(take).collect()
    }

    pub fn insert(&mut self, path: PathBuf, version: Version) {
        self.0.insert(path, version);
    }

    pub fn below<'s>(&'s self, top: &'s Path) -> impl Iterator<Item = (&'s PathBuf, &'s Version)> {
        self.0.iter().filter(move |(path, _)| path.starts_with(top))
    }

    /// The files that can be put back.
    pub fn contents(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        let files = self.0.iter().filter(|(_, version)| matches!(version, Version::File { .. }));
        files.map(|(path, version)| (path.as_path(), version.bytes()))
    }

    /// What is new or different. A file that is gone runs nothing.
    pub fn changes(&self, watched: &Watched, plan: &Quarantine, at_exit: bool) -> Vec<Suspect> {
        let suspect = |path: PathBuf| {
            let original = self.0.get(&path).cloned().unwrap_or_default();
            let now = read(&path, if matches!(original, Version::Unread(_)) { 0 } else { MAX_BYTES });
            let now = now.filter(|now| *now != original)?;
            let mut stand_in = match &original {
                Version::File { mode, bytes } => {
                    Some(StandIn { mode: *mode, bytes: bytes.0.to_vec(), kind: Replacement::Original })
                }
                _ => None,
            };
            let is_honest = match watched.purpose {
                // A new remote runs nothing, so the command may use it until the end.
                GuardReason::GitConfig if !at_exit || watched.waits_for_exit => {
                    // If the old settings cannot be read, each one has to be harmless.
                    harmless::adds_only_harmless(&path, &config::parse(original.bytes()).unwrap_or_default(), plan)
                }
                GuardReason::GitConfig if matches!(now, Version::File { .. }) => {
                    let kept = settings::returned(original.bytes(), now.bytes(), &path, plan);
                    let rest = kept.as_ref().and_then(|kept| Changes::between(kept, now.bytes()));
                    if let Some((stand_in, kept)) = stand_in.as_mut().zip(kept).filter(|(old, kept)| old.bytes != *kept)
                    {
                        (stand_in.bytes, stand_in.kind) = (kept, Replacement::HarmlessSettings);
                    }
                    rest.is_some_and(|rest| rest.is_empty())
                }
                GuardReason::GitHooks => original == Version::Missing && harmless::is_lfs_hook(&path),
                _ => false,
            };
            (!is_honest).then_some(Suspect { path, purpose: watched.purpose, stand_in, original })
        };
        files(&watched.path, MAX_DEPTH).into_iter().filter_map(suspect).collect()
    }
}

impl FromIterator<(PathBuf, Version)> for Snapshot {
    fn from_iter<T: IntoIterator<Item = (PathBuf, Version)>>(files: T) -> Self {
        Self(files.into_iter().collect())
    }
}

impl IntoIterator for Snapshot {
    type Item = (PathBuf, Version);
    type IntoIter = std::collections::btree_map::IntoIter<PathBuf, Version>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Unset if nothing is there. It needs no right to list the directory.
fn read(path: &Path, room: u64) -> Option<Version> {
    let stat = match nix::sys::stat::lstat(path).map_err(std::io::Error::from) {
        Ok(stat) => Stat::from(stat),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
        Err(_) => return Some(Version::Unread(Stamp { inode: 0, size: 0, modified: 0, changed: 0 })),
    };
    let link = path.read_link().map(|text| Version::Link(Bytes(text.as_os_str().as_bytes().into())));
    let content = || file::read(path, room).map(|bytes| Version::file(stat.permissions(), bytes));
    Some(link.or_else(|_| content()).unwrap_or(Version::Unread(stat.stamp())))
}

/// A directory that cannot be entered counts as one file.
fn files(path: &Path, depth: usize) -> Vec<PathBuf> {
    let is_open = path.symlink_metadata().is_ok_and(|meta| meta.is_dir() && meta.mode() & 0o500 == 0o500);
    let Some(Ok(children)) = (is_open && depth > 0).then(|| disk::children(path, usize::MAX)) else {
        return vec![path.into()];
    };
    children.into_iter().filter(|(child, _)| !is_inert(child)).flat_map(|(child, _)| files(&child, depth - 1)).collect()
}
