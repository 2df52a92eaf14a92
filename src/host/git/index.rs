//! The paths in git's index, versions 2 to 4.

use std::ffi::{CStr, OsStr};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{config, file};
use crate::error::{Context, Error, Result};
use crate::text::{hexadecimal, shown};

/// For the file, and for its names once they are spelled out. Millions of entries fit.
const MAX_BYTES: usize = 512 << 20;

const GITLINK_MODE: u32 = 0o160000;
const EXTENDED_FLAG: u16 = 0x4000;

/// Paths are relative to the worktree. A split index may still list a path that was removed lately.
#[derive(Debug, Default)]
pub struct Index {
    /// The names, end to end. A directory that a sparse index leaves folded ends in a slash.
    text: Vec<u8>,
    /// Sorted by name.
    names: Vec<Range<usize>>,
    gitlinks: Vec<Range<usize>>,
}

impl Index {
    pub fn read(git_dir: &Path, common_dir: &Path) -> Result<Self> {
        let settings = config::read(&common_dir.join("config")).unwrap_or_default();
        let is_sha256 = config::last(&settings, "extensions.objectformat").is_some_and(|format| format == "sha256");
        let hash_length = if is_sha256 { 32 } else { 20 };
        let mut index = Self::default();
        if let Some(shared) = index.add_file(&git_dir.join("index"), hash_length)? {
            index.add_file(&git_dir.join(shared), hash_length)?;
        }
        let Self { text, names, .. } = &mut index;
        names.sort_by_key(|name| &text[name.clone()]);
        names.dedup_by_key(|name| &text[name.clone()]);
        Ok(index)
    }

    /// Whether `path` is tracked, holds something that is, or lies in a folded directory and so may be.
    pub fn tracks(&self, path: &Path) -> bool {
        let as_directory = |path: &Path| [path.as_os_str().as_bytes(), b"/"].concat();
        let has = |name: &[u8]| self.names.binary_search_by(|other| self.name(other).cmp(name)).is_ok();
        let directory = as_directory(path);
        let next = self
            .names
            .get(self.names.partition_point(|name| *self.name(name) < *directory))
            .map(|name| self.name(name));
        has(path.as_os_str().as_bytes())
            || next.is_some_and(|name| name.starts_with(&directory) || path.as_os_str().is_empty())
            || path.ancestors().any(|ancestor| has(&as_directory(ancestor)))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.names.iter().map(|name| Path::new(OsStr::from_bytes(self.name(name))))
    }

    /// The submodules, and other repositories that were added as a whole.
    pub fn gitlinks(&self) -> impl Iterator<Item = &Path> {
        self.gitlinks.iter().map(|name| Path::new(OsStr::from_bytes(self.name(name))))
    }

    fn name(&self, name: &Range<usize>) -> &[u8] {
        &self.text[name.clone()]
    }

    /// Gives the name of the shared index, if this is a split one.
    fn add_file(&mut self, path: &Path, hash_length: usize) -> Result<Option<String>> {
        let step = || format!("cannot read the git index {}", shown(path));
        let bytes = match file::read(path, MAX_BYTES as u64) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(step)?,
        };
        let extensions = self.add_entries(&bytes, hash_length).ok_or_else(|| {
            Error::new(format!("{}: it is damaged, or of an unknown version", step()))
                .help("if git cannot read it either, remove it and run `git reset`")
        })?;
        Ok(shared_index(extensions, hash_length))
    }

    /// Gives the bytes behind the entries.
    fn add_entries<'a>(&mut self, bytes: &'a [u8], hash_length: usize) -> Option<&'a [u8]> {
        let mut rest = bytes.strip_prefix(b"DIRC")?;
        let version = Some(u32::from_be_bytes(take(&mut rest)?)).filter(|version| (2..=4).contains(version))?;
        let (mut name, mut room) = (Vec::new(), MAX_BYTES);
        for _ in 0..u32::from_be_bytes(take(&mut rest)?) {
            let start = rest.len();
            rest.split_off(..24)?;
            let mode = u32::from_be_bytes(take(&mut rest)?);
            rest.split_off(..12 + hash_length)?;
            if u16::from_be_bytes(take(&mut rest)?) & EXTENDED_FLAG != 0 {
                rest.split_off(..2)?;
            }
            // Version 4 keeps the front of the name before; the others pad each entry to eight bytes.
            name.truncate(if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 });
            name.extend(rest.split_off(..CStr::from_bytes_until_nul(rest).ok()?.count_bytes())?);
            rest.split_off(..if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 })?;
            room = room.checked_sub(name.len())?;
            if !name.is_empty() {
                let place = self.text.len()..self.text.len() + name.len();
                self.text.extend(&name);
                self.gitlinks.extend((mode == GITLINK_MODE).then(|| place.clone()));
                self.names.push(place);
            }
        }
        Some(rest)
    }
}

fn shared_index(mut extensions: &[u8], hash_length: usize) -> Option<String> {
    loop {
        let signature: [u8; 4] = take(&mut extensions)?;
        let length = u32::from_be_bytes(take(&mut extensions)?);
        let data = extensions.split_off(..length as usize)?;
        if &signature == b"link" {
            return Some(format!("sharedindex.{}", hexadecimal(data.get(..hash_length)?)));
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = take(bytes)?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
