//! The check at exit, for a guarded path that no mount is sure to hold.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::{self, ChangeTime, SUFFIX};
use super::{StandIn, Suspect, harmless};
use crate::events::Replacement;
use crate::host::git::{config, file};
use crate::plan::quarantine::{GuardReason, Quarantine, Watched};

/// Of content, for one guarded path. Files beyond it are compared by their stamps, and cannot be restored.
const MAX_KEPT_BYTES: u64 = 4 << 20;

const MAX_DEPTH: usize = 16;

/// Every file at or below one path.
pub struct Snapshot(BTreeMap<PathBuf, Fingerprint>);

#[derive(PartialEq)]
enum Fingerprint {
    Content { mode: u32, bytes: Vec<u8> },
    Link(PathBuf),
    Stamp { inode: u64, changed: ChangeTime },
    Unknown,
}

impl Snapshot {
    pub fn of(path: &Path) -> Self {
        let mut room = MAX_KEPT_BYTES;
        let take = |path: PathBuf| {
            let fingerprint = Fingerprint::of(&path, room)?;
            room -= fingerprint.size();
            Some((path, fingerprint))
        };
        Self(files(path, MAX_DEPTH).into_iter().filter_map(take).collect())
    }

    /// The files that can be put back.
    pub fn contents(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.0.iter().filter_map(|(path, fingerprint)| match fingerprint {
            Fingerprint::Content { bytes, .. } => Some((path.as_path(), bytes.as_slice())),
            _ => None,
        })
    }

    /// What is new or different. A file that is gone runs nothing.
    pub fn changes(&self, watched: &Watched, plan: &Quarantine) -> Vec<Suspect> {
        let suspect = |path: PathBuf| {
            let before = self.0.get(&path);
            let now =
                Fingerprint::of(&path, if before.is_some_and(Fingerprint::is_stamp) { 0 } else { MAX_KEPT_BYTES })?;
            let original = match before {
                Some(before) if *before == now => return None,
                Some(Fingerprint::Content { mode, bytes }) => {
                    Some(StandIn { mode: *mode, bytes: bytes.clone(), kind: Replacement::Original })
                }
                _ => None,
            };
            // If the old settings cannot be read, each one has to be harmless.
            let old_settings =
                original.as_ref().and_then(|original| config::parse(&original.bytes)).unwrap_or_default();
            let is_honest = match watched.purpose {
                GuardReason::GitConfig => harmless::adds_only_harmless(&path, &old_settings, plan),
                GuardReason::GitHooks => before.is_none() && harmless::is_lfs_hook(&path),
                _ => false,
            };
            (!is_honest).then_some(Suspect {
                path,
                purpose: watched.purpose,
                stand_in: original,
                had_original: before.is_some(),
            })
        };
        files(&watched.path, MAX_DEPTH).into_iter().filter_map(suspect).collect()
    }
}

impl Fingerprint {
    /// Unset if nothing is there.
    fn of(path: &Path, room: u64) -> Option<Self> {
        let meta = match path.symlink_metadata() {
            Ok(meta) => meta,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return None,
            Err(_) => return Some(Self::Unknown),
        };
        if meta.is_symlink() {
            return Some(path.read_link().map_or(Self::Unknown, Self::Link));
        }
        Some(match meta.is_file().then(|| file::read(path, room)) {
            Some(Ok(bytes)) => Self::Content { mode: meta.mode(), bytes },
            _ => Self::Stamp { inode: meta.ino(), changed: ChangeTime::of(&meta) },
        })
    }

    fn is_stamp(&self) -> bool {
        matches!(self, Self::Stamp { .. })
    }

    fn size(&self) -> u64 {
        if let Self::Content { bytes, .. } = self { bytes.len() as u64 } else { 0 }
    }
}

/// A directory that cannot be entered counts as one file.
fn files(path: &Path, depth: usize) -> Vec<PathBuf> {
    let is_open = path.symlink_metadata().is_ok_and(|meta| meta.is_dir() && meta.mode() & 0o500 == 0o500);
    let Some(Ok(children)) = (is_open && depth > 0).then(|| disk::children(path, usize::MAX)) else {
        return vec![path.into()];
    };
    let is_inert = |child: &Path| {
        let name = child.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".sample") || name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(SUFFIX)
    };
    children.into_iter().filter(|(child, _)| !is_inert(child)).flat_map(|(child, _)| files(&child, depth - 1)).collect()
}
