//! Reads from places where a command may have left a FIFO, a link or an endless file.

use std::fs::{File, FileType};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Opens a regular file without waiting, and without following a link in the last place. Gives its size too.
pub fn open(path: &Path) -> io::Result<(File, u64)> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let meta = file.metadata()?;
    if meta.is_file() { Ok((file, meta.len())) } else { Err(io::Error::other("not a regular file")) }
}

/// The whole of a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (mut file, size) = open(path)?;
    if size > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// The entries of a directory, or none if it cannot be listed. For callers that then grant less, or that have a second
/// check: the quarantine judges a repository that the launch has missed as a new one.
pub fn children(directory: &Path) -> impl Iterator<Item = (PathBuf, FileType)> + use<> {
    let entries = directory.read_dir().into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}
