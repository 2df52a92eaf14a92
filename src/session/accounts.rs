//! Asks the host's name services about the caller.

use std::process::{Command, Stdio};

/// The C library would load their modules into this process, which a static binary cannot do. The caller's `PATH` may
/// lead into a write root, so it is not used.
pub fn search(database: &str, id: u32) -> Option<String> {
    let mut getent = Command::new("getent");
    getent.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").args([database, &id.to_string()]);
    let child = getent.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.inspect_err(|cause| tracing::debug!(%cause, "cannot start getent")).ok()?;
    let lines = child.stdout.take().map(std::io::read_to_string);
    // This fails where the caller ignores SIGCHLD, and the kernel has reaped it.
    let _ = child.wait();
    lines?.ok()?.lines().next().map(String::from)
}
