//! Inotify watches on the directories that lead to masks.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use crate::error::{Context, Result};
use crate::sys::files::is_local;
use crate::text::shown;

/// A user has few instances, 128 by default. Many runs at once leave this many to editors and build tools.
const SPARE_INSTANCES: usize = 16;

/// The default watches nothing.
#[derive(Default)]
pub struct Watches {
    inotify: Option<Inotify>,
    /// The view can show one directory at several paths.
    directories: HashMap<WatchDescriptor, BTreeSet<PathBuf>>,
    gap: Option<String>,
}

impl Watches {
    pub fn open() -> Self {
        let open = |_| Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK);
        match (0..=SPARE_INSTANCES).map(open).collect::<nix::Result<Vec<_>>>() {
            Ok(mut instances) => Self { inotify: instances.pop(), ..Self::default() },
            Err(errno) => {
                let gap = format!("no inotify instance to spare ({errno}); raise fs.inotify.max_user_instances");
                Self { gap: Some(gap), ..Self::default() }
            }
        }
    }

    /// Why a change may raise no event.
    pub fn gap(&self) -> Option<&str> {
        self.gap.as_deref()
    }

    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// `directory` is a handle on `path`.
    pub fn add(&mut self, path: &Path, directory: BorrowedFd) {
        let Some(inotify) = &self.inotify else { return };
        let names = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE | AddWatchFlags::IN_MOVE;
        let gap = match inotify.add_watch(path, names | AddWatchFlags::IN_ONLYDIR | AddWatchFlags::IN_DONT_FOLLOW) {
            Ok(watch) => {
                self.directories.entry(watch).or_default().insert(path.into());
                if is_local(directory) {
                    return;
                }
                "its file system may not tell of changes"
            }
            // It has changed again, which the watch on its parent tells.
            Err(Errno::ENOENT | Errno::ENOTDIR) => return,
            Err(Errno::ENOSPC) => "no inotify watch is left; raise fs.inotify.max_user_watches",
            Err(errno) => errno.desc(),
        };
        self.gap.get_or_insert_with(|| format!("cannot watch {}: {gap}", shown(path)));
    }

    /// The paths at which something came or went.
    pub fn changed(&mut self) -> Result<BTreeSet<PathBuf>> {
        let events = self.inotify.as_ref().map(Inotify::read_events).transpose();
        let mut changed = BTreeSet::new();
        for event in events.context("cannot read inotify's events")?.into_iter().flatten() {
            if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                changed.insert("/".into());
            } else if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                self.directories.remove(&event.wd);
            } else if let Some((directories, name)) = self.directories.get(&event.wd).zip(event.name) {
                changed.extend(directories.iter().map(|directory| directory.join(&name)));
            }
        }
        Ok(changed)
    }
}
