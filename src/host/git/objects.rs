//! Reads commits and trees, loose or packed. A command may have forged any file here, so each object is hashed.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::{file, layout};
use crate::text::hexadecimal;

const MAX_OBJECT_BYTES: usize = 16 << 20;
const MAX_CACHED_BYTES: usize = 32 << 20;
const MAX_DELTA_CHAIN: usize = 500;
const MAX_PACKS: usize = 128;

/// By their numbers in a pack.
const KINDS: [&str; 5] = ["", "commit", "tree", "blob", "tag"];
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;
const INDEX_HEADER: &[u8] = b"\xfftOc\0\0\0\x02";

/// 20 bytes for SHA-1, and 32 for SHA-256.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(Box<[u8]>);

impl ObjectId {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let byte =
            |pair: &[u8]| Some((char::from(pair[0]).to_digit(16)? * 16 + char::from(pair[1]).to_digit(16)?) as u8);
        [40, 64].contains(&text.len()).then(|| text.chunks(2).map(byte).collect::<Option<_>>())?.map(Self)
    }

    /// Whether this is the id of that object.
    pub fn names(&self, kind: &str, content: &[u8]) -> bool {
        let mut hash = Context::new(if self.0.len() == 20 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 });
        hash.update(format!("{kind} {}\0", content.len()).as_bytes());
        hash.update(content);
        hash.finish().as_ref() == &*self.0
    }

    pub fn text(&self) -> String {
        hexadecimal(&self.0)
    }
}

/// A tag counts as a commit without a tree, whose parent is what it names.
pub struct Commit {
    pub tree: Option<ObjectId>,
    pub parents: Vec<ObjectId>,
}

#[derive(Clone, PartialEq)]
pub struct TreeEntry {
    pub mode: u32,
    pub id: ObjectId,
}

type Object = (&'static str, Rc<[u8]>);

pub struct Objects {
    directories: Vec<PathBuf>,
    /// Each index with its pack.
    packs: Vec<(File, File)>,
    /// By pack and offset. Trees are long chains of deltas, which share their bases.
    cache: HashMap<(usize, u64), Object>,
    cached_bytes: usize,
    inflater: Box<InflateState>,
}

impl Objects {
    pub fn open(common_dir: &Path) -> Self {
        let directories = [vec![common_dir.join("objects")], layout::alternates(common_dir)].concat();
        let files = directories.iter().flat_map(|directory| file::children(&directory.join("pack")));
        let indexes = files.map(|(path, _)| path).filter(|path| path.extension().is_some_and(|it| it == "idx"));
        let open =
            |index: PathBuf| Some((file::open(&index).ok()?.0, file::open(&index.with_extension("pack")).ok()?.0));
        let (packs, inflater) =
            (indexes.filter_map(open).take(MAX_PACKS).collect(), InflateState::new_boxed(DataFormat::Zlib));
        Self { directories, packs, cache: HashMap::new(), cached_bytes: 0, inflater }
    }

    /// Unset if it is missing, damaged or forged.
    pub fn commit(&mut self, id: &ObjectId) -> Option<Commit> {
        let (_, text) = self.read(id).filter(|(kind, _)| ["commit", "tag"].contains(kind))?;
        let headers = || text.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty());
        let named = |key: &'static [u8]| headers().filter_map(move |line| ObjectId::parse(line.strip_prefix(key)?));
        Some(Commit { tree: named(b"tree ").next(), parents: named(b"parent ").chain(named(b"object ")).collect() })
    }

    /// What `tree` holds at `path`, if anything. Unset if a tree on the way cannot be read.
    pub fn entry(&mut self, tree: &ObjectId, path: &Path) -> Option<Option<TreeEntry>> {
        let mut entry = TreeEntry { mode: libc::S_IFDIR, id: tree.clone() };
        for wanted in path {
            if entry.mode != libc::S_IFDIR {
                return Some(None);
            }
            let (_, listing) = self.read(&entry.id).filter(|(kind, _)| *kind == "tree")?;
            let mut rest = &*listing;
            entry = loop {
                let Some(end) = memchr::memchr(0, rest) else { return Some(None) };
                let (head, id) = rest.split_off(..end + 1 + tree.0.len())?.split_at(end + 1);
                let (mode, name) = head[..end].split_at(memchr::memchr(b' ', head)?);
                if name[1..] == *wanted.as_bytes() {
                    break TreeEntry {
                        mode: u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?,
                        id: ObjectId(id.into()),
                    };
                }
            };
        }
        Some(Some(entry))
    }

    fn read(&mut self, id: &ObjectId) -> Option<Object> {
        self.unverified(id, MAX_DELTA_CHAIN).filter(|(kind, content)| id.names(kind, content))
    }

    fn unverified(&mut self, id: &ObjectId, chain: usize) -> Option<Object> {
        let packed = self.packs.iter().enumerate().find_map(|(pack, (index, _))| Some((pack, offset(index, id)?)));
        if let Some((pack, offset)) = packed {
            return self.packed(pack, offset, chain);
        }
        let name = id.text();
        let (loose, _) =
            self.directories.iter().find_map(|it| file::open(&it.join(&name[..2]).join(&name[2..])).ok())?;
        let bytes = inflated(&mut self.inflater, &loose, 0)?;
        let kind = KINDS[1..].iter().find(|kind| bytes.starts_with(kind.as_bytes()))?;
        Some((kind, bytes[memchr::memchr(0, &bytes)? + 1..].into()))
    }

    fn packed(&mut self, pack: usize, offset: u64, chain: usize) -> Option<Object> {
        if let Some(known) = self.cache.get(&(pack, offset)) {
            return Some(known.clone());
        }
        let (mut buffer, chain) = ([0; 64], chain.checked_sub(1)?);
        self.packs[pack].1.read_at(&mut buffer, offset).ok()?;
        let (kind, mut header) = (buffer[0] >> 4 & 7, &buffer[..]);
        size(&mut header)?;
        let base = match kind {
            OFFSET_DELTA => {
                Some(self.packed(pack, offset.checked_sub(super::index::varint(&mut header)? as u64)?, chain)?)
            }
            ID_DELTA => Some([20, 32].into_iter().find_map(|length| {
                let base = self.unverified(&ObjectId(header.get(..length)?.into()), chain / 2)?;
                header = &header[length..];
                Some(base)
            })?),
            _ => None,
        };
        let data = inflated(&mut self.inflater, &self.packs[pack].1, offset + (buffer.len() - header.len()) as u64)?;
        let object: Object = match base {
            Some((kind, base)) => (kind, patched(&base, &data)?.into()),
            None => (KINDS.get(usize::from(kind))?, data.into()),
        };
        self.cached_bytes += object.1.len();
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        self.cache.insert((pack, offset), object.clone());
        Some(object)
    }
}

/// Where a pack holds `id`, by its index of version 2.
fn offset(index: &File, id: &ObjectId) -> Option<u64> {
    let number = |at: u64, length: usize| {
        let mut bytes = [0; 8];
        index.read_exact_at(&mut bytes[8 - length..], at).ok().map(|()| u64::from_be_bytes(bytes))
    };
    (number(0, 8)?.to_be_bytes() == INDEX_HEADER).then_some(())?;
    let below = |first: u64| if first == 0 { Some(0) } else { number(4 + 4 * first, 4) };
    let (ids, count, length) = (8 + 4 * 256, below(256)?, id.0.len() as u64);
    let (mut low, mut high, mut found) = (below(id.0[0].into())?, below(u64::from(id.0[0]) + 1)?, id.0.clone());
    while low < high {
        let middle = low.midpoint(high);
        index.read_exact_at(&mut found, ids + middle * length).ok()?;
        match found.cmp(&id.0) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Greater => high = middle,
            std::cmp::Ordering::Equal => {
                let offsets = ids + count * (length + 4);
                let short = number(offsets + 4 * middle, 4)?;
                return if short >> 31 == 0 {
                    Some(short)
                } else {
                    number(offsets + 4 * count + 8 * (short & 0x7fff_ffff), 8)
                };
            }
        }
    }
    None
}

/// The zlib stream that starts at `offset`, whose length nothing tells.
fn inflated(state: &mut InflateState, file: &File, start: u64) -> Option<Vec<u8>> {
    state.reset(DataFormat::Zlib);
    let (mut bytes, mut offset, mut input, mut output) = (Vec::new(), start, [0; 1024], [0; 4096]);
    while bytes.len().max((offset - start) as usize) <= MAX_OBJECT_BYTES {
        let length = file.read_at(&mut input, offset).ok()?;
        let step = inflate(state, &input[..length], &mut output, MZFlush::None);
        bytes.extend(&output[..step.bytes_written]);
        offset += step.bytes_consumed as u64;
        match step.status.ok()? {
            MZStatus::StreamEnd => return Some(bytes),
            _ if step.bytes_consumed + step.bytes_written == 0 => break,
            _ => {}
        }
    }
    None
}

/// `base` with a delta applied.
fn patched(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    size(&mut delta).and_then(|()| size(&mut delta))?;
    let mut result = Vec::new();
    while let Some(&instruction) = delta.split_off_first().filter(|_| result.len() <= MAX_OBJECT_BYTES) {
        if instruction & 0x80 == 0 {
            result.extend(delta.split_off(..usize::from(instruction))?);
            continue;
        }
        let mut operands = 0u64;
        for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
            operands |= u64::from(*delta.split_off_first()?) << (8 * bit);
        }
        let length = Some((operands >> 32) as usize).filter(|&length| length > 0).unwrap_or(0x10000);
        result.extend(base.get(operands as u32 as usize..)?.get(..length)?);
    }
    Some(result)
}

/// Skips a size. The hash vouches for the content, whatever that says.
fn size(bytes: &mut &[u8]) -> Option<()> {
    bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?).map(drop)
}
