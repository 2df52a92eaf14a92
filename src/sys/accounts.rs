//! `/etc/passwd`, `/etc/group` and `/etc/subuid`, read without NSS, whose modules a static binary cannot load.

use std::path::Path;

/// Empty unless it is a regular file. Inside, the command may have put a FIFO or a device there.
pub fn read(path: impl AsRef<Path>) -> String {
    let bytes = path.as_ref().is_file().then(|| std::fs::read(path).ok()).flatten();
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// The fields of each line.
pub fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.trim().split(':').collect())
}
