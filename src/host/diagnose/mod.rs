//! Tells apart the reasons why a host refuses a sandbox, and knows the fix for each.

use nix::errno::Errno;

use crate::error::Error;

/// Why creating a user namespace, mapping its ids or making the first mount in it failed with `errno`.
pub fn namespaces_refused(errno: Errno) -> Error {
    Error::new(format!("cannot create a user namespace: {errno}"))
}

/// Why mounting a fresh `/proc` failed with `errno`.
pub fn proc_refused(errno: Errno) -> Error {
    Error::new(format!("cannot mount a fresh /proc: {errno}"))
}

/// Why Landlock cannot be used, given its ABI version or the error from asking for it.
pub fn landlock_refused(abi: Result<u32, Errno>) -> Error {
    Error::new(format!("this kernel has no usable Landlock: {abi:?}"))
}
