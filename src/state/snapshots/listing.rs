//! What a snapshot knows of each path, and the stored form of that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::pool::Digest;
use crate::sys::files::Stamp;

/// Paths are absolute and resolved.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    /// The entries of each directory, by name. The roots are the entries of "", and their names are whole paths.
    pub directories: BTreeMap<OsString, Vec<Listed>>,
    /// The ignore patterns that start at each directory.
    pub ignores: BTreeMap<OsString, Vec<u8>>,
    /// Left out, whether or not they exist.
    pub hidden: BTreeSet<OsString>,
}

#[derive(Debug, PartialEq)]
pub struct Listed {
    pub name: OsString,
    pub node: Node,
}

#[derive(Debug, PartialEq)]
pub enum Node {
    Directory {
        permissions: u32,
    },
    Link(OsString),
    File(ListedFile),
    /// Something is there, and the snapshot does not hold it.
    LeftOut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ListedFile {
    pub permissions: u32,
    pub stamp: Stamp,
    pub digest: Digest,
    pub source: Source,
}

/// Where the pool has a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// Nowhere yet.
    Unread,
    /// Under the file's own digest.
    Whole,
    /// In one of git's object files: a pack, or a loose object if `offset` is 0.
    Blob { holder: Digest, offset: u64 },
}

impl Listed {
    pub fn among<'a>(entries: &'a [Self], name: &OsStr) -> Option<&'a Node> {
        entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok().map(|at| &entries[at].node)
    }
}

impl Listing {
    pub fn entries(&self, directory: &Path) -> &[Listed] {
        self.directories.get(directory.as_os_str()).map_or(&[], Vec::as_slice)
    }

    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        self.entries(Path::new("")).iter().map(|root| Path::new(&root.name))
    }

    pub fn get(&self, path: &Path) -> Option<&Node> {
        let root = Listed::among(self.entries(Path::new("")), path.as_os_str());
        root.or_else(|| Listed::among(self.entries(path.parent()?), path.file_name()?))
    }

    pub fn file(&self, path: &Path) -> Option<&ListedFile> {
        if let Node::File(file) = self.get(path)? { Some(file) } else { None }
    }

    /// The files of the pool that it cannot do without.
    pub fn needs(&self) -> BTreeSet<Digest> {
        let mut needs = Vec::from_iter(self.directories.values().flatten().filter_map(|entry| match entry.node {
            Node::File(ListedFile { source: Source::Blob { holder, .. }, .. }) => Some(holder),
            Node::File(file) => Some(file.digest),
            _ => None,
        }));
        needs.dedup();
        needs.into_iter().collect()
    }

    /// Numbers are little-endian, a list starts with its length, and a name ends in a NUL.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.list(self.directories.iter(), |out, (path, entries)| {
            out.name(path);
            out.list(entries.iter(), Encoder::entry);
        });
        out.list(self.ignores.iter(), |out, (path, patterns)| {
            out.name(path);
            out.list(patterns.iter(), |out, byte| out.bytes.push(*byte));
        });
        out.list(self.hidden.iter(), |out, path| out.name(path));
        out.bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut from = Decoder { bytes, holder: Digest::default() };
        let directories = from.list(|from| Some((from.name()?, from.list(Decoder::entry)?)))?;
        let ignores = from.list(|from| Some((from.name()?, from.list(|from| from.take().map(|[byte]| byte))?)))?;
        Some(Self { directories, ignores, hidden: from.list(Decoder::name)? })
    }
}

const DIRECTORY: u8 = b'd';
const LINK: u8 = b'l';
const LEFT_OUT: u8 = b'-';
const WHOLE: u8 = b'f';
const BLOB: u8 = b'b';
/// Nearly every blob lies in the same pack as the one before it, which is then not named again.
const BLOB_IN_SAME_HOLDER: u8 = b's';

#[derive(Default)]
struct Encoder {
    bytes: Vec<u8>,
    holder: Digest,
}

impl Encoder {
    fn list<T>(&mut self, items: impl ExactSizeIterator<Item = T>, each: impl Fn(&mut Self, T)) {
        self.put(&(items.len() as u32).to_le_bytes());
        items.for_each(|item| each(self, item));
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn name(&mut self, name: &OsStr) {
        self.put(name.as_bytes());
        self.bytes.push(0);
    }

    fn entry(&mut self, Listed { name, node }: &Listed) {
        self.name(name);
        match node {
            Node::Directory { permissions } => {
                self.bytes.push(DIRECTORY);
                self.put(&(*permissions as u16).to_le_bytes());
            }
            Node::Link(text) => {
                self.bytes.push(LINK);
                self.name(text);
            }
            Node::File(file) => self.file(file),
            Node::LeftOut => self.bytes.push(LEFT_OUT),
        }
    }

    fn file(&mut self, ListedFile { permissions, stamp, digest, source }: &ListedFile) {
        if let Source::Blob { holder, offset } = *source {
            if std::mem::replace(&mut self.holder, holder) == holder {
                self.bytes.push(BLOB_IN_SAME_HOLDER);
            } else {
                self.bytes.push(BLOB);
                self.put(&holder);
            }
            self.put(&offset.to_le_bytes());
        } else {
            self.bytes.push(WHOLE);
        }
        self.put(&(*permissions as u16).to_le_bytes());
        self.put([stamp.inode, stamp.size, stamp.modified, stamp.changed].map(u64::to_le_bytes).as_flattened());
        self.put(digest);
    }
}

struct Decoder<'a> {
    bytes: &'a [u8],
    holder: Digest,
}

impl Decoder<'_> {
    fn list<T, C: FromIterator<T>>(&mut self, each: impl Fn(&mut Self) -> Option<T>) -> Option<C> {
        (0..u32::from_le_bytes(self.take()?)).map(|_| each(self)).collect()
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    fn permissions(&mut self) -> Option<u32> {
        self.take().map(|bytes| u16::from_le_bytes(bytes).into())
    }

    fn name(&mut self) -> Option<OsString> {
        let name = self.bytes.split_off(..=memchr::memchr(0, self.bytes)?)?;
        Some(OsStr::from_bytes(name.split_last()?.1).into())
    }

    fn entry(&mut self) -> Option<Listed> {
        let (name, [tag]) = (self.name()?, self.take()?);
        if tag == BLOB {
            self.holder = self.take()?;
        }
        let source = match tag {
            DIRECTORY => return Some(Listed { name, node: Node::Directory { permissions: self.permissions()? } }),
            LINK => return Some(Listed { name, node: Node::Link(self.name()?) }),
            LEFT_OUT => return Some(Listed { name, node: Node::LeftOut }),
            WHOLE => Source::Whole,
            BLOB | BLOB_IN_SAME_HOLDER => Source::Blob { holder: self.holder, offset: self.number()? },
            _ => return None,
        };
        let permissions = self.permissions()?;
        let stamp =
            Stamp { inode: self.number()?, size: self.number()?, modified: self.number()?, changed: self.number()? };
        Some(Listed { name, node: Node::File(ListedFile { permissions, stamp, digest: self.take()?, source }) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_wrote_and_nothing_shorter() {
        let stamp = Stamp { inode: 1, size: 2, modified: 3, changed: u64::MAX };
        let file = |source| Node::File(ListedFile { permissions: 0o640, stamp, digest: [7; 16], source });
        let blob = |holder, offset| file(Source::Blob { holder: [holder; 16], offset });
        let nodes = [Node::Directory { permissions: 0o755 }, Node::Link("a".into()), Node::LeftOut];
        let nodes = nodes.into_iter().chain([blob(1, 12), file(Source::Whole), blob(1, 40), blob(2, 0)]);
        let entries = nodes.map(|node| Listed { name: OsStr::from_bytes(b"\xff").into(), node }).collect();
        let listing = Listing {
            directories: [("/w".into(), entries)].into(),
            ignores: [("/w".into(), b"a\0\n".into())].into(),
            hidden: ["/w/h".into()].into(),
        };
        let bytes = listing.encode();
        assert_eq!(Listing::decode(&bytes), Some(listing));
        assert!((0..bytes.len()).all(|length| Listing::decode(&bytes[..length]).is_none()));
    }
}
