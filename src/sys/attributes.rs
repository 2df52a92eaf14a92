//! Extended attributes, with the flags that the `xattr` crate lacks. Both calls follow links.

use std::ffi::CStr;
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;

pub fn set(path: &Path, name: &CStr, value: &[u8], flags: i32) -> nix::Result<()> {
    // SAFETY: both are C strings, and the kernel reads `value.len()` bytes of the value.
    let set = |path: &CStr| unsafe {
        libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), flags)
    };
    Errno::result(path.with_nix_path(set)?).map(drop)
}

pub fn remove(path: &Path, name: &CStr) -> nix::Result<()> {
    // SAFETY: both are C strings.
    Errno::result(path.with_nix_path(|path| unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) })?).map(drop)
}
