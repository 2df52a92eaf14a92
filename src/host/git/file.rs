//! Reads from places where a command may have left a FIFO, a link or an endless file.

use std::fs::{File, FileType};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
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

/// Goes through the start of a large file in pieces. Fresh memory for all of it would cost more than the reading.
pub struct Window<'a> {
    file: &'a File,
    /// The part of the file that is still to be read.
    unread: std::ops::Range<u64>,
    bytes: Vec<u8>,
    taken: usize,
}

impl<'a> Window<'a> {
    const PIECE: usize = 64 << 10;

    pub fn new(file: &'a File, length: u64) -> Self {
        Self { file, unread: 0..length, bytes: Vec::new(), taken: 0 }
    }

    pub fn is_at_end(&self) -> bool {
        self.unread.is_empty() && self.taken == self.bytes.len()
    }

    /// Lets `step` take from the front of what is left. While it gives nothing, it is called again with more.
    #[inline(always)]
    pub fn take<T>(&mut self, mut step: impl FnMut(&mut &[u8]) -> Option<T>) -> Option<T> {
        loop {
            let mut rest = &self.bytes[self.taken..];
            if let Some(taken) = step(&mut rest) {
                self.taken = self.bytes.len() - rest.len();
                return Some(taken);
            }
            self.read_more()?;
        }
    }

    fn read_more(&mut self) -> Option<()> {
        let left = self.bytes.len() - self.taken;
        let more = (self.unread.end - self.unread.start).min(left.max(Self::PIECE) as u64);
        self.bytes.copy_within(std::mem::take(&mut self.taken).., 0);
        self.bytes.resize(left + more as usize, 0);
        self.file.read_exact_at(&mut self.bytes[left..], self.unread.start).ok().filter(|()| more > 0)?;
        self.unread.start += more;
        Some(())
    }
}

/// The entries of a directory, or none if it cannot be listed. For callers that then grant less, or that have a second
/// check: the quarantine judges a repository that the launch has missed as a new one.
pub fn children(directory: &Path) -> impl Iterator<Item = (PathBuf, FileType)> + use<> {
    let entries = directory.read_dir().into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}
