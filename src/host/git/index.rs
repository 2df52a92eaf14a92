//! The paths in git's index, versions 2 to 4, split or sparse, with SHA-1 or SHA-256.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::file::{self, Window};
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
struct SplitLink {
    hash: Vec<u8>,
    /// Two bitmaps over the shared entries: the deleted ones, and the replaced ones.
    bitmaps: Vec<u8>,
}

/// Which entries to keep.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    All,
    Nested,
}

/// One entry, as the file has it.
struct RawEntry<'a> {
    mode: u32,
    object: &'a [u8],
    flags: u16,
    /// In version 4: how much of the name before it is dropped. `name` is then added to the rest.
    dropped: usize,
    name: &'a [u8],
}

impl Index {
    /// Empty if there is no index yet.
    pub fn read(git_dir: &Path) -> Result<Self> {
        Self::read_some(git_dir, Wanted::All)
    }

    /// Has at least the `gitlinks` and the `folded` directories. It is far quicker, since it keeps nothing else.
    pub fn read_nested(git_dir: &Path) -> Result<Self> {
        Self::read_some(git_dir, Wanted::Nested)
    }

    /// Whether two index files, each with its size, name the same objects at the same paths.
    pub fn stage_the_same(one: &(File, u64), other: &(File, u64)) -> bool {
        HASH_LENGTHS.into_iter().any(|hash_length| {
            let [one, other] = [one, other].map(|file| Self::parse(file, hash_length, Wanted::All));
            matches!((one, other), (Some((one, None)), Some((other, None))) if one.staged().eq(other.staged()))
        })
    }

    fn read_some(git_dir: &Path, wanted: Wanted) -> Result<Self> {
        let path = git_dir.join("index");
        let file = match open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            file => file.with_context(|| cannot_read(&path))?,
        };
        // The config names the hash too, but may be changed or set aside before git reads the index.
        let readings = HASH_LENGTHS.map(|hash_length| Self::parse(&file, hash_length, wanted));
        let ([Some((mut index, link)), None] | [None, Some((mut index, link))]) = readings else {
            return Err(damaged(&path));
        };
        if let Some(link) = link.filter(|link| link.hash.iter().any(|&byte| byte != 0)) {
            // The two files are merged by position.
            if wanted != Wanted::All {
                return Self::read(git_dir);
            }
            let path = git_dir.join(format!("sharedindex.{}", hexadecimal(&link.hash)));
            let shared = Self::parse(&open(&path).with_context(|| cannot_read(&path))?, link.hash.len(), wanted);
            index = shared.and_then(|(shared, _)| shared.merge(index, &link.bitmaps)).ok_or_else(|| damaged(&path))?;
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

    /// Each entry's name, and its object's ID.
    pub fn staged(&self) -> impl Iterator<Item = [&[u8]; 2]> {
        self.entries.iter().map(|entry| [self.name(entry), self.id(entry)])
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
    fn parse((file, size): &(File, u64), hash_length: usize, wanted: Wanted) -> Option<(Self, Option<SplitLink>)> {
        let mut window = Window::new(file, size.checked_sub(hash_length as u64)?);
        let [signature, version, count] = window.take(|rest| Some([take(rest)?, take(rest)?, take(rest)?]))?;
        let version = Some(u32::from_be_bytes(version)).filter(|it| (2..=4).contains(it) && signature == *b"DIRC")?;
        let (mut index, mut name) = (Self::default(), Vec::new());
        for _ in 0..u32::from_be_bytes(count) {
            let is_valid = window.take(|rest| {
                let entry = RawEntry::take(rest, version, hash_length)?;
                Some(index.add(&entry, (version == 4).then_some(&mut name), wanted).is_some())
            });
            is_valid?.then_some(())?;
        }
        let mut link = None;
        while !window.is_at_end() {
            let is_valid = window.take(|rest| {
                let (signature, length) = (take::<4>(rest)?, u32::from_be_bytes(take(rest)?));
                let data = rest.split_off(..length as usize)?;
                if let (b"link", Some((hash, bitmaps))) = (&signature, data.split_at_checked(hash_length)) {
                    link = Some(SplitLink { hash: hash.into(), bitmaps: bitmaps.into() });
                    return Some(true);
                }
                // An extension that starts with a capital letter may be ignored.
                Some(matches!(&signature, b"sdir" | [b'A'..=b'Z', ..]))
            });
            is_valid?.then_some(())?;
        }
        Some((index, link))
    }

    /// `last` is the name before, in version 4. Unset if the entry is not valid.
    fn add(&mut self, entry: &RawEntry, last: Option<&mut Vec<u8>>, wanted: Wanted) -> Option<()> {
        let mut name = entry.name;
        if let Some(last) = last {
            last.truncate(last.len().checked_sub(entry.dropped)?);
            last.extend_from_slice(name);
            name = last;
        }
        let is_gitlink = entry.mode & libc::S_IFMT == GITLINK_MODE;
        // Git goes by the stated length, and would read other entries from here on.
        let is_as_stated = name.len().min(NAME_LENGTH_MASK.into()) == usize::from(entry.flags & NAME_LENGTH_MASK);
        if !is_as_stated || self.text.len() + name.len() > MAX_BYTES {
            return None;
        } else if wanted == Wanted::All || is_gitlink || matches!(name, [.., b'/']) {
            self.push(name, entry.object, is_gitlink);
        }
        Some(())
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

impl<'a> RawEntry<'a> {
    /// Unset if `rest` ends before the entry does.
    #[inline(always)]
    fn take(rest: &mut &'a [u8], version: u32, hash_length: usize) -> Option<Self> {
        let whole = *rest;
        let (stat, tail) = whole.split_first_chunk::<40>()?;
        let (object, tail) = tail.split_at_checked(hash_length)?;
        let (flags, mut tail) = tail.split_first_chunk()?;
        let (mode, flags) = (u32::from_be_bytes([stat[24], stat[25], stat[26], stat[27]]), u16::from_be_bytes(*flags));
        if flags & EXTENDED_FLAG != 0 {
            tail = tail.get(2..)?;
        }
        let dropped = if version == 4 { varint(&mut tail)? } else { 0 };
        let (name, tail) = tail.split_at_checked(memchr::memchr(0, tail)?)?;
        // The other versions pad each entry to eight bytes.
        *rest = tail.get(if version == 4 { 1 } else { 8 - (whole.len() - tail.len()) % 8 }..)?;
        Some(Self { mode, object, flags, dropped, name })
    }
}

fn open(path: &Path) -> io::Result<(File, u64)> {
    let (file, size) = file::open(path)?;
    if size > MAX_BYTES as u64 { Err(ErrorKind::FileTooLarge.into()) } else { Ok((file, size)) }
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
