//! What a repository's refs point at.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::file;
use super::objects::ObjectId;

const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_LOOSE_BYTES: u64 = 8192;

/// The objects that the refs and each worktree's `HEAD` name, each with the earliest `ctime` of a file that names it, in
/// nanoseconds. An error means that there may be more.
pub fn tips(common_dir: &Path) -> io::Result<BTreeMap<ObjectId, i64>> {
    let mut tips = BTreeMap::new();
    let mut read = |path: &Path, limit| {
        let Some((file, _)) = unless_missing(file::open(path))? else { return Ok(()) };
        let mut text = Vec::new();
        if (&file).take(limit).read_to_end(&mut text)? as u64 == limit {
            return Err(io::Error::from(ErrorKind::FileTooLarge));
        }
        let changed = file.metadata().map(|meta| meta.ctime() * 1_000_000_000 + meta.ctime_nsec())?;
        let words = text.split(|&byte| byte == b'\n').filter_map(|line| line.split(u8::is_ascii_whitespace).next());
        for tip in words.filter_map(ObjectId::parse) {
            tips.entry(tip).and_modify(|earliest| *earliest = changed.min(*earliest)).or_insert(changed);
        }
        Ok(())
    };
    let mut pending = vec![common_dir.join("refs")];
    read(&common_dir.join("HEAD"), MAX_LOOSE_BYTES)?;
    refuse_link(&common_dir.join("worktrees"))?;
    for worktree in unless_missing(common_dir.join("worktrees").read_dir())?.into_iter().flatten() {
        let git_dir = worktree?.path();
        refuse_link(&git_dir)?;
        read(&git_dir.join("HEAD"), MAX_LOOSE_BYTES)?;
        pending.push(git_dir.join("refs"));
    }
    while let Some(directory) = pending.pop() {
        refuse_link(&directory)?;
        for entry in unless_missing(directory.read_dir())?.into_iter().flatten() {
            let entry = entry?;
            if entry.file_type()?.is_dir() { pending.push(entry.path()) } else { read(&entry.path(), MAX_LOOSE_BYTES)? }
        }
    }
    // Last, since `git pack-refs` moves refs there.
    read(&common_dir.join("packed-refs"), MAX_PACKED_BYTES)?;
    Ok(tips)
}

/// What a link leads to can change while the repository does not.
fn refuse_link(directory: &Path) -> io::Result<()> {
    if directory.is_symlink() { Err(ErrorKind::NotADirectory.into()) } else { Ok(()) }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
