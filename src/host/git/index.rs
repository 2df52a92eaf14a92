//! The paths in git's index, versions 2 to 4, split or sparse, with SHA-1 or SHA-256.

use std::ffi::{CStr, OsStr};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::file;
use crate::error::{Context, Error, Result};
use crate::text::{hexadecimal, shown};

/// For the file, and for its names once they are spelled out. Millions of entries fit.
const MAX_BYTES: usize = 512 << 20;

const HASH_LENGTHS: [usize; 2] = [20, 32];
const GITLINK_MODE: u32 = 0o160000;
const EXTENDED_FLAG: u16 = 0x4000;
const NAME_LENGTH_MASK: u16 = 0x0fff;

/// Paths are relative to the worktree.
#[derive(Debug, Default)]
pub struct Index {
    /// The names and object IDs, end to end. A directory that a sparse index leaves folded ends in a slash.
    text: Vec<u8>,
    /// Sorted by name, once `read` returns.
    entries: Vec<IndexEntry>,
}

#[derive(Debug)]
struct IndexEntry {
    name: Range<usize>,
    object: Range<usize>,
    is_gitlink: bool,
}

/// What a split index says of its shared index.
struct SplitLink<'a> {
    hash: &'a [u8],
    /// Two bitmaps over the shared entries: the deleted ones, and the replaced ones.
    bitmaps: &'a [u8],
}

impl Index {
    /// Empty if there is no index yet.
    pub fn read(git_dir: &Path) -> Result<Self> {
        let path = git_dir.join("index");
        let bytes = match file::read(&path, MAX_BYTES as u64) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.with_context(|| cannot_read(&path))?,
        };
        // The config names the hash too, but may be changed or set aside before git reads the index.
        let readings = HASH_LENGTHS.map(|hash_length| Self::parse(&bytes, hash_length));
        let ([Some((mut index, link)), None] | [None, Some((mut index, link))]) = readings else {
            return Err(damaged(&path));
        };
        if let Some(link) = link.filter(|link| link.hash.iter().any(|&byte| byte != 0)) {
            let path = git_dir.join(format!("sharedindex.{}", hexadecimal(link.hash)));
            let bytes = file::read(&path, MAX_BYTES as u64).with_context(|| cannot_read(&path))?;
            let shared = Self::parse(&bytes, link.hash.len());
            index = shared.and_then(|(shared, _)| shared.merge(index, link.bitmaps)).ok_or_else(|| damaged(&path))?;
        }
        let Self { text, entries } = &mut index;
        // Of a conflict's stages, a gitlink is kept.
        entries.sort_by_key(|entry| (&text[entry.name.clone()], !entry.is_gitlink));
        entries.dedup_by_key(|entry| &text[entry.name.clone()]);
        Ok(index)
    }

    /// Whether `path` is tracked, holds something that is, or lies in a folded directory and so may be.
    pub fn tracks(&self, path: &Path) -> bool {
        let as_directory = |path: &Path| [path.as_os_str().as_bytes(), b"/"].concat();
        let has = |name: &[u8]| self.entries.binary_search_by(|other| self.name(other).cmp(name)).is_ok();
        let directory = as_directory(path);
        let next = self
            .entries
            .get(self.entries.partition_point(|entry| *self.name(entry) < *directory))
            .map(|entry| self.name(entry));
        has(path.as_os_str().as_bytes())
            || next.is_some_and(|name| name.starts_with(&directory) || path.as_os_str().is_empty())
            || path.ancestors().any(|ancestor| has(&as_directory(ancestor)))
    }

    /// The ID of the object that is staged at `path`.
    pub fn object(&self, path: &Path) -> Option<&[u8]> {
        let found = self.entries.binary_search_by(|entry| self.name(entry).cmp(path.as_os_str().as_bytes()));
        Some(self.id(&self.entries[found.ok()?]))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().map(|entry| self.path(entry))
    }

    /// The submodules, and other repositories that were added as a whole.
    pub fn gitlinks(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|entry| entry.is_gitlink).map(|entry| self.path(entry))
    }

    /// The directories that a sparse index gives as one tree, whose gitlinks it does not list.
    pub fn folded(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().filter(|entry| self.name(entry).ends_with(b"/")).map(|entry| self.path(entry))
    }

    fn name(&self, entry: &IndexEntry) -> &[u8] {
        &self.text[entry.name.clone()]
    }

    fn id(&self, entry: &IndexEntry) -> &[u8] {
        &self.text[entry.object.clone()]
    }

    fn path(&self, entry: &IndexEntry) -> &Path {
        Path::new(OsStr::from_bytes(self.name(entry)))
    }

    /// One file, with its entries in their own order.
    fn parse(bytes: &[u8], hash_length: usize) -> Option<(Self, Option<SplitLink<'_>>)> {
        let mut rest = bytes.get(..bytes.len().checked_sub(hash_length)?)?.strip_prefix(b"DIRC")?;
        let version = Some(u32::from_be_bytes(take(&mut rest)?)).filter(|version| (2..=4).contains(version))?;
        let (mut index, mut name) = (Self::default(), Vec::new());
        for _ in 0..u32::from_be_bytes(take(&mut rest)?) {
            let start = rest.len();
            rest.split_off(..24)?;
            let mode = u32::from_be_bytes(take(&mut rest)?);
            let object = &rest.split_off(..12 + hash_length)?[12..];
            let flags = u16::from_be_bytes(take(&mut rest)?);
            if flags & EXTENDED_FLAG != 0 {
                rest.split_off(..2)?;
            }
            // Version 4 keeps the front of the name before; the others pad each entry to eight bytes.
            name.truncate(if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 });
            name.extend(rest.split_off(..CStr::from_bytes_until_nul(rest).ok()?.count_bytes())?);
            rest.split_off(..if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 })?;
            // Git goes by the stated length, and would read other entries from here on.
            let is_as_stated = name.len().min(NAME_LENGTH_MASK.into()) == usize::from(flags & NAME_LENGTH_MASK);
            if !is_as_stated || index.text.len() + name.len() > MAX_BYTES {
                return None;
            }
            index.push(&name, object, mode & libc::S_IFMT == GITLINK_MODE);
        }
        let mut link = None;
        while !rest.is_empty() {
            let signature: [u8; 4] = take(&mut rest)?;
            let length = u32::from_be_bytes(take(&mut rest)?);
            let mut data = rest.split_off(..length as usize)?;
            match &signature {
                b"link" => link = Some(SplitLink { hash: data.split_off(..hash_length)?, bitmaps: data }),
                // An extension that starts with a capital letter may be ignored.
                b"sdir" | [b'A'..=b'Z', ..] => {}
                _ => return None,
            }
        }
        Some((index, link))
    }

    fn push(&mut self, name: &[u8], object: &[u8], is_gitlink: bool) {
        let (name, object) = (append(&mut self.text, name), append(&mut self.text, object));
        self.entries.push(IndexEntry { name, object, is_gitlink });
    }

    /// Applies a split index to this shared one. Its first entries have no names, and replace the marked ones in turn.
    fn merge(mut self, split: Self, mut bitmaps: &[u8]) -> Option<Self> {
        let count = self.entries.len();
        let (deleted, replaced) = match bitmaps {
            [] => (vec![false; count], Vec::new()),
            _ => (bitmap(&mut bitmaps, count)?, bitmap(&mut bitmaps, count)?),
        };
        let mut changes = split.entries.iter();
        for (entry, _) in self.entries.iter_mut().zip(replaced).filter(|(_, is_replaced)| *is_replaced) {
            let change = changes.next()?;
            (entry.object, entry.is_gitlink) = (append(&mut self.text, split.id(change)), change.is_gitlink);
        }
        let mut deleted = deleted.into_iter();
        self.entries.retain(|_| deleted.next() != Some(true));
        changes.for_each(|added| self.push(split.name(added), split.id(added), added.is_gitlink));
        Some(self)
    }
}

fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    text.extend_from_slice(bytes);
    text.len() - bytes.len()..text.len()
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read the git index {}", shown(path))
}

fn damaged(path: &Path) -> Error {
    Error::new(format!("{}: it is damaged, or of an unknown version", cannot_read(path)))
        .help("if git cannot read it either, remove the index and run `git reset`")
}

/// The first `count` bits of an EWAH bitmap. Each marker word gives a run of equal words, and how many plain ones follow.
fn bitmap(bytes: &mut &[u8], count: usize) -> Option<Vec<bool>> {
    bytes.split_off(..4)?;
    let length = u32::from_be_bytes(take(bytes)?) as usize;
    let mut words = bytes.split_off(..length.checked_mul(8)?)?;
    bytes.split_off(..4)?;
    let mut bits = Vec::new();
    while let Some(marker) = take(&mut words).map(u64::from_be_bytes).filter(|_| bits.len() < count) {
        let run = usize::try_from((marker >> 1 & 0xffff_ffff) * 64).ok()?;
        bits.resize(count.min(bits.len().saturating_add(run)), marker & 1 == 1);
        for _ in 0..marker >> 33 {
            let word = u64::from_be_bytes(take(&mut words)?);
            bits.extend((0..64).map(|bit| word >> bit & 1 == 1).take(count - bits.len()).collect::<Vec<_>>());
        }
    }
    bits.resize(count, false);
    Some(bits)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

pub(super) fn varint(bytes: &mut &[u8]) -> Option<usize> {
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
