//! The system calls that name a path, and what each wants with it.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::sys::notify::Call;
use Intent::*;

/// No page is smaller, and no path longer.
const PAGE: usize = 4096;
const USUAL_PATH: usize = 256;
/// The same on every architecture, and not in `libc` for all of ours.
pub const SYS_FCHMODAT2: c_long = 452;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Asks whether it is there.
    Look,
    /// Enters it, or asks whether it may be used.
    Try,
    Read,
    /// Changes what is there.
    Change,
    /// Changes what is there, or else makes it.
    Create,
    /// Makes a name that is not there.
    Add,
    /// Makes a name, whatever is there.
    Replace,
    Remove,
    /// Makes a socket.
    Bind,
    Connect,
}

pub struct Attempt {
    /// Absolute, as the command sees it.
    pub path: PathBuf,
    pub intent: Intent,
    /// Whether a link at the end of the path is followed.
    pub follows: bool,
    /// The path is one name in a directory that the kernel has named, so no link lies on the way.
    pub is_direct: bool,
}

/// Which arguments of a call hold a path.
#[derive(Clone, Copy)]
enum Place {
    /// This one.
    Plain(usize),
    /// The one after this directory descriptor.
    At(usize),
    /// A socket address, followed by its length.
    Address(usize),
}

#[derive(Clone, Copy)]
enum Want {
    Target(Intent),
    /// Of the link itself, if the path ends in one.
    Name(Intent),
    /// Either of those, by the `AT_` flags in this argument.
    Flagged(Intent, usize),
    /// By the mode of `access` in this argument.
    Access(usize),
    /// By the `O_` flags in this argument.
    Open(usize),
    /// By the `O_` flags that this argument points at.
    OpenHow(usize),
}

type Shape = (c_long, &'static [(Place, Want)]);

use Place::*;
use Want::*;

const CALLS: &[Shape] = &[
    (libc::SYS_openat, &[(At(0), Open(2))]),
    (libc::SYS_openat2, &[(At(0), OpenHow(2))]),
    (libc::SYS_newfstatat, &[(At(0), Flagged(Look, 3))]),
    (libc::SYS_statx, &[(At(0), Flagged(Look, 2))]),
    (libc::SYS_faccessat, &[(At(0), Access(2))]),
    (libc::SYS_faccessat2, &[(At(0), Access(2))]),
    (libc::SYS_chdir, &[(Plain(0), Target(Try))]),
    (libc::SYS_execve, &[(Plain(0), Target(Read))]),
    (libc::SYS_execveat, &[(At(0), Flagged(Read, 4))]),
    (libc::SYS_truncate, &[(Plain(0), Target(Change))]),
    (libc::SYS_fchmodat, &[(At(0), Target(Change))]),
    (SYS_FCHMODAT2, &[(At(0), Flagged(Change, 3))]),
    (libc::SYS_fchownat, &[(At(0), Flagged(Change, 4))]),
    (libc::SYS_utimensat, &[(At(0), Flagged(Change, 3))]),
    (libc::SYS_mkdirat, &[(At(0), Name(Add))]),
    (libc::SYS_mknodat, &[(At(0), Name(Add))]),
    (libc::SYS_symlinkat, &[(At(1), Name(Add))]),
    (libc::SYS_linkat, &[(At(0), Name(Look)), (At(2), Name(Add))]),
    (libc::SYS_unlinkat, &[(At(0), Name(Remove))]),
    (libc::SYS_renameat2, &[(At(0), Name(Remove)), (At(2), Name(Replace))]),
    (libc::SYS_bind, &[(Address(1), Name(Bind))]),
    (libc::SYS_connect, &[(Address(1), Target(Connect))]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[Shape] = &[
    (libc::SYS_open, &[(Plain(0), Open(1))]),
    (libc::SYS_creat, &[(Plain(0), Target(Create))]),
    (libc::SYS_stat, &[(Plain(0), Target(Look))]),
    (libc::SYS_lstat, &[(Plain(0), Name(Look))]),
    (libc::SYS_access, &[(Plain(0), Access(1))]),
    (libc::SYS_chmod, &[(Plain(0), Target(Change))]),
    (libc::SYS_chown, &[(Plain(0), Target(Change))]),
    (libc::SYS_mkdir, &[(Plain(0), Name(Add))]),
    (libc::SYS_symlink, &[(Plain(1), Name(Add))]),
    (libc::SYS_link, &[(Plain(0), Name(Look)), (Plain(1), Name(Add))]),
    (libc::SYS_unlink, &[(Plain(0), Name(Remove))]),
    (libc::SYS_rmdir, &[(Plain(0), Name(Remove))]),
    (libc::SYS_rename, &[(Plain(0), Name(Remove)), (Plain(1), Name(Replace))]),
    (libc::SYS_renameat, &[(At(0), Name(Remove)), (At(2), Name(Replace))]),
];

/// 38 is `renameat`, which `libc` does not name here.
#[cfg(target_arch = "aarch64")]
const OLDER_CALLS: &[Shape] = &[(38, &[(At(0), Name(Remove)), (At(2), Name(Replace))])];

pub fn numbers() -> Vec<c_long> {
    CALLS.iter().chain(OLDER_CALLS).map(|&(number, _)| number).collect()
}

/// Reads what `call` is about to try out of its process.
pub fn attempts(call: &Call) -> nix::Result<Vec<Attempt>> {
    let shape = CALLS.iter().chain(OLDER_CALLS).find(|(number, _)| *number == call.number);
    let mut attempts = Vec::new();
    for &(place, want) in shape.map_or(&[][..], |(_, paths)| paths) {
        let Some((path, is_direct)) = path(call, place)? else { continue };
        let (intent, follows) = match want {
            Target(intent) => (intent, true),
            Name(intent) => (intent, false),
            Flagged(intent, flags) => (intent, call.arguments[flags] as i32 & libc::AT_SYMLINK_NOFOLLOW == 0),
            Access(mode) => (if call.arguments[mode] as i32 == libc::F_OK { Look } else { Try }, true),
            Open(flags) => opening(call.arguments[flags] as i32),
            OpenHow(how) => {
                let mut flags = [0; 8];
                read(call, call.arguments[how] as usize, &mut flags)?;
                opening(u64::from_ne_bytes(flags) as i32)
            }
        };
        attempts.push(Attempt { path, intent, follows, is_direct });
    }
    Ok(attempts)
}

fn opening(flags: i32) -> (Intent, bool) {
    let has = |wanted| flags & wanted == wanted;
    let intent = match flags & libc::O_ACCMODE {
        _ if has(libc::O_PATH) => Look,
        _ if has(libc::O_CREAT) => Create,
        libc::O_RDONLY if !has(libc::O_TRUNC) => Read,
        _ => Change,
    };
    (intent, !has(libc::O_NOFOLLOW) && !has(libc::O_CREAT | libc::O_EXCL))
}

/// With `is_direct`. Unset if the call works on a descriptor alone, or on an address that is no path.
fn path(call: &Call, place: Place) -> nix::Result<Option<(PathBuf, bool)>> {
    let argument = |index: usize| call.arguments[index] as usize;
    let (directory, name) = match place {
        Plain(index) => (libc::AT_FDCWD, string(call, argument(index))?),
        At(index) => (argument(index) as i32, string(call, argument(index + 1))?),
        Address(index) => {
            let mut address = vec![0; (argument(index + 1) as u32 as usize).min(size_of::<libc::sockaddr_un>())];
            read(call, argument(index), &mut address)?;
            let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
            (libc::AT_FDCWD, name.iter().copied().take_while(|&byte| byte != 0).collect())
        }
    };
    let start = match (name.first(), directory) {
        (None, _) => return Ok(None),
        (Some(b'/'), _) => OsString::new(),
        (_, libc::AT_FDCWD) => readlink(format!("/proc/{}/cwd", call.thread).as_str())?,
        _ => readlink(format!("/proc/{}/fd/{directory}", call.thread).as_str())?,
    };
    let (is_direct, mut path) = (!name.contains(&b'/') && name != b"." && name != b"..", PathBuf::from(start));
    path.push(OsString::from_vec(name));
    Ok(path.is_absolute().then_some((path, is_direct)))
}

pub fn string(call: &Call, address: usize) -> nix::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < PAGE {
        // Within one page, since the next may not be mapped.
        let (start, next) = (bytes.len(), address.wrapping_add(bytes.len()));
        bytes.resize(start + (PAGE - next % PAGE).min(start + USUAL_PATH), 0);
        read(call, next, &mut bytes[start..])?;
        if let Some(length) = bytes.iter().take(PAGE).position(|&byte| byte == 0) {
            bytes.truncate(length);
            return Ok(bytes);
        }
    }
    Err(Errno::ENAMETOOLONG)
}

fn read(call: &Call, base: usize, bytes: &mut [u8]) -> nix::Result<()> {
    let remote = [RemoteIoVec { base, len: bytes.len() }];
    process_vm_readv(Pid::from_raw(call.thread as i32), &mut [IoSliceMut::new(bytes)], &remote).map(drop)
}
