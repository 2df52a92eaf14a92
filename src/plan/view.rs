//! The file system that the command sees.

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Ids;
use super::access::{Authority, Rule};
use super::any_path;
use crate::origin::Origin;

/// A read-only directory inside for the files that we generate.
pub const GENERATED_DIR: &str = "/run/sandbox-run";

#[derive(Clone, Debug, Default, Serialize)]
pub struct View {
    /// In `tree_order`, starting with `/`.
    pub entries: Vec<ViewEntry>,
    pub aliases: Vec<Alias>,
    /// Host sockets that may be connected to, or directories of them.
    #[serde(with = "any_path")]
    pub sockets: Vec<PathBuf>,
    /// Under the Landlock engine: the directory, made at launch, that holds the private home and `TMPDIR`.
    #[serde(with = "any_path")]
    pub scratch: Option<PathBuf>,
}

/// A host tree that is shown at another path, or in another way, than the access tree gives it.
#[derive(Clone, Debug, Serialize)]
pub struct Alias {
    #[serde(with = "any_path")]
    pub target: PathBuf,
    pub grant: Rule,
    /// Whether writes go to a private layer.
    pub is_seed: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ViewEntry {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub what: EntryKind,
    pub authority: Authority,
    pub origin: Origin,
    /// The index of the nearest entry above. `/` is its own.
    pub parent: usize,
}

#[derive(Clone, Debug, Serialize)]
pub enum EntryKind {
    Host(HostTree),
    /// A directory of the role's. What it holds is not trusted.
    Role {
        #[serde(with = "any_path")]
        source: PathBuf,
    },
    /// A host directory under a layer in memory that takes the writes.
    Seed {
        #[serde(with = "any_path")]
        source: PathBuf,
        /// Relative paths that stay missing even if the host creates them.
        #[serde(with = "any_path")]
        absent: Vec<PathBuf>,
        /// It is one of many in a directory. They get one layer over that, of which each shows its own part.
        shares_layer: bool,
    },
    /// The image under its layer: all of it at `/`, and elsewhere a part that is kept in place, or read-only.
    Image {
        directory: bool,
        write: bool,
    },
    /// A writable directory in memory.
    Private {
        mode: u32,
    },
    /// A read-only directory in memory that holds only what is listed below it.
    Frame,
    /// A directory in a private one that leads to a host tree, and so may not be renamed.
    Fixed,
    /// A denied path. A directory holds what is listed below it, and cannot be listed itself.
    Hidden {
        directory: bool,
        sealed: bool,
    },
    File {
        content: Content,
        write: bool,
    },
    Link {
        #[serde(with = "any_path")]
        text: PathBuf,
    },
    Proc,
    Terminals,
}

#[derive(Clone, Debug, Serialize)]
pub struct HostTree {
    /// Resolved.
    #[serde(with = "any_path")]
    pub source: PathBuf,
    pub directory: bool,
    pub write: bool,
    pub devices: bool,
    /// It only makes a part of the tree above it read-only.
    pub restricts: bool,
    /// Left out if the source is missing at launch, as it may be in a workspace copy.
    pub optional: bool,
    /// Set for a root caller if another user owns the tree. Inside, that user and root trade places.
    pub owner: Option<Ids>,
    /// Paths in the tree that may not be renamed or removed, relative to it and in `tree_order`.
    #[serde(with = "any_path")]
    pub pins: Vec<PathBuf>,
}

/// The bytes of a file that exists in memory only.
#[derive(Clone, Debug, Serialize)]
pub enum Content {
    Bytes(#[serde(with = "any_path")] Vec<u8>),
    /// As `Bytes`, in a file that can be executed.
    Script(#[serde(with = "any_path")] Vec<u8>),
    /// Copied at launch from this resolved path on the host.
    HostFile(#[serde(with = "any_path")] PathBuf),
    /// Supplied at launch, in `Staged::files`.
    Staged,
}

impl Content {
    pub fn mode(&self) -> u32 {
        if matches!(self, Self::Script(_)) { 0o700 } else { 0o600 }
    }

    /// On an image, which may have other users.
    pub fn public_mode(&self) -> u32 {
        if matches!(self, Self::Script(_)) { 0o755 } else { 0o644 }
    }
}

/// What Landlock allows on an entry and on everything below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LandlockRights {
    Nothing,
    Read,
    Write,
}

impl ViewEntry {
    pub fn new(path: impl Into<PathBuf>, what: EntryKind, authority: Authority, origin: &Origin) -> Self {
        Self { path: path.into(), what, authority, origin: origin.clone(), parent: 0 }
    }
}

impl EntryKind {
    pub fn is_directory(&self) -> bool {
        match self {
            Self::Host(HostTree { directory, .. }) | Self::Hidden { directory, .. } | Self::Image { directory, .. } => {
                *directory
            }
            Self::File { .. } | Self::Link { .. } => false,
            _ => true,
        }
    }

    /// Whether the names in it are the host's, so that we may create none.
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Proc | Self::Terminals)
    }

    /// What the command needs of Landlock here.
    pub fn landlock_rights(&self) -> LandlockRights {
        match self {
            Self::Frame | Self::Fixed | Self::Hidden { .. } | Self::Link { .. } => LandlockRights::Nothing,
            Self::Host(HostTree { write: false, .. })
            | Self::File { write: false, .. }
            | Self::Image { write: false, .. } => LandlockRights::Read,
            _ => LandlockRights::Write,
        }
    }
}

impl Alias {
    /// Where `path`, which lies at or below the target, is on the host.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        moved(path, &self.target, &self.grant.path)
    }
}

impl View {
    /// Where the socket that programs inside know as `path` is, if there are no mounts to put it there.
    pub fn in_scratch(&self, path: &str) -> Option<PathBuf> {
        Some(self.scratch.as_ref()?.join(Path::new(path).file_name()?))
    }

    /// The deepest alias that holds `path`.
    pub fn alias_at(&self, path: &Path) -> Option<&Alias> {
        let holding = self.aliases.iter().filter(|alias| below(path, &alias.target).is_some());
        holding.max_by_key(|alias| alias.target.as_os_str().len())
    }

    /// Whether the image is what holds `entry`.
    pub fn is_in_image(&self, entry: &ViewEntry) -> bool {
        matches!(self.entries[entry.parent].what, EntryKind::Image { .. })
    }

    /// The entries above the one at `index`, nearest first.
    pub fn above(&self, index: usize) -> impl Iterator<Item = &ViewEntry> {
        let up = |&index: &usize| (index != 0).then(|| self.entries[index].parent);
        std::iter::successors(up(&index), up).map(|index| &self.entries[index])
    }

    /// Where, on the host, a role holds the mount point of a file.
    pub fn files_over_role(&self) -> Vec<PathBuf> {
        let on_host = |(index, entry): (usize, &ViewEntry)| {
            let is_file = !entry.what.is_directory() && !matches!(entry.what, EntryKind::Link { .. });
            match self.above(index).find(|above| is_file && !matches!(above.what, EntryKind::Fixed))? {
                ViewEntry { path, what: EntryKind::Role { source }, .. } => Some(moved(&entry.path, path, source)),
                _ => None,
            }
        };
        self.entries.iter().enumerate().filter_map(on_host).collect()
    }

    /// What Landlock allows at an entry because of the entries above it. Its rules only ever add up.
    pub fn inherited_rights(&self, index: usize) -> LandlockRights {
        self.above(index).map(|entry| entry.what.landlock_rights()).max().unwrap_or(LandlockRights::Nothing)
    }

    /// The entries at and below `path`.
    pub fn entries_below(&self, path: &Path) -> &[ViewEntry] {
        let onward = &self.entries[self.entries.partition_point(|entry| tree_order(&entry.path, path).is_lt())..];
        &onward[..onward.partition_point(|entry| below(&entry.path, path).is_some())]
    }

    /// The entry that is, or holds, `path`.
    pub fn holder(&self, path: &Path) -> Option<&ViewEntry> {
        holder_among(&self.entries, path)
    }
}

/// `entries` are in `tree_order`.
pub fn holder_among<'a>(entries: &'a [ViewEntry], path: &Path) -> Option<&'a ViewEntry> {
    let find = |path| entries.binary_search_by(|entry| tree_order(&entry.path, path)).ok();
    lineage(path).find_map(find).map(|index| &entries[index])
}

/// Whether `path` is in `/dev`, less the ordinary files of `/dev/shm`.
pub fn is_among_devices(path: &Path) -> bool {
    below(path, Path::new("/dev")).is_some_and(|rest| !rest.starts_with("shm"))
}

/// The process whose directory in `/proc` is, or holds, `path`.
pub fn process_in_proc(path: &Path) -> Option<u32> {
    below(path, Path::new("/proc"))?.iter().next()?.to_str()?.parse().ok()
}

/// Sorts normal paths so that each is followed at once by those below it. Faster than `Path::cmp`.
pub fn tree_order(a: &Path, b: &Path) -> Ordering {
    let (a, b) = (a.as_os_str().as_bytes(), b.as_os_str().as_bytes());
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks().0);
    let mut common = 8 * words.take_while(|(a, b)| a == b).count();
    while common < a.len() && a.get(common) == b.get(common) {
        common += 1;
    }
    let rank = |byte: Option<&u8>| byte.map(|&byte| if byte == b'/' { 0 } else { byte });
    rank(a.get(common)).cmp(&rank(b.get(common)))
}

/// The part of `path` below `base`, if it is `base` or lies in it. Both are normal and absolute.
pub fn below<'a>(path: &'a Path, base: &Path) -> Option<&'a Path> {
    let rest = match path.as_os_str().as_bytes().strip_prefix(base.as_os_str().as_bytes())? {
        [b'/', rest @ ..] => rest,
        rest if rest.is_empty() || base.as_os_str().len() == 1 => rest,
        _ => return None,
    };
    Some(Path::new(std::ffi::OsStr::from_bytes(rest)))
}

/// Where `path` is when the tree at `from` is shown at `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match below(path, from) {
        Some(rest) if rest.as_os_str().is_empty() => to.into(),
        Some(rest) => to.join(rest),
        None => path.into(),
    }
}

/// A normal path and the directories above it, nearest first. Faster than `Path::ancestors`.
pub fn lineage(path: &Path) -> impl Iterator<Item = &Path> {
    fn above<'a>(path: &&'a [u8]) -> Option<&'a [u8]> {
        let slash = path.iter().rposition(|&byte| byte == b'/').filter(|_| path.len() > 1)?;
        Some(&path[..slash.max(1)])
    }
    std::iter::successors(Some(path.as_os_str().as_bytes()), above)
        .map(|path| Path::new(std::ffi::OsStr::from_bytes(path)))
}
