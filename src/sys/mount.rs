//! Mounting by descriptor, so that what was checked is what is mounted.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::MsFlags;

pub use libc::{MOUNT_ATTR_NODEV as NO_DEVICES, MOUNT_ATTR_NOSUID as NO_SET_ID, MOUNT_ATTR_RDONLY as READ_ONLY};

const HERE_AND_BELOW: libc::c_int = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;

/// A handle on `path`, with no link followed. If its last name is a link, the handle is on the link.
pub fn locate(start: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat2(start, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// A bind mount of `path` and the mounts below it, not yet attached. An empty path means `start` itself.
pub fn clone_tree(start: impl AsFd, path: &str) -> nix::Result<OwnedFd> {
    clone(start, path, HERE_AND_BELOW)
}

/// A bind mount of `start` without the mounts below it, not yet attached.
pub fn clone_mount(start: impl AsFd) -> nix::Result<OwnedFd> {
    clone(start, "", libc::AT_EMPTY_PATH)
}

fn clone(start: impl AsFd, path: &str, depth: libc::c_int) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (depth | libc::AT_NO_AUTOMOUNT) as u32;
    // SAFETY: `path` is a C string for the length of the call.
    let call = |path: &std::ffi::CStr| unsafe {
        libc::syscall(libc::SYS_open_tree, start.as_fd().as_raw_fd(), path.as_ptr(), flags)
    };
    let tree = Errno::result(path.with_nix_path(call)?)?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(tree as i32) })
}

/// Mounts `tree` on `path`, or on `start` itself if that is empty. `tree` then refers to the attached mount.
pub fn attach(tree: impl AsFd, start: impl AsFd, path: &Path) -> nix::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    let (tree, start) = (tree.as_fd().as_raw_fd(), start.as_fd().as_raw_fd());
    // SAFETY: both paths are C strings for the length of the call.
    let call = |path: &std::ffi::CStr| unsafe {
        libc::syscall(libc::SYS_move_mount, tree, c"".as_ptr(), start, path.as_ptr(), flags)
    };
    Errno::result(path.with_nix_path(call)?).map(drop)
}

/// Sets `attributes` on a mount and on all below it.
pub fn restrict_tree(tree: impl AsFd, attributes: u64) -> nix::Result<()> {
    change(
        tree.as_fd(),
        HERE_AND_BELOW,
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 },
    )
}

/// Makes one mount read-only, and leaves those below it as they are.
pub fn freeze(mount: impl AsFd) -> nix::Result<()> {
    change(
        mount.as_fd(),
        libc::AT_EMPTY_PATH,
        libc::mount_attr { attr_set: READ_ONLY, attr_clr: 0, propagation: 0, userns_fd: 0 },
    )
}

/// Undoes `freeze`, for a mount that we froze ourselves.
pub fn thaw(mount: impl AsFd) -> nix::Result<()> {
    let attributes = libc::mount_attr { attr_set: 0, attr_clr: READ_ONLY, propagation: 0, userns_fd: 0 };
    change(mount.as_fd(), libc::AT_EMPTY_PATH, attributes)
}

/// Sets `MS_SHARED`, `MS_SLAVE` or `MS_PRIVATE` on a mount, and with `MS_REC` on all below it.
pub fn set_propagation(mount: impl AsFd, kind: MsFlags) -> nix::Result<()> {
    let depth = if kind.contains(MsFlags::MS_REC) { HERE_AND_BELOW } else { libc::AT_EMPTY_PATH };
    let propagation = (kind - MsFlags::MS_REC).bits() as _;
    change(mount.as_fd(), depth, libc::mount_attr { attr_set: 0, attr_clr: 0, propagation, userns_fd: 0 })
}

/// Shows the owners in a tree that is not yet attached as the user namespace `ids` maps them.
pub fn map_owners(tree: BorrowedFd, ids: BorrowedFd) -> nix::Result<()> {
    // Private, or what init mounts in the tree would show on the host too.
    let (attr_set, propagation) = (libc::MOUNT_ATTR_IDMAP, libc::MS_PRIVATE as _);
    change(
        tree,
        HERE_AND_BELOW,
        libc::mount_attr { attr_set, attr_clr: 0, propagation, userns_fd: ids.as_raw_fd() as u64 },
    )
}

fn change(mount: BorrowedFd, flags: libc::c_int, attributes: libc::mount_attr) -> nix::Result<()> {
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads `size` bytes of `attributes`, and an empty C string.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &raw const attributes, size)
    };
    Errno::result(result).map(drop)
}
