//! The AppArmor profile for the running binary.

use std::os::unix::ffi::OsStrExt;

use crate::error::{Context, Result};

/// The Debian package installs this file as it is.
const PACKAGED: &str = include_str!("sandbox-run.apparmor");

pub fn profile() -> Result<String> {
    let binary = std::env::current_exe().context("cannot find this binary's path")?;
    // The path is a pattern there, and must match this binary alone.
    let spell = |&byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b' ' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    Ok(PACKAGED.replace("/usr/bin/sandbox-run", &binary.as_os_str().as_bytes().iter().map(spell).collect::<String>()))
}
