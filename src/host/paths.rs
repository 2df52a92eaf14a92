//! Resolves paths the way the kernel does, and remembers the links on the way.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use foldhash::{HashMap, HashSet};

/// The kernel's own limit for one lookup.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Directory,
    File,
    Socket,
    Device,
    Missing,
    /// Behind a directory that the caller cannot search, or a loop of links.
    Unreachable,
}

impl FileKind {
    pub fn exists(self) -> bool {
        !matches!(self, Self::Missing | Self::Unreachable)
    }

    /// The kind of anything but a link.
    pub fn of(file_type: std::fs::FileType) -> Self {
        if file_type.is_dir() {
            Self::Directory
        } else if file_type.is_socket() {
            Self::Socket
        } else if file_type.is_char_device() || file_type.is_block_device() {
            Self::Device
        } else {
            Self::File
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// Where the link itself is. Its parent is free of links.
    pub path: PathBuf,
    /// What it says.
    pub text: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    /// Absolute and free of links. A missing tail is kept as it was written.
    pub path: PathBuf,
    pub kind: FileKind,
    pub links: Vec<Link>,
}

/// What one name is, with no link followed.
#[derive(Clone)]
pub enum Lstat {
    Plain(FileKind),
    Link(PathBuf),
}

/// Looks at each name once, so one compilation sees one state of the host.
#[derive(Default)]
pub struct Resolver {
    seen: RefCell<HashMap<OsString, Lstat>>,
    /// The directories that a resolution has gone through, so they are free of links.
    walked: RefCell<HashSet<OsString>>,
    /// The directory that stands for `/`, if that is not the host's own.
    root: Option<PathBuf>,
}

impl Resolver {
    /// One for which the resolved `root` is `/`, so that no link leads out of it.
    pub fn within(root: &Path) -> Self {
        Self { root: Some(root.into()), ..Self::default() }
    }

    /// Resolves an absolute path.
    pub fn resolve(&self, path: &Path) -> Resolved {
        let known = splits(path).find(|(above, _)| self.walked.borrow().contains(*above));
        let (start, rest) = known.unwrap_or((OsStr::new("/"), path));
        let mut resolved = Resolved {
            path: PathBuf::with_capacity(path.as_os_str().len()),
            kind: FileKind::Directory,
            links: Vec::new(),
        };
        resolved.path.push(start);
        self.follow(rest, &mut resolved);
        resolved
    }

    pub fn kind(&self, path: &Path) -> FileKind {
        self.resolve(path).kind
    }

    fn follow(&self, path: &Path, at: &mut Resolved) {
        for component in path.components() {
            match component {
                Component::RootDir => at.path.push("/"),
                Component::CurDir | Component::Prefix(_) => {}
                Component::ParentDir => {
                    at.path.pop();
                    if at.kind != FileKind::Directory && at.links.len() < MAX_LINKS {
                        at.kind = self.kind(&at.path);
                    }
                }
                Component::Normal(name) => {
                    at.path.push(name);
                    match at.kind {
                        FileKind::Directory => self.step(at),
                        FileKind::Unreachable => {}
                        _ => at.kind = FileKind::Missing,
                    }
                }
            }
        }
    }

    fn step(&self, at: &mut Resolved) {
        match self.entry(&at.path) {
            Lstat::Plain(FileKind::Directory) if self.walked.borrow().contains(at.path.as_os_str()) => {}
            Lstat::Plain(FileKind::Directory) => _ = self.walked.borrow_mut().insert(at.path.clone().into()),
            Lstat::Plain(kind) => at.kind = kind,
            Lstat::Link(_) if at.links.len() >= MAX_LINKS => at.kind = FileKind::Unreachable,
            Lstat::Link(text) => {
                at.links.push(Link { path: at.path.clone(), text: text.clone() });
                at.path.pop();
                self.follow(&text, at);
            }
        }
    }

    /// Records what a link-free path is known to be, or will be by launch.
    pub fn assume(&self, path: &Path, kind: FileKind) {
        self.seen.borrow_mut().insert(path.into(), Lstat::Plain(kind));
    }

    /// Lists `directory`, and so settles each of the relative `paths` whose first name it lacks with no look of its own.
    pub fn list<'a>(&self, directory: &Path, paths: impl Iterator<Item = &'a str>) -> io::Result<Vec<OsString>> {
        let directory = self.resolve(directory).path;
        let entries: Vec<_> = directory.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        // Some file systems ignore case.
        let present: HashSet<_> = entries.iter().map(|entry| entry.to_ascii_lowercase()).collect();
        let names = paths.map(|path| OsStr::new(path.split('/').next().unwrap_or(path)));
        for name in names.filter(|name| !present.contains(&name.to_ascii_lowercase())) {
            self.seen.borrow_mut().entry(joined(&directory, name).into()).or_insert(Lstat::Plain(FileKind::Missing));
        }
        Ok(entries)
    }

    /// The entries of `directory`, or none if it cannot be listed. Only a link among them needs a look of its own later.
    pub fn children(&self, directory: &Path) -> impl Iterator<Item = (PathBuf, std::fs::FileType)> + use<'_> {
        let resolved = self.resolve(directory).path;
        super::git::file::children(directory).inspect(move |(path, kind)| {
            if let Some(name) = path.file_name().filter(|_| !kind.is_symlink()) {
                let known = Lstat::Plain(FileKind::of(*kind));
                self.seen.borrow_mut().entry(joined(&resolved, name).into()).or_insert(known);
            }
        })
    }

    /// Records that a directory will exist by launch, with what is missing above it. Gives its resolved path.
    pub fn assume_made(&self, directory: &Path) -> PathBuf {
        let resolved = self.resolve(directory).path;
        let missing: Vec<_> = resolved.ancestors().take_while(|path| self.kind(path) == FileKind::Missing).collect();
        missing.into_iter().for_each(|path| self.assume(path, FileKind::Directory));
        resolved
    }

    /// The text of what a listing showed to be a link, in a directory that is free of links.
    pub fn link_text(&self, path: &Path) -> Option<PathBuf> {
        let text = path.read_link().ok()?;
        self.seen.borrow_mut().entry(path.into()).or_insert_with(|| Lstat::Link(text.clone()));
        Some(text)
    }

    /// What is at `path`, whose parent is free of links.
    pub fn entry(&self, path: &Path) -> Lstat {
        let seen = self.seen.borrow();
        if let Some(entry) = seen.get(path.as_os_str()) {
            return entry.clone();
        } else if let Some(Lstat::Plain(FileKind::Missing)) = splits(path).find_map(|(above, _)| seen.get(above)) {
            return Lstat::Plain(FileKind::Missing);
        }
        drop(seen);
        let rooted = self.root.as_ref().map(|root| root.join(path.strip_prefix("/").unwrap_or(path)));
        let real = rooted.as_deref().unwrap_or(path);
        let entry = match real.symlink_metadata() {
            Ok(meta) if meta.is_symlink() => real.read_link().map_or(Lstat::Plain(FileKind::Unreachable), Lstat::Link),
            Ok(meta) => Lstat::Plain(FileKind::of(meta.file_type())),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Lstat::Plain(FileKind::Missing)
            }
            Err(_) => Lstat::Plain(FileKind::Unreachable),
        };
        self.seen.borrow_mut().insert(path.into(), entry.clone());
        entry
    }
}

/// `Path::join` with one allocation and not two, for the long lists that every launch goes through.
pub fn joined(directory: &Path, rest: impl AsRef<Path>) -> PathBuf {
    let mut path = PathBuf::with_capacity(directory.as_os_str().len() + 1 + rest.as_ref().as_os_str().len());
    path.extend([directory, rest.as_ref()]);
    path
}

/// Each way to cut `path` into a start and a relative rest, the longest start first.
fn splits(path: &Path) -> impl Iterator<Item = (&OsStr, &Path)> {
    let bytes = path.as_os_str().as_bytes();
    let cuts = (1..bytes.len()).rev().filter(|&cut| bytes[cut] == b'/' && bytes.get(cut + 1) != Some(&b'/'));
    cuts.map(|cut| (OsStr::from_bytes(&bytes[..cut]), Path::new(OsStr::from_bytes(&bytes[cut + 1..]))))
}
