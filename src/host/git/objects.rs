//! Reads commits and trees, loose or packed. A command may have forged any file here, so each object is hashed.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::packs::{self, Stored, Unpacker};
use super::{file, layout};
use crate::text::hexadecimal;

const MAX_OBJECT_BYTES: usize = 16 << 20;
const MAX_CACHED_BYTES: usize = 32 << 20;
const MAX_DELTA_CHAIN: usize = 500;
const MAX_PACKS: usize = 128;

/// By their numbers in a pack.
const KINDS: [&str; 5] = ["", "commit", "tree", "blob", "tag"];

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
    unpacker: Unpacker,
}

impl Objects {
    pub fn open(common_dir: &Path) -> Self {
        let directories = [vec![common_dir.join("objects")], layout::alternates(common_dir)].concat();
        let files = directories.iter().flat_map(|directory| file::children(&directory.join("pack")));
        let indexes = files.map(|(path, _)| path).filter(|path| path.extension().is_some_and(|it| it == "idx"));
        let open =
            |index: PathBuf| Some((file::open(&index).ok()?.0, file::open(&index.with_extension("pack")).ok()?.0));
        let packs = indexes.filter_map(open).take(MAX_PACKS).collect();
        Self { directories, packs, cache: HashMap::new(), cached_bytes: 0, unpacker: Unpacker::new(MAX_OBJECT_BYTES) }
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
        let mut indexes = self.packs.iter().map(|(index, _)| index).enumerate();
        if let Some((pack, offset)) = indexes.find_map(|(pack, it)| Some((pack, packs::offset_in_pack(it, &id.0)?))) {
            return self.packed(pack, offset, chain);
        }
        let name = id.text();
        let (loose, _) =
            self.directories.iter().find_map(|it| file::open(&it.join(&name[..2]).join(&name[2..])).ok())?;
        let bytes = self.unpacker.inflate(&loose, 0)?;
        let kind = KINDS[1..].iter().find(|kind| bytes.starts_with(kind.as_bytes()))?;
        Some((kind, bytes[memchr::memchr(0, &bytes)? + 1..].into()))
    }

    fn packed(&mut self, pack: usize, offset: u64, chain: usize) -> Option<Object> {
        if let Some(known) = self.cache.get(&(pack, offset)) {
            return Some(known.clone());
        }
        let ((stored, data), chain) = (packs::entry(&self.packs[pack].1, offset)?, chain.checked_sub(1)?);
        let patched = |objects: &mut Self, (kind, base): Object, data| {
            Some((kind, objects.unpacker.patch(&base, &objects.packs[pack].1, data)?.into()))
        };
        let object: Object = match stored {
            Stored::Whole(kind) => {
                (KINDS.get(usize::from(kind))?, self.unpacker.inflate(&self.packs[pack].1, data)?.into())
            }
            Stored::OffsetDelta(base) => self.packed(pack, base, chain).and_then(|base| patched(self, base, data))?,
            Stored::IdDelta => [20, 32].into_iter().find_map(|length| {
                let mut id = vec![0; length];
                self.packs[pack].1.read_exact_at(&mut id, data).ok()?;
                let base = self.unverified(&ObjectId(id.into()), chain / 2)?;
                patched(self, base, data + length as u64)
            })?,
        };
        self.cached_bytes += object.1.len();
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        self.cache.insert((pack, offset), object.clone());
        Some(object)
    }
}
