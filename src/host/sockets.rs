//! The Unix sockets that are bound in the caller's network namespace.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The columns of `/proc/net/unix` in front of the name.
const COLUMNS: usize = 7;

/// Their names as they were given to `bind`, so some may be relative. Abstract names are left out.
pub fn bound() -> std::io::Result<BTreeSet<PathBuf>> {
    let table = std::fs::read("/proc/net/unix")?;
    let names = table.split(|&byte| byte == b'\n').skip(1).filter_map(|line| {
        (0..COLUMNS).try_fold(line, |rest, _| {
            let rest = rest.trim_ascii_start();
            Some(&rest[rest.iter().position(|&byte| byte == b' ')? + 1..])
        })
    });
    Ok(names.filter(|name| !name.starts_with(b"@")).map(|name| OsStr::from_bytes(name).into()).collect())
}
