//! Mount points, links and files in the directory that holds them.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use crate::plan::view::below;
use crate::sys::mount::{attach, clone_tree, locate};
use crate::sys::random;

/// How often a step is tried while someone else keeps changing the same name.
const ATTEMPTS: usize = 8;

/// Whose a directory is, which decides what may be created in it.
#[derive(Clone, Copy, PartialEq)]
pub enum ParentKind {
    /// Ours, and read-only once it is filled. `mode` is that of the directories on the way to its entries.
    Frame { mode: u32 },
    /// Ours, and writable.
    Private,
    /// A role's directory, a seed or an image. We may create in it, but a command has chosen what is there.
    Untrusted,
    /// The user's. Nothing is ever created in it.
    Host,
}

pub struct Parent<'a> {
    pub path: &'a Path,
    /// Unset for an entry that was left out, with all that it holds.
    pub mount: Option<OwnedFd>,
    pub kind: ParentKind,
}

impl Parent<'_> {
    pub fn mount(&self, tree: BorrowedFd, path: &Path, directory: bool) -> nix::Result<()> {
        let (base, relative) = self.split(path)?;
        if matches!(self.kind, ParentKind::Frame { .. } | ParentKind::Private) {
            return self.make(path, directory).and_then(|()| attach(tree, base, relative));
        }
        // Git may rename a new config over the old one between the two steps.
        retry(Errno::ENOENT, || attach(tree, self.point(path, directory)?, Path::new("")))
    }

    pub fn clone_directory(&self, path: &Path) -> nix::Result<OwnedFd> {
        if self.kind == ParentKind::Private {
            self.make(path, true)?;
        }
        clone_tree(self.point(path, true)?, "")
    }

    pub fn clone_file(&self, path: &Path) -> nix::Result<OwnedFd> {
        clone_tree(self.point(path, false)?, "")
    }

    /// Makes an empty directory or file in a directory of ours.
    pub fn make(&self, path: &Path, directory: bool) -> nix::Result<()> {
        if self.kind == ParentKind::Untrusted {
            return self.point(path, directory).map(drop);
        }
        match self.create(path, |base, name| make(base, name, directory, 0o755)) {
            Err(Errno::EEXIST) => Ok(()),
            made => made,
        }
    }

    pub fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> nix::Result<()> {
        self.create(path, |base, name| write_new(base, name, bytes, mode))
    }

    pub fn link(&self, path: &Path, text: &Path) -> nix::Result<()> {
        if self.kind != ParentKind::Untrusted {
            return self.create(path, |base, name| symlinkat(text, base, name));
        }
        let (parent, name) = self.clear_way_to(path)?;
        retry(Errno::EEXIST, || match symlinkat(text, &parent, name) {
            Err(Errno::EEXIST) if readlinkat(&parent, name).is_ok_and(|found| found == text) => Ok(()),
            Err(Errno::EEXIST) => displace(parent.as_fd(), name).and(Err(Errno::EEXIST)),
            linked => linked,
        })
    }

    fn split<'p>(&self, path: &'p Path) -> nix::Result<(BorrowedFd<'_>, &'p Path)> {
        self.mount.as_ref().map(AsFd::as_fd).zip(below(path, self.path)).ok_or(Errno::ENOENT)
    }

    /// Runs `step` in a directory of ours, after making the directories on the way if it misses them.
    fn create(&self, path: &Path, step: impl Fn(BorrowedFd, &Path) -> nix::Result<()>) -> nix::Result<()> {
        let (base, relative) = self.split(path)?;
        let mode = match self.kind {
            ParentKind::Frame { mode } => mode,
            ParentKind::Private => 0o755,
            ParentKind::Untrusted | ParentKind::Host => return Err(Errno::EROFS),
        };
        match step(base, relative) {
            Err(Errno::ENOENT) => {}
            done => return done,
        }
        for parent in relative.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
            let _ = make(base, parent, true, mode);
        }
        step(base, relative)
    }

    fn point(&self, path: &Path, directory: bool) -> nix::Result<OwnedFd> {
        let found = self.split(path).and_then(|(base, relative)| locate(base, relative));
        let fits = |point: &OwnedFd| fstat(point).is_ok_and(|it| it.st_mode & libc::S_IFMT == format(directory));
        if self.kind != ParentKind::Untrusted || found.as_ref().is_ok_and(fits) {
            return found;
        }
        self.clear_way_to(path).and_then(|(parent, name)| clear_way(parent.as_fd(), name, directory))
    }

    fn clear_way_to<'p>(&self, path: &'p Path) -> nix::Result<(OwnedFd, &'p Path)> {
        let (base, relative) = self.split(path)?;
        let mut names = relative.iter().map(Path::new);
        let last = names.next_back().ok_or(Errno::EINVAL)?;
        let parent =
            names.try_fold(locate(base, Path::new("."))?, |parent, name| clear_way(parent.as_fd(), name, true))?;
        Ok((parent, last))
    }
}

pub fn write_new(directory: BorrowedFd, name: &Path, bytes: &[u8], mode: u32) -> nix::Result<()> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = std::fs::File::from(openat(directory, name, flags, Mode::from_bits_truncate(mode))?);
    file.write_all(bytes).map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))
}

pub fn make(parent: BorrowedFd, name: &Path, directory: bool, mode: u32) -> nix::Result<()> {
    let mode = Mode::from_bits_truncate(if directory { mode } else { mode & 0o600 });
    if directory { mkdirat(parent, name, mode) } else { mknodat(parent, name, SFlag::S_IFREG, mode, 0) }
}

fn format(directory: bool) -> u32 {
    if directory { libc::S_IFDIR } else { libc::S_IFREG }
}

/// A handle on a directory or a regular file called `name`, whatever stood there before.
fn clear_way(parent: BorrowedFd, name: &Path, directory: bool) -> nix::Result<OwnedFd> {
    retry(Errno::EEXIST, || {
        match locate(parent, name) {
            Ok(found) if fstat(&found)?.st_mode & libc::S_IFMT == format(directory) => return Ok(found),
            Ok(_) => displace(parent, name)?,
            Err(Errno::ENOENT) => make(parent, name, directory, 0o700)?,
            Err(errno) => return Err(errno),
        }
        Err(Errno::EEXIST)
    })
}

/// Removes a link. Anything else may be somebody's work, so it gets another name.
fn displace(parent: BorrowedFd, name: &Path) -> nix::Result<()> {
    let displaced = if readlinkat(parent, name).is_ok() {
        unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)
    } else {
        let mut aside = name.as_os_str().to_owned();
        aside.push(format!(".displaced-{:08x}", random::number().map_err(|_| Errno::EIO)? as u32));
        renameat(parent, name, parent, aside.as_os_str())
    };
    // Another run of the role may have been faster.
    displaced.or_else(|errno| if matches!(errno, Errno::ENOENT | Errno::EISDIR) { Ok(()) } else { Err(errno) })
}

fn retry<T>(transient: Errno, step: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
    let mut attempts = (0..ATTEMPTS).map(|_| step());
    attempts.find(|result| result.as_ref().err() != Some(&transient)).unwrap_or(Err(transient))
}
