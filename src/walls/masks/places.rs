//! The paths that need a mount, and how each gets it during the run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, readlinkat};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::stat::{FileStat, Mode, fstat, mkdirat};
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::watches::Watches;
use crate::error::{Error, Result};
use crate::plan::view::{EntryKind, HostTree, View, ViewEntry, holder_among, moved};
use crate::sys::descriptors::proc_path;
use crate::sys::mount::{READ_ONLY, attach, clone_mount, clone_tree, locate, restrict_tree, set_propagation};
use crate::text::shown;
use crate::walls::mounts::mask_name;

/// How often a mount is tried on a name that keeps being replaced. The last replacement is an event of its own.
const ATTEMPTS: usize = 8;

/// How many paths new links may add. The command can make links too.
const MOST_LINKED: usize = 16_384;

/// What belongs on a path. Of two, the later is the stricter.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    /// The host's own object, read-only.
    ReadOnly,
    /// A mask on what was not hidden at launch, so the user is told.
    HiddenLate,
    Hidden,
    /// What has this name in the staging file system.
    Staged {
        name: String,
        write: bool,
    },
    /// The mask of a protected root or a store. It is too late to put that back.
    Seal,
}

#[derive(Default)]
struct Place {
    /// Unset for a directory that only leads to other places.
    cover: Option<Cover>,
    is_parent: bool,
    /// Its cover was mounted during the run.
    is_remounted: bool,
    /// The inode that was last pinned here during the run. The pin keeps that number from being used again.
    pinned: Option<u64>,
}

pub struct Places {
    /// A path is followed at once by those below it.
    by_path: BTreeMap<PathBuf, Place>,
    /// The view, less its files.
    directories: Vec<ViewEntry>,
    staging: OwnedFd,
    /// That of the staging file system, and that of the masks, which may be another.
    own_devices: Vec<u64>,
    pins: usize,
    linked: usize,
    /// The paths that got a `Cover::HiddenLate`.
    pub appeared: BTreeSet<PathBuf>,
}

impl Places {
    pub fn new(view: &View, staging: OwnedFd) -> nix::Result<Self> {
        let masks = locate(&staging, mask_name(false).as_ref()).and_then(fstat).ok();
        Ok(Self {
            by_path: BTreeMap::new(),
            directories: view.entries.iter().filter(|entry| entry.what.is_directory()).cloned().collect(),
            own_devices: masks.into_iter().chain([fstat(&staging)?]).map(|own| own.st_dev).collect(),
            staging,
            pins: 0,
            linked: 0,
            appeared: BTreeSet::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.by_path.len()
    }

    /// Adds `path`, and the host's directories on the way to it. Gives the highest place that changed.
    pub fn add<'p>(&mut self, path: &'p Path, cover: Cover) -> Option<&'p Path> {
        let (place, cover) = (self.by_path.entry(path.into()).or_default(), Some(cover));
        if place.cover >= cover {
            return None;
        }
        place.cover = cover;
        let mut highest = path;
        for parent in path.ancestors().skip(1) {
            if self.host_tree(parent).is_some() {
                if std::mem::replace(&mut self.by_path.entry(parent.into()).or_default().is_parent, true) {
                    break;
                }
                highest = parent;
            }
        }
        Some(highest)
    }

    /// Covers what is bare at or below `top`, and gives those paths. An error means that the run has to end.
    pub fn check(&mut self, top: &Path, watches: &mut Watches) -> Result<Vec<PathBuf>> {
        let (mut pending, mut covered) = (vec![top.to_owned()], Vec::new());
        while let Some(top) = pending.pop() {
            // A directory is watched before its entries are looked at, so none can appear unseen.
            for path in self.below(&top).map(|(path, _)| path.clone()).collect::<Vec<_>>() {
                let mut attempts = (0..ATTEMPTS).map(|_| self.check_one(&path, watches, &mut pending));
                match attempts.find(|checked| *checked != Err(Errno::ENOENT)).unwrap_or(Ok(false)) {
                    Ok(is_covered) => covered.extend(is_covered.then_some(path)),
                    Err(errno) => return Err(self.failure(&path, errno)),
                }
            }
        }
        Ok(covered)
    }

    pub fn remounted(&self) -> impl DoubleEndedIterator<Item = &PathBuf> {
        self.by_path.iter().filter(|(_, place)| place.is_remounted).map(|(path, _)| path)
    }

    /// A mount that stays is told of, if the quarantine fails to rename it.
    pub fn unmount(&self) {
        let pins = (0..self.pins).map(|pin| proc_path(&self.staging).join(pin_name(pin)));
        for point in self.remounted().rev().cloned().chain(pins) {
            let _ = umount2(&point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
        }
    }

    fn below(&self, top: &Path) -> impl Iterator<Item = (&PathBuf, &Place)> {
        let onward = self.by_path.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        onward.take_while(move |(path, _)| path.starts_with(top))
    }

    fn host_tree(&self, path: &Path) -> Option<(&Path, &HostTree)> {
        match holder_among(&self.directories, path)? {
            ViewEntry { path, what: EntryKind::Host(tree), .. } => Some((path, tree)),
            _ => None,
        }
    }

    /// True if it mounted a cover. `ENOENT` means that the path was replaced meanwhile.
    fn check_one(&mut self, path: &Path, watches: &mut Watches, pending: &mut Vec<PathBuf>) -> nix::Result<bool> {
        let Place { cover, is_parent, .. } = &self.by_path[path];
        let (cover, is_parent) = (cover.clone(), *is_parent);
        let point = match locate(AT_FDCWD, path) {
            // A directory that we cannot search is closed to the command too.
            Err(Errno::EACCES) => return Ok(false),
            Err(_) if cover == Some(Cover::Seal) => return Err(Errno::ESTALE),
            Err(Errno::ELOOP) if matches!(cover, Some(Cover::Staged { .. })) => return Err(Errno::ELOOP),
            // A link on the way is a place of its own, and is followed there.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENAMETOOLONG) => return Ok(false),
            point => point?,
        };
        let found = fstat(&point)?;
        match found.st_mode & libc::S_IFMT {
            libc::S_IFDIR if is_parent => watches.add(path, point.as_fd()),
            libc::S_IFLNK => self.follow(path, Path::new(&readlinkat(&point, "")?), pending)?,
            _ => {}
        }
        let Some(cover) = cover else { return Ok(false) };
        let is_covered = match cover {
            Cover::ReadOnly => fstatvfs(&point)?.flags().contains(FsFlags::ST_RDONLY),
            _ => self.own_devices.contains(&found.st_dev),
        };
        if is_covered {
            return Ok(false);
        }
        self.mount(&point, &found, &cover)?;
        tracing::debug!(?path, "mounted a mask");
        self.by_path.entry(path.into()).or_default().is_remounted = true;
        self.appeared.extend((cover == Cover::HiddenLate).then(|| path.into()));
        path.ancestors().skip(1).try_for_each(|parent| self.pin(parent)).map(|()| true)
    }

    fn mount(&self, point: &OwnedFd, found: &FileStat, cover: &Cover) -> nix::Result<()> {
        let is_directory = found.st_mode & libc::S_IFMT == libc::S_IFDIR;
        let (tree, write) = match cover {
            Cover::ReadOnly => (clone_tree(point, "")?, false),
            Cover::Hidden | Cover::HiddenLate => (clone_tree(&self.staging, mask_name(is_directory))?, false),
            Cover::Staged { name, write } => (clone_tree(&self.staging, name)?, *write),
            Cover::Seal => return Err(Errno::ESTALE),
        };
        if !write {
            restrict_tree(&tree, READ_ONLY)?;
        }
        attach(tree, point, Path::new(""))
    }

    /// A rule is about what its path leads to, so the places at and below a new link are added at its target.
    fn follow(&mut self, link: &Path, text: &Path, pending: &mut Vec<PathBuf>) -> nix::Result<()> {
        let mut target = link.parent().unwrap_or(link).to_owned();
        for component in text.components() {
            match component {
                Component::ParentDir => _ = target.pop(),
                Component::CurDir => {}
                _ => target.push(component),
            }
        }
        let linked = self.below(link).filter_map(|(path, place)| {
            let cover = match place.cover.as_ref()? {
                Cover::ReadOnly => Cover::ReadOnly,
                Cover::Hidden | Cover::HiddenLate => Cover::HiddenLate,
                Cover::Staged { .. } | Cover::Seal => return None,
            };
            let path = moved(path, link, &target);
            (!target.starts_with(link) && self.host_tree(&path).is_some()).then_some((path, cover))
        });
        for (path, cover) in linked.collect::<Vec<_>>() {
            if let Some(changed) = self.add(&path, cover) {
                pending.push(changed.into());
                self.linked += 1;
            }
        }
        if self.linked > MOST_LINKED { Err(Errno::ELOOP) } else { Ok(()) }
    }

    /// Keeps a writable directory from being renamed with the mask in it, by mounting on a clone that nobody sees.
    fn pin(&mut self, directory: &Path) -> nix::Result<()> {
        if !self.host_tree(directory).is_some_and(|(root, tree)| tree.write && root != directory) {
            return Ok(());
        }
        let name = pin_name(self.pins);
        let place = self.by_path.entry(directory.into()).or_default();
        let pinned = locate(AT_FDCWD, directory).and_then(|point| {
            let inode = Some(fstat(&point)?.st_ino);
            if place.pinned != inode {
                let clone = clone_mount(&point)?;
                mkdirat(&self.staging, name.as_str(), Mode::S_IRWXU)?;
                self.pins += 1;
                let empty = clone_tree(&self.staging, &name)?;
                // Where the tree is shared, the pin would cover the directory itself.
                [&clone, &empty].into_iter().try_for_each(|mount| set_propagation(mount, MsFlags::MS_PRIVATE))?;
                attach(&clone, &self.staging, Path::new(&name))?;
                attach(empty, clone, Path::new(""))?;
                place.pinned = inode;
            }
            Ok(())
        });
        match pinned {
            // It has changed again; or the host has a mount in it, which the kernel lets no clone leave out.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EINVAL) => Ok(()),
            pinned => pinned,
        }
    }

    fn failure(&self, path: &Path, errno: Errno) -> Error {
        if self.by_path[path].cover == Some(Cover::Seal) {
            return Error::new(format!("ended the run: the host replaced {}, which must stay hidden", shown(path)))
                .help("leave it in place during a run, or keep it outside the write roots");
        }
        Error::new(format!("ended the run: {} changed, and its rule cannot be put back: {}", shown(path), errno.desc()))
    }
}

fn pin_name(number: usize) -> String {
    format!("late-pin-{number}")
}
