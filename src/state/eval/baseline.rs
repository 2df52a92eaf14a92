//! What each path was, on the host and in the copy, when it was copied. It holds no content, so it costs no reading.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::store::{CopyDir, StoredCopy};
use crate::error::Result;
use crate::sys::files::{Dir, Stamp, Type, digest};

const FILE: &str = "baseline";
const APPLIED: &str = "applied";

pub type Digest = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BaselineEntry {
    /// The type and permissions in the copy.
    pub mode: u32,
    pub host: Stamp,
    pub copy: Stamp,
    /// Of the content as it was copied. Taken from the host's file once the command has touched the copy's.
    pub digest: Option<Digest>,
}

impl BaselineEntry {
    /// Only in the file of what was applied.
    const MISSING: Self = {
        let stamp = Stamp { inode: 0, size: 0, modified: 0, changed: 0 };
        Self { mode: 0, host: stamp, copy: stamp, digest: None }
    };

    /// Without a digest it may be wrong, and the review then finds a conflict.
    fn is_in(&self, workspace: &Dir, path: &OsStr) -> bool {
        let Ok(Some(stat)) = workspace.find(path) else { return *self == Self::MISSING };
        let has_content = |own| digest(workspace, path.as_ref(), self.kind()).is_ok_and(|it| it == own);
        let is_alike = || stat.is_dir() || stat.size == self.host.size && self.digest.is_none_or(has_content);
        stat.stamp() == self.host || stat.mode == self.mode && is_alike()
    }

    pub fn kind(&self) -> Type {
        Type::of(self.mode)
    }
}

/// By path, relative to the workspace.
pub type Baseline = HashMap<OsString, BaselineEntry>;

pub fn save<'a>(slot: &CopyDir, entries: impl Iterator<Item = (&'a OsString, &'a BaselineEntry)>) -> Result<()> {
    slot.write(FILE, &encode(entries))
}

/// A path that was applied starts from that version, unless the workspace has an earlier one again, as after an undo.
pub fn load(stored: &StoredCopy) -> Result<Baseline> {
    let slot = &stored.slot;
    let mut baseline = Baseline::from_iter(read(slot, FILE)?.ok_or_else(|| slot.damaged(FILE))?);
    let mut versions = HashMap::<_, Vec<_>>::new();
    for (path, entry) in read(slot, APPLIED)?.into_iter().flatten().rev() {
        versions.entry(path).or_default().push(entry);
    }
    let workspace = stored.workspace().ok();
    for (path, newest_first) in versions {
        let on_host = newest_first.iter().find(|it| workspace.as_ref().is_some_and(|dir| it.is_in(dir, &path)));
        match on_host.or(newest_first.first()).filter(|it| **it != BaselineEntry::MISSING) {
            Some(entry) => baseline.insert(path, *entry),
            None => baseline.remove(&path),
        };
    }
    Ok(baseline)
}

/// Takes the versions of a path in the order in which the workspace had them.
pub fn add_applied(slot: &CopyDir, versions: impl Iterator<Item = (OsString, Option<BaselineEntry>)>) -> Result<()> {
    let mut all = read(slot, APPLIED)?.unwrap_or_default();
    all.extend(versions.map(|(path, entry)| (path, entry.unwrap_or(BaselineEntry::MISSING))));
    slot.write(APPLIED, &encode(all.iter().map(|(path, entry)| (path, entry))))
}

fn read(slot: &CopyDir, name: &str) -> Result<Option<Vec<(OsString, BaselineEntry)>>> {
    slot.read(name)?.map(|bytes| decode(&bytes).ok_or_else(|| slot.damaged(name))).transpose()
}

/// Each entry is its path, a NUL, the mode, two stamps, a flag and perhaps a digest. A lone NUL ends the list.
fn encode<'a>(entries: impl Iterator<Item = (&'a OsString, &'a BaselineEntry)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (path, entry) in entries {
        bytes.extend(path.as_bytes());
        bytes.push(0);
        bytes.extend(entry.mode.to_le_bytes());
        for Stamp { inode, size, modified, changed } in [entry.host, entry.copy] {
            bytes.extend([inode, size, modified, changed].map(u64::to_le_bytes).as_flattened());
        }
        bytes.push(entry.digest.is_some().into());
        bytes.extend(entry.digest.iter().flatten());
    }
    bytes.push(0);
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Vec<(OsString, BaselineEntry)>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    fn stamp(bytes: &mut &[u8]) -> Option<Stamp> {
        let mut number = || take(bytes).map(u64::from_le_bytes);
        Some(Stamp { inode: number()?, size: number()?, modified: number()?, changed: number()? })
    }
    let mut baseline = Vec::new();
    while bytes != [0] {
        let path = bytes.split_off(..=bytes.iter().position(|&byte| byte == 0)?)?.split_last()?.1;
        let (mode, host, copy) = (u32::from_le_bytes(take(&mut bytes)?), stamp(&mut bytes)?, stamp(&mut bytes)?);
        let digest = if take(&mut bytes)? == [0] { None } else { Some(take(&mut bytes)?) };
        baseline.push((OsStr::from_bytes(path).into(), BaselineEntry { mode, host, copy, digest }));
    }
    Some(baseline)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_wrote_and_nothing_shorter() {
        let stamp = |inode| Stamp { inode, size: 2, modified: 3, changed: u64::MAX };
        let entry = |digest| BaselineEntry { mode: 0o100644, host: stamp(1), copy: stamp(0), digest };
        let baseline =
            Baseline::from([(OsStr::from_bytes(b"a/\xff").into(), entry(None)), ("b".into(), entry(Some([0; 32])))]);
        let bytes = encode(baseline.iter());
        assert_eq!(decode(&bytes).map(Baseline::from_iter), Some(baseline));
        assert!((0..bytes.len()).all(|length| decode(&bytes[..length]).is_none()));
    }
}
