//! A mount point cannot be removed, and no file is renamed from one mount to another. Such calls wait for init, which
//! does for the command what they would have done.
//!
//! Nothing is allowed or denied here. A call that is let go meets the mounts, and init writes only where the command
//! may, so one that changes its arguments meanwhile gains nothing.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use foldhash::HashSet;
use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::caller::Caller;
use super::file::{self, FileShadow};
use super::unfinished::{MAX_UNFINISHED, Unfinished};
use super::{Shadows, is_pointer};
use crate::guard::records::Records;
use crate::guard::trace::calls::{Attempt, Intent, attempts, string};
use crate::guard::version::{MAX_BYTES, Version};
use crate::plan::view::{EntryKind, ViewEntry};
use crate::sys::files::Dir;
use crate::sys::notify::Call;

/// `symlink`, `rename`, `renameat`, `mkdir`, `unlink` and `rmdir`, as far as the architecture has them.
#[cfg(target_arch = "x86_64")]
const OLDER: [c_long; 6] =
    [libc::SYS_symlink, libc::SYS_rename, libc::SYS_renameat, libc::SYS_mkdir, libc::SYS_unlink, libc::SYS_rmdir];
#[cfg(target_arch = "aarch64")]
const OLDER: [c_long; 6] = [-1, -2, 38, -3, -4, -5];
const SYMLINK: c_long = OLDER[0];
const UNLINK: c_long = OLDER[4];
const RMDIR: c_long = OLDER[5];

pub const CALLS: &[c_long] = &[
    SYMLINK,
    libc::SYS_symlinkat,
    OLDER[1],
    OLDER[2],
    libc::SYS_renameat2,
    OLDER[3],
    libc::SYS_mkdirat,
    UNLINK,
    RMDIR,
    libc::SYS_unlinkat,
];
/// Those that link and rename.
pub const CONFIG_CALLS: &[c_long] = CALLS.split_at(5).0;

/// Unset to let the call go on.
type Answer = Option<io::Result<()>>;

/// Where a path lies. Each has the index of its shadow.
#[derive(Clone, Copy, PartialEq)]
enum Place<'p> {
    Elsewhere,
    File(usize),
    Top(usize),
    Copy(usize, &'p Path),
    /// In one of the host's own subdirectories, or that itself.
    Passed(usize, &'p Path),
}

/// Lets most calls go by the names in their paths alone, so that no link has to be followed. It forgets none.
#[derive(Default)]
pub struct Names {
    /// The last name of each shadow that is no pointer.
    last: HashSet<OsString>,
    /// Each name in the path of a pointer.
    to_pointers: HashSet<OsString>,
}

impl Names {
    pub fn add(&mut self, shadow: &Path) {
        match is_pointer(shadow) {
            true => self.to_pointers.extend(shadow.iter().map(Into::into)),
            false => self.last.extend(shadow.file_name().map(Into::into)),
        }
    }

    fn may_concern(&self, Attempt { path, intent, .. }: &Attempt) -> bool {
        path.iter().any(|name| self.last.contains(name))
            || *intent != Intent::Add && path.file_name().is_some_and(|name| self.to_pointers.contains(name))
    }
}

impl Shadows<'_> {
    /// The call's result, if we have carried it out.
    pub fn answer(&mut self, call: &Call, records: &mut Records) -> Option<Result<(), Errno>> {
        let text = |index: usize| string(call, call.arguments[index] as usize).ok().map(OsString::from_vec);
        // Most calls are settled by their first text alone, which takes one system call to read.
        let link = match call.number {
            UNLINK | RMDIR | libc::SYS_unlinkat => {
                let name = text(usize::from(call.number == libc::SYS_unlinkat))?;
                Path::new(&name).file_name().filter(|name| self.is_mount_name(name))?;
                None
            }
            SYMLINK | libc::SYS_symlinkat => {
                let target = text(0)?;
                Some(self.files.iter().position(|file| file.copy_path.as_os_str() == target)?)
            }
            _ => None,
        };
        let attempts = attempts(call).ok()?;
        let to_copy = attempts.last().filter(|it| it.path.starts_with(&self.plan.quarantine.shadows_dir));
        if let Some(config) = to_copy.and_then(|it| self.files.iter().find(|file| it.path == file.copy_path)) {
            config.forget_mode_probe(file::LOCK);
        }
        (link.is_some() || attempts.iter().any(|it| self.names.may_concern(it))).then_some(())?;
        let resolved = |it: &Attempt| Some(it.path.parent()?.canonicalize().ok()?.join(it.path.file_name()?));
        let paths: Vec<_> = attempts.iter().map(resolved).collect::<Option<_>>()?;
        let flags = |number, index: usize| if call.number == number { call.arguments[index] as u32 } else { 0 };
        let caller = Caller::of(call)?;
        let answer = match (&paths[..], attempts.first()?.intent, link) {
            ([path], _, Some(index)) => self.copy_link(index, path, caller),
            ([path], Intent::Add, _) => {
                let mode = call.arguments[if call.number == libc::SYS_mkdirat { 2 } else { 1 }];
                self.make_directory(path, mode as u32 & 0o777, caller, records)
            }
            ([path], Intent::Remove, _) if call.number == RMDIR || flags(libc::SYS_unlinkat, 2) != 0 => {
                self.remove_directory(path, caller, records)
            }
            ([path], Intent::Remove, _) => self.unlink(path, caller, records),
            ([from, to], ..) => match flags(libc::SYS_renameat2, 4) {
                libc::RENAME_NOREPLACE if self.is_writable(to) && to.exists() => Some(Err(Errno::EEXIST.into())),
                0 | libc::RENAME_NOREPLACE => self.rename(from, to, caller, records),
                _ => None,
            },
            _ => None,
        };
        answer.map(|result| result.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO)))
    }

    fn is_mount_name(&self, name: &OsStr) -> bool {
        self.names.last.contains(name)
            || name == ".git" && !self.names.to_pointers.is_empty()
            || self.directories.iter().any(|it| it.passed.contains_key(name))
    }

    /// Whether only the mounts and the permissions decide who writes there. Init is not under Landlock.
    fn is_writable(&self, path: &Path) -> bool {
        let is_own = |entry: &ViewEntry| matches!(entry.what, EntryKind::Private { .. } | EntryKind::Role { .. });
        self.plan.quarantine.holds([path]) || self.plan.view.holder(path).is_some_and(is_own)
    }

    fn place<'p>(&self, path: &'p Path) -> Place<'p> {
        match (self.file_at(path).ok(), self.around(path).next()) {
            (Some(index), _) => Place::File(index),
            (_, None) => Place::Elsewhere,
            (_, Some((index, rest))) if rest.as_os_str().is_empty() => Place::Top(index),
            (_, Some((index, rest))) if self.directories[index].is_passed(rest) => Place::Passed(index, rest),
            (_, Some((index, rest))) => Place::Copy(index, rest),
        }
    }

    /// A copy of the repository gets a config of its own, and not a link to this one's.
    fn copy_link(&self, index: usize, path: &Path, caller: Caller) -> Answer {
        let Ok(Version::File { mode, bytes }) = self.files[index].inside() else { return None };
        let write = || Dir::open_parent(path).and_then(|(dir, name)| dir.create(name, mode)?.write_all(&bytes.0));
        self.is_writable(path).then(|| caller.act(write))?
    }

    fn make_directory(&mut self, path: &Path, mode: u32, caller: Caller, records: &mut Records) -> Answer {
        match self.place(path) {
            Place::Top(index) => std::mem::take(&mut self.directories[index].is_removed).then_some(Ok(())),
            // On the host at once, so that all that goes into it does too.
            Place::Copy(index, name) if name.iter().count() == 1 && !self.directories[index].is_guarded(name, true) => {
                let directory = &mut self.directories[index];
                directory.exchange(false, records).ok()?;
                caller.act(|| directory.host.dir.make_dir(name.as_os_str(), mode))?.ok().filter(|&is_new| is_new)?;
                Some(directory.exchange(false, records))
            }
            // A checkout brings back what another has removed.
            Place::Elsewhere | Place::Passed(..) if self.plan.quarantine.shadows.iter().any(|it| it == path) => {
                let made = caller.act(|| Dir::open_parent(path).and_then(|(dir, name)| dir.make_dir(name, mode)));
                made?.ok().filter(|&is_new| is_new)?;
                // Otherwise the quarantine goes on watching it.
                let _ = self.add(path, false, records);
                Some(Ok(()))
            }
            _ => None,
        }
    }

    fn remove_directory(&mut self, path: &Path, caller: Caller, records: &mut Records) -> Answer {
        match self.place(path) {
            Place::Top(index) if !self.directories[index].is_empty() => Some(Err(Errno::ENOTEMPTY.into())),
            Place::Top(index) => {
                let directory = &mut self.directories[index];
                directory.exchange(caller.is_git, records).ok()?;
                if !directory.host.dir.entries().ok()?.is_empty() {
                    directory.is_removed = true;
                    return Some(Ok(()));
                }
                self.lift_directory(index, records);
                None
            }
            Place::Passed(index, name) if name.iter().count() == 1 => {
                let directory = &mut self.directories[index];
                let removed = caller.act(|| directory.host.dir.remove_dir(name.as_os_str()))?;
                Some(removed.and_then(|()| directory.exchange(false, records)))
            }
            _ => None,
        }
    }

    /// Git looks whether the name is gone, so it gets the host's file. The quarantine takes over from then on.
    fn unlink(&mut self, path: &Path, caller: Caller, records: &mut Records) -> Answer {
        let Place::File(index) = self.place(path) else { return None };
        let file = &mut self.files[index];
        file.follow_host().ok().filter(|()| !file.is_git_config)?;
        if !caller.is_git && !is_pointer(path) && !records.is_tracked(path) {
            return caller.act(|| file.remove());
        } else if !file.has_diverged() {
            // The command has let go of the role's change.
            let _ = records.settle(path, &file.base, &file.base, false);
            self.lift_file(index, records);
        }
        None
    }

    fn rename(&mut self, from: &Path, to: &Path, caller: Caller, records: &mut Records) -> Answer {
        // A submodule moves with its pointer, which git then rewrites.
        let moves = |file: &FileShadow| is_pointer(&file.path) && file.path.starts_with(from);
        while let Some(index) = self.files.iter().position(moves) {
            self.finish_file(index, records);
            self.lift_file(index, records);
        }
        self.catch_up();
        let places = [self.place(from), self.place(to)];
        match places {
            [Place::Elsewhere, Place::Elsewhere] | [_, Place::Top(_)] => return None,
            [Place::Copy(a, _), Place::Copy(b, _)] if a == b => return None,
            [Place::Passed(a, x), Place::Passed(b, y)] if a == b && x != y && x.iter().next() == y.iter().next() => {
                return None;
            }
            [Place::Top(index), _] => return self.move_top(index, from, to, caller, records),
            // From another file system, `mv` would remove the file and then fail to make it anew.
            [Place::Elsewhere, Place::File(_)] if self.is_writable(from) => {}
            _ if from == to || !self.plan.quarantine.holds([from, to]) => return None,
            _ => {}
        }
        let is_directory = from.symlink_metadata().ok()?.is_dir();
        let exchange = |shadows: &mut Self, records: &mut Records| {
            places.iter().try_for_each(|place| match place {
                Place::Copy(index, _) | Place::Passed(index, _) => shadows.directories[*index].exchange(false, records),
                _ => Ok(()),
            })
        };
        exchange(self, records).ok()?;
        let ends = caller.act(|| Ok([from, to].map(|path| self.on_host(path, is_directory))))?.ok()?;
        if let [Some((source, name)), Some((target, new_name))] = ends {
            return Some(caller.act(|| source.rename(name, &target, new_name))?.and_then(|()| exchange(self, records)));
        }
        let read = || {
            for directory in [from, to].into_iter().filter_map(Path::parent) {
                faccessat(AT_FDCWD, directory, AccessFlags::W_OK, AtFlags::AT_EACCESS)?;
            }
            Version::at(from, MAX_BYTES)
        };
        let version = caller.act(read)?.ok().filter(|version| matches!(version, Version::File { .. }))?;
        let remove = || Dir::open_parent(from).and_then(|(dir, name)| dir.unlink(name));
        // A file's shadow stays where it is, and what it holds later is not meant for `to`.
        let unfinished = caller.act(|| Ok(Unfinished::open(from, to, &version)))?.ok()?;
        let unfinished = unfinished.filter(|_| !matches!(places[0], Place::File(_)));
        if unfinished.is_some() && self.unfinished.len() == MAX_UNFINISHED {
            return None;
        }
        self.unfinished.extend(unfinished);
        match self.put(to, &version) {
            Ok(()) => self.unlink(from, caller, records).or_else(|| caller.act(remove)),
            failed => Some(failed),
        }
    }

    /// `git mv` gets the host's directory if that holds the same. Told EXDEV, `mv` copies it and removes the old one.
    fn move_top(&mut self, index: usize, from: &Path, to: &Path, caller: Caller, records: &mut Records) -> Answer {
        let directory = &mut self.directories[index];
        let is_same =
            directory.exchange(false, records).is_ok() && directory.differences().iter().all(|it| it.base == it.held);
        if !caller.is_git || !is_same || to.starts_with(from) {
            return Some(Err(Errno::EXDEV.into()));
        }
        self.lift_directory(index, records);
        self.rename(from, to, caller, records)
    }

    /// The host's own directory and the name in it, if `path` is not guarded by a shadow. The kernel renames only within
    /// one mount, so this reaches nothing that the command could not write.
    fn on_host<'p>(&self, path: &'p Path, is_directory: bool) -> Option<(Dir, &'p OsStr)> {
        match self.place(path) {
            Place::Elsewhere => Dir::open_parent(path).ok(),
            Place::Copy(index, rest) if self.directories[index].is_guarded(rest, is_directory) => None,
            Place::Copy(index, rest) | Place::Passed(index, rest) => self.directories[index].host.dir.parent(rest).ok(),
            Place::File(_) | Place::Top(_) => None,
        }
    }
}
