//! Puts back a mask that the kernel dropped because the host replaced the file under it. It runs in init.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;

use crate::error::{Context, Error, Result};
use crate::sys::mount::{READ_ONLY, attach, clone_tree, is_mount_point, locate, restrict_tree};
use crate::text::shown;

/// What belongs on a path.
pub enum Cover {
    /// What has this name in the staging file system.
    Staged { name: String, write: bool },
    /// The host's own object, read-only.
    ReadOnly,
    /// The mask of a protected root or a store. It is too late to put that back.
    Seal,
}

pub struct Masks {
    staging: OwnedFd,
    watched: Vec<(PathBuf, Cover)>,
    mount_table: Option<File>,
}

impl Masks {
    pub fn new(staging: OwnedFd, watched: Vec<(PathBuf, Cover)>) -> Result<Self> {
        let mount_table = (!watched.is_empty()).then(|| File::open("/proc/self/mountinfo")).transpose();
        Ok(Self { staging, watched, mount_table: mount_table.context("cannot watch the mounts")? })
    }

    pub fn staging(&self) -> BorrowedFd<'_> {
        self.staging.as_fd()
    }

    /// Raises `POLLPRI` when a mount is dropped. Nothing tells of a renamed parent, so `restore` is also called in turns.
    pub fn changes(&self) -> Option<BorrowedFd<'_>> {
        self.mount_table.as_ref().map(AsFd::as_fd)
    }

    /// An error means that the run has to end.
    pub fn restore(&self) -> Result<()> {
        for (path, cover) in &self.watched {
            let restored = match (is_mount_point(path), cover) {
                // A directory that we cannot search is closed to the command too.
                (Ok(true) | Err(Errno::EACCES), _) => continue,
                (_, Cover::Seal) => {
                    let message = format!("ended the run: the host replaced {}, which must stay hidden", shown(path));
                    return Err(
                        Error::new(message).help("leave it in place during a run, or keep it outside the write roots")
                    );
                }
                (Ok(false), _) => self.put_back(path, cover),
                (Err(errno), _) => Err(errno),
            };
            match restored {
                Ok(()) => tracing::debug!(?path, "put a mask back"),
                Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                Err(errno) => {
                    return Err(errno).with_context(|| {
                        format!("ended the run: the host replaced {}, and its rule cannot be put back", shown(path))
                    });
                }
            }
        }
        Ok(())
    }

    fn put_back(&self, path: &Path, cover: &Cover) -> nix::Result<()> {
        let point = locate(AT_FDCWD, path)?;
        let (tree, write) = match cover {
            Cover::Staged { name, write } => (clone_tree(&self.staging, name)?, *write),
            _ => (clone_tree(&point, "")?, false),
        };
        if !write {
            restrict_tree(&tree, READ_ONLY)?;
        }
        // A file that became a directory gives ENOTDIR, which must not pass for a path that is gone.
        attach(tree, point, Path::new("")).map_err(|errno| if errno == Errno::ENOTDIR { Errno::EINVAL } else { errno })
    }
}
