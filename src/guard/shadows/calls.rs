//! A mount point cannot be removed, and no file is renamed from one mount to another. Such calls wait for init, which
//! does for the command what they would have done.
//!
//! Nothing is allowed or denied here. A call that is let go meets the mounts, and init writes only where the command
//! may, so one that changes its arguments meanwhile gains nothing.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use libc::c_long;
use nix::errno::Errno;

use super::Shadows;
use crate::guard::records::Records;
use crate::guard::trace::calls::{Attempt, Intent, attempts};
use crate::guard::version::{MAX_BYTES, Version};
use crate::sys::files::Dir;
use crate::sys::notify::Call;

#[cfg(target_arch = "x86_64")]
const RMDIR: c_long = libc::SYS_rmdir;
#[cfg(target_arch = "x86_64")]
pub const CALLS: &[c_long] = &[
    libc::SYS_unlinkat,
    libc::SYS_mkdirat,
    libc::SYS_renameat2,
    libc::SYS_renameat,
    libc::SYS_rename,
    libc::SYS_mkdir,
    libc::SYS_unlink,
    RMDIR,
];

#[cfg(target_arch = "aarch64")]
const RMDIR: c_long = -1;
/// 38 is `renameat`.
#[cfg(target_arch = "aarch64")]
pub const CALLS: &[c_long] = &[libc::SYS_unlinkat, libc::SYS_mkdirat, libc::SYS_renameat2, 38];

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

impl Shadows<'_> {
    /// The call's result, if we have carried it out.
    pub fn answer(&mut self, call: &Call, records: &mut Records) -> Option<Result<(), Errno>> {
        let attempts = attempts(call).ok().filter(|attempts| attempts.iter().any(|it| self.may_concern(&it.path)))?;
        let resolved = |it: &Attempt| Some(it.path.parent()?.canonicalize().ok()?.join(it.path.file_name()?));
        let paths: Vec<_> = attempts.iter().map(resolved).collect::<Option<_>>()?;
        let flags = |number, index: usize| if call.number == number { call.arguments[index] as u32 } else { 0 };
        let by_git = std::fs::read(format!("/proc/{}/comm", call.thread)).is_ok_and(|name| name == b"git\n");
        let answer = match (&paths[..], attempts[0].intent) {
            ([path], Intent::Add) => {
                let mode = call.arguments[if call.number == libc::SYS_mkdirat { 2 } else { 1 }];
                self.make_directory(path, mode as u32 & 0o777, records)
            }
            ([path], Intent::Remove) if call.number == RMDIR || flags(libc::SYS_unlinkat, 2) != 0 => {
                self.remove_directory(path, by_git, records)
            }
            ([path], Intent::Remove) => self.unlink(path, by_git, records),
            ([from, to], _) => match flags(libc::SYS_renameat2, 4) {
                libc::RENAME_NOREPLACE if to.exists() => Some(Err(Errno::EEXIST.into())),
                0 | libc::RENAME_NOREPLACE => self.rename(from, to, by_git, records),
                _ => None,
            },
            _ => None,
        };
        answer.map(|result| result.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO)))
    }

    /// Most calls are settled by this alone.
    fn may_concern(&self, path: &Path) -> bool {
        let ours = self.plan.quarantine.shadows.iter().chain(self.directories.iter().map(|it| &it.path));
        let mut names = ours.chain(self.files.iter().map(|it| &it.path)).filter_map(|it| it.file_name());
        names.any(|name| path.iter().any(|part| part == name))
    }

    fn place<'p>(&self, path: &'p Path) -> Place<'p> {
        let around = self
            .directories
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, path.strip_prefix(&it.path).ok()?)));
        match (
            self.files.iter().position(|file| file.path == path),
            around.min_by_key(|(_, rest)| rest.as_os_str().len()),
        ) {
            (Some(index), _) => Place::File(index),
            (_, None) => Place::Elsewhere,
            (_, Some((index, rest))) if rest.as_os_str().is_empty() => Place::Top(index),
            (_, Some((index, rest))) if self.directories[index].is_passed(rest) => Place::Passed(index, rest),
            (_, Some((index, rest))) => Place::Copy(index, rest),
        }
    }

    fn make_directory(&mut self, path: &Path, mode: u32, records: &mut Records) -> Answer {
        match self.place(path) {
            Place::Top(index) => std::mem::take(&mut self.directories[index].is_removed).then_some(Ok(())),
            // On the host at once, so that all that goes into it does too.
            Place::Copy(index, name) if name.iter().count() == 1 && !self.directories[index].is_guarded(name, true) => {
                let directory = &mut self.directories[index];
                directory.exchange(false, records).ok()?;
                directory.host.dir.make_dir(name.as_os_str(), mode).ok().filter(|&is_new| is_new)?;
                Some(directory.exchange(false, records))
            }
            // A checkout brings back what another has removed.
            Place::Elsewhere | Place::Passed(..) if self.plan.quarantine.shadows.iter().any(|it| it == path) => {
                let (dir, name) = open_parent(path).ok()?;
                dir.make_dir(name, mode).ok().filter(|&is_new| is_new)?;
                // Otherwise the quarantine goes on watching it.
                let _ = self.add(path, false, records);
                Some(Ok(()))
            }
            _ => None,
        }
    }

    fn remove_directory(&mut self, path: &Path, by_git: bool, records: &mut Records) -> Answer {
        match self.place(path) {
            Place::Top(index) if !self.directories[index].is_empty() => Some(Err(Errno::ENOTEMPTY.into())),
            Place::Top(index) => {
                let directory = &mut self.directories[index];
                directory.exchange(by_git, records).ok()?;
                if !directory.host.dir.entries().ok()?.is_empty() {
                    directory.is_removed = true;
                    return Some(Ok(()));
                }
                self.lift_directory(index, records);
                None
            }
            Place::Passed(index, name) if name.iter().count() == 1 => {
                let directory = &mut self.directories[index];
                Some(directory.host.dir.remove_dir(name.as_os_str()).and_then(|()| directory.exchange(false, records)))
            }
            _ => None,
        }
    }

    /// Git looks whether the name is gone, so it gets the host's file. The quarantine takes over from then on.
    fn unlink(&mut self, path: &Path, by_git: bool, records: &mut Records) -> Answer {
        let Place::File(index) = self.place(path) else { return None };
        let file = &mut self.files[index];
        file.follow_host().ok().filter(|()| !file.is_git_config)?;
        if !by_git && !records.is_tracked(path) {
            return Some(file.remove());
        } else if !file.has_diverged() {
            // The command has let go of the role's change.
            let _ = records.settle(path, &file.base, &file.base, false);
            self.lift_file(index, records);
        }
        None
    }

    fn rename(&mut self, from: &Path, to: &Path, by_git: bool, records: &mut Records) -> Answer {
        let places = [self.place(from), self.place(to)];
        match places {
            [Place::Elsewhere, Place::Elsewhere] | [_, Place::Top(_)] => return None,
            [Place::Copy(a, _), Place::Copy(b, _)] if a == b => return None,
            [Place::Passed(a, x), Place::Passed(b, y)] if a == b && x != y && x.iter().next() == y.iter().next() => {
                return None;
            }
            // `mv` then copies it, and removes the old one.
            [Place::Top(_), _] => return Some(Err(Errno::EXDEV.into())),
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
        if let [Some((source, name)), Some((target, new_name))] =
            [from, to].map(|path| self.on_host(path, is_directory))
        {
            return Some(source.rename(name, &target, new_name).and_then(|()| exchange(self, records)));
        }
        let version = Version::at(from, MAX_BYTES).ok().filter(|version| matches!(version, Version::File { .. }))?;
        Some(
            self.put(to, &version)
                .and_then(|()| self.unlink(from, by_git, records).unwrap_or_else(|| std::fs::remove_file(from))),
        )
    }

    /// The host's own directory and the name in it, if `path` is not guarded by a shadow. The kernel renames only within
    /// one mount, so this reaches nothing that the command could not write.
    fn on_host<'p>(&self, path: &'p Path, is_directory: bool) -> Option<(Dir, &'p OsStr)> {
        match self.place(path) {
            Place::Elsewhere => open_parent(path).ok(),
            Place::Copy(index, rest) if self.directories[index].is_guarded(rest, is_directory) => None,
            Place::Copy(index, rest) | Place::Passed(index, rest) => self.directories[index].host.dir.parent(rest).ok(),
            Place::File(_) | Place::Top(_) => None,
        }
    }
}

fn open_parent(path: &Path) -> io::Result<(Dir, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((Dir::open(parent)?, name))
}
