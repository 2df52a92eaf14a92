//! What each path was, on the host and in the copy, when it was copied. It holds no content, so it costs no reading.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::store::CopyDir;
use crate::error::Result;
use crate::sys::files::{Stamp, Type};

const FILE: &str = "baseline";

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
    pub fn kind(&self) -> Type {
        Type::of(self.mode)
    }
}

/// By path, relative to the workspace.
pub type Baseline = HashMap<OsString, BaselineEntry>;

pub fn save<'a>(slot: &CopyDir, entries: impl Iterator<Item = (&'a OsString, &'a BaselineEntry)>) -> Result<()> {
    slot.write(FILE, &encode(entries))
}

pub fn load(slot: &CopyDir) -> Result<Baseline> {
    slot.read(FILE)?.and_then(|bytes| decode(&bytes)).ok_or_else(|| slot.damaged(FILE))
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

fn decode(mut bytes: &[u8]) -> Option<Baseline> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    fn stamp(bytes: &mut &[u8]) -> Option<Stamp> {
        let mut number = || take(bytes).map(u64::from_le_bytes);
        Some(Stamp { inode: number()?, size: number()?, modified: number()?, changed: number()? })
    }
    let mut baseline = Baseline::new();
    while bytes != [0] {
        let path = bytes.split_off(..=bytes.iter().position(|&byte| byte == 0)?)?.split_last()?.1;
        let (mode, host, copy) = (u32::from_le_bytes(take(&mut bytes)?), stamp(&mut bytes)?, stamp(&mut bytes)?);
        let digest = if take(&mut bytes)? == [0] { None } else { Some(take(&mut bytes)?) };
        baseline.insert(OsStr::from_bytes(path).into(), BaselineEntry { mode, host, copy, digest });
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
        assert_eq!(decode(&bytes), Some(baseline));
        assert!((0..bytes.len()).all(|length| decode(&bytes[..length]).is_none()));
    }
}
