//! Changes of a file's mode, owner, times and extended attributes, which Landlock does not judge.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, readlink};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};

use super::caller::Caller;
use super::unix::OWN_SOCKET;
use crate::guard::trace::calls::SYS_FCHMODAT2;
use crate::plan::Plan;
use crate::plan::view::{EntryKind, HostTree, below};
use crate::sys::attributes;
use crate::sys::descriptors::proc_path;
use Change::*;
use Subject::*;

const MOST_ATTRIBUTE_BYTES: usize = 65536;

/// How a call's first arguments name its file.
#[derive(Clone, Copy)]
enum Subject {
    Descriptor,
    Target,
    Link,
    /// A directory and a path. The `AT_` flags are in this argument, if it has any.
    At(Option<usize>),
}

/// What its further arguments ask for.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Permissions,
    Owner,
    /// With the nanoseconds to a unit of their second fields. 0 if they have none.
    Times(i64),
    SetAttribute,
    RemoveAttribute,
}

#[rustfmt::skip]
const CALLS: &[(c_long, Subject, Change)] = &[
    (libc::SYS_fchmod, Descriptor, Permissions),
    (libc::SYS_fchmodat, At(None), Permissions),
    (SYS_FCHMODAT2, At(Some(3)), Permissions),
    (libc::SYS_fchown, Descriptor, Owner),
    (libc::SYS_fchownat, At(Some(4)), Owner),
    (libc::SYS_utimensat, At(Some(3)), Times(1)),
    (libc::SYS_setxattr, Target, SetAttribute),
    (libc::SYS_lsetxattr, Link, SetAttribute),
    (libc::SYS_fsetxattr, Descriptor, SetAttribute),
    (libc::SYS_removexattr, Target, RemoveAttribute),
    (libc::SYS_lremovexattr, Link, RemoveAttribute),
    (libc::SYS_fremovexattr, Descriptor, RemoveAttribute),
    #[cfg(target_arch = "x86_64")] (libc::SYS_chmod, Target, Permissions),
    #[cfg(target_arch = "x86_64")] (libc::SYS_chown, Target, Owner),
    #[cfg(target_arch = "x86_64")] (libc::SYS_lchown, Link, Owner),
    #[cfg(target_arch = "x86_64")] (libc::SYS_utime, Target, Times(0)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_utimes, Target, Times(1000)),
    #[cfg(target_arch = "x86_64")] (libc::SYS_futimesat, At(None), Times(1000)),
];

pub fn numbers() -> impl Iterator<Item = c_long> {
    CALLS.iter().map(|&(number, ..)| number)
}

pub fn is_among(number: c_long) -> bool {
    numbers().any(|own| own == number)
}

/// Where Landlock lets the command write. Its rules only add up, so there are no exceptions inside one.
pub struct WriteRoots(Vec<PathBuf>);

impl WriteRoots {
    pub fn of(plan: &Plan) -> Self {
        let roots = plan.view.entries.iter().flat_map(|entry| match &entry.what {
            EntryKind::Host(HostTree { source, write: true, devices: false, .. }) => vec![source.clone()],
            EntryKind::Role { source } => vec![source.clone(), entry.path.clone()],
            EntryKind::Private { .. } => vec![entry.path.clone()],
            _ => Vec::new(),
        });
        Self(roots.collect())
    }

    /// The command cannot move a file out of them, so the answer still holds when we act.
    pub fn hold(&self, resolved: &Path) -> bool {
        self.0.iter().any(|root| below(resolved, root).is_some())
    }
}

pub fn path_of(object: &OwnedFd) -> nix::Result<PathBuf> {
    readlink(&proc_path(object)).map(PathBuf::from)
}

pub fn change(caller: &Caller, roots: &WriteRoots) -> nix::Result<()> {
    let &(_, subject, change) = CALLS.iter().find(|(number, ..)| *number == caller.call.number).ok_or(Errno::ENOSYS)?;
    let object = locate(caller, subject, change)?;
    let path = path_of(&object)?;
    let is_nameless = || {
        [&b"pipe:"[..], b"socket:"].iter().any(|kind| path.as_os_str().as_bytes().starts_with(kind))
            || fstat(&object).is_ok_and(|found| found.st_nlink == 0 && found.st_mode & libc::S_IFMT == libc::S_IFREG)
    };
    if !roots.hold(&path) && !is_nameless() {
        return Err(Errno::EACCES);
    }
    let first = if matches!(subject, At(_)) { 2 } else { 1 };
    let (arguments, name) = (&caller.call.arguments[first..], || attribute_name(caller, first));
    match change {
        Permissions => set_permissions(&object, arguments[0] as u32),
        Owner => {
            let (user, group) = (Uid::from_raw(arguments[0] as u32), Gid::from_raw(arguments[1] as u32));
            fchownat(&object, "", Some(user), Some(group), AtFlags::AT_EMPTY_PATH)
        }
        Times(unit) => {
            let [accessed, modified] = times(caller, arguments[0], unit)?;
            utimensat(AT_FDCWD, &proc_path(&object), &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
        SetAttribute if arguments[2] as usize > MOST_ATTRIBUTE_BYTES => Err(Errno::E2BIG),
        SetAttribute => {
            let value = caller.read(arguments[1], arguments[2] as usize)?;
            attributes::set(&proc_path(&object), &name()?, &value, arguments[3] as i32)
        }
        RemoveAttribute => attributes::remove(&proc_path(&object), &name()?),
    }
}

fn locate(caller: &Caller, subject: Subject, change: Change) -> nix::Result<OwnedFd> {
    let has_no_path = matches!(change, Times(_)) && caller.call.arguments[1] == 0;
    let (start, path, flags) = match subject {
        Descriptor if caller.int(0) < 0 => return Err(Errno::EBADF),
        Descriptor => (caller.int(0), Vec::new(), libc::AT_EMPTY_PATH),
        At(_) if has_no_path && caller.int(0) >= 0 => (caller.int(0), Vec::new(), libc::AT_EMPTY_PATH),
        At(flags) => (caller.int(0), caller.text(1)?, flags.map_or(0, |index| caller.int(index))),
        Target => (libc::AT_FDCWD, caller.text(0)?, 0),
        Link => (libc::AT_FDCWD, caller.text(0)?, libc::AT_SYMLINK_NOFOLLOW),
    };
    match flags {
        _ if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 => Err(Errno::EINVAL),
        _ if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 => Err(Errno::ENOENT),
        _ => caller.locate(start, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0),
    }
}

fn set_permissions(object: &OwnedFd, asked: u32) -> nix::Result<()> {
    let old = fstat(object)?.st_mode;
    let mode = match old & libc::S_IFMT {
        libc::S_IFLNK => return Err(Errno::EOPNOTSUPP),
        libc::S_IFSOCK => asked & !OWN_SOCKET | old & OWN_SOCKET,
        _ => asked,
    };
    fchmodat(AT_FDCWD, &proc_path(object), Mode::from_bits_truncate(mode), FchmodatFlags::FollowSymlink)
}

fn times(caller: &Caller, address: u64, unit: i64) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let bytes = caller.read(address, if unit == 0 { 16 } else { 32 })?;
    match Vec::from_iter(bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes))[..] {
        [accessed, modified] => Ok([accessed, modified].map(|seconds| TimeSpec::new(seconds, 0))),
        [a, b, c, d] => Ok([(a, b), (c, d)].map(|(seconds, part)| TimeSpec::new(seconds, part.saturating_mul(unit)))),
        _ => Err(Errno::EFAULT),
    }
}

fn attribute_name(caller: &Caller, index: usize) -> nix::Result<CString> {
    CString::new(caller.text(index)?).map_err(|_| Errno::EINVAL)
}
