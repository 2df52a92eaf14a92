//! Adds to the view while the command runs.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::{MntFlags, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::points::{Parent, ParentKind, make, write_new};
use crate::error::{Context, Error, Result};
use crate::plan::live::{Added, Addition, Carried, Owner, spare_name};
use crate::sys::descriptors::proc_path;
use crate::sys::files::{Dir, Type};
use crate::sys::mount::{attach, clone_mount, clone_tree, freeze, locate, thaw};
use crate::sys::random;
use crate::text::shown;
use crate::walls::masks::{Cover, Masks};

/// A directory with more is taken to hold the command's own files.
const MOST_LOOKED_AT: usize = 4096;

const DEEPEST_REMOVED: usize = 16;

/// `trees` has one for each that is added, and then any that has to be mounted out of sight.
///
/// With the inner error nothing is added. After the outer one the run has to end.
pub fn add(additions: &[Addition], trees: Vec<OwnedFd>, masks: &mut Masks) -> Result<Result<()>> {
    masks.pause()?;
    let mut adder = Adder { staging: masks.staging(), attached: Vec::new(), moves: Vec::new(), covers: Vec::new() };
    if let Err(error) = adder.attach_all(additions, trees) {
        for mount in adder.attached.iter().rev() {
            let _ = umount2(&proc_path(mount), MntFlags::MNT_DETACH);
        }
        return Ok(Err(error));
    }
    let Adder { moves, covers, .. } = adder;
    for (mount, path) in moves {
        let moved = locate(AT_FDCWD, path).and_then(|point| attach(mount, point, Path::new("")));
        moved.with_context(|| format!("ended the run: cannot put {} back in view", shown(path)))?;
    }
    covers.into_iter().try_for_each(|(path, cover)| masks.keep(path, cover)).map(Ok)
}

struct Adder<'a> {
    staging: BorrowedFd<'a>,
    attached: Vec<OwnedFd>,
    moves: Vec<(OwnedFd, &'a Path)>,
    covers: Vec<(PathBuf, Cover)>,
}

impl<'a> Adder<'a> {
    fn attach_all(&mut self, additions: &'a [Addition], mut trees: Vec<OwnedFd>) -> Result<()> {
        let count = additions.iter().filter(|addition| matches!(addition.what, Added::Tree { .. })).count();
        // Their pins have to hold before the command sees what is pinned.
        for unseen in trees.split_off(count.min(trees.len())) {
            let name = new_name()?;
            let made = make(self.staging, name.as_ref(), true, 0o700);
            made.and_then(|()| attach(&unseen, self.staging, name.as_ref())).context("cannot pin directories")?;
            self.attached.push(unseen);
        }
        additions.iter().try_for_each(refuse_own_files)?;
        let mut trees = trees.into_iter();
        for addition in additions {
            let (name, path) = (new_name()?, shown(&addition.path));
            self.attach(addition, name, &mut trees).with_context(|| format!("cannot set up {path} in the sandbox"))?;
        }
        Ok(())
    }

    fn attach(
        &mut self,
        addition: &'a Addition,
        name: String,
        trees: &mut impl Iterator<Item = OwnedFd>,
    ) -> nix::Result<()> {
        let Addition { path, what, owner, .. } = addition;
        let (parent, frozen) = (parent(addition)?, |tree: OwnedFd| freeze(&tree).map(|()| tree));
        let (tree, directory) = match what {
            Added::Link(text) => return parent.link(path, text),
            Added::Spare(number) => (frozen(clone_tree(self.staging, &spare_name(*number))?)?, true),
            Added::File(bytes) => {
                write_new(self.staging, name.as_ref(), bytes, 0o644)?;
                let file = frozen(clone_tree(self.staging, &name)?)?;
                self.covers
                    .extend((*owner == Owner::Host).then(|| (path.clone(), Cover::Staged { name, write: false })));
                (file, false)
            }
            Added::Tree { directory, carried } => {
                let tree = trees.next().ok_or(Errno::EBADF)?;
                for Carried(inner) in carried {
                    locate(&tree, inner.strip_prefix(path).map_err(|_| Errno::EINVAL)?)?;
                    self.moves.push((locate(AT_FDCWD, inner)?, inner));
                }
                (tree, *directory)
            }
        };
        if *owner == Owner::Runner {
            // `parent` is a writable clone, which the command does not see.
            parent.make(path, directory)?;
            attach(&tree, locate(AT_FDCWD, path)?, Path::new(""))?;
        } else {
            if let (Owner::Command, Some(above), Some(name)) = (owner, path.parent(), path.file_name()) {
                // A process that stands in a covered directory then cannot write there, where it would be lost.
                let _ = locate(AT_FDCWD, above).and_then(|above| remove_empty(above.as_fd(), name, DEEPEST_REMOVED));
            }
            parent.mount(tree.as_fd(), path, directory)?;
        }
        self.attached.push(tree);
        Ok(())
    }
}

/// Removes the directories at and below `name` that hold no file. It enters no mount, since that may be the host's.
fn remove_empty(parent: BorrowedFd, name: &OsStr, depth: usize) -> nix::Result<()> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
    let directory =
        openat2(parent, name, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV))?;
    let entries = Dir::reopen(directory.as_fd()).and_then(|it| it.entries()).unwrap_or_default();
    for (name, _) in entries.into_iter().filter(|(_, kind)| depth > 0 && *kind == Type::Directory) {
        let _ = remove_empty(directory.as_fd(), &name, depth - 1);
    }
    unlinkat(parent, name, UnlinkatFlags::RemoveDir)
}

fn new_name() -> Result<String> {
    random::number().map(|number| format!("live-{number:016x}")).context("cannot name a mount")
}

fn parent(Addition { parent: path, owner, .. }: &Addition) -> nix::Result<Parent<'_>> {
    let found = locate(AT_FDCWD, path)?;
    let (mount, kind) = match owner {
        Owner::Runner => (clone_mount(found).and_then(|it| thaw(&it).map(|()| it))?, ParentKind::Frame { mode: 0o755 }),
        Owner::Command => (found, ParentKind::Untrusted),
        Owner::Host => (found, ParentKind::Host),
    };
    Ok(Parent { path, mount: Some(mount), kind })
}

/// A mount would cover them, and they would be lost with the run.
fn refuse_own_files(Addition { path, what, parent, owner }: &Addition) -> Result<()> {
    let (Added::Tree { carried, .. }, Owner::Command) = (what, owner) else { return Ok(()) };
    let (device, mut pending) = (parent.metadata().map(|it| it.dev()).ok(), vec![path.clone()]);
    for _ in 0..MOST_LOOKED_AT {
        let Some(next) = pending.pop() else { return Ok(()) };
        let is_writable = || statvfs(&next).is_ok_and(|it| !it.flags().contains(FsFlags::ST_RDONLY));
        let is_own = |found: &std::fs::Metadata| Some(found.dev()) == device && is_writable();
        match next.symlink_metadata().ok().filter(is_own) {
            _ if carried.iter().any(|Carried(mount)| *mount == next) => {}
            Some(found) if found.is_file() && found.len() > 0 => break,
            Some(found) if found.is_dir() => {
                pending
                    .extend(next.read_dir().into_iter().flatten().flatten().take(MOST_LOOKED_AT).map(|it| it.path()));
            }
            _ => {}
        }
    }
    let error = Error::new(format!("cannot grant {}: the command has put files of its own there", shown(path)));
    Err(error.help("move them elsewhere inside, and try again"))
}
