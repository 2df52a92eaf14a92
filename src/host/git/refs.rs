//! What a repository's refs point at.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::objects::ObjectId;
use crate::sys::files::{Dir, Stat, Type};

const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_LOOSE_BYTES: u64 = 8192;

/// The objects that the refs and each worktree's `HEAD` name, each with the earliest `ctime` of a file that names it, in
/// nanoseconds. An error means that there may be more.
///
/// A link is an error too, since what it leads to can change while the repository does not.
pub fn tips(common_dir: &Dir) -> io::Result<BTreeMap<ObjectId, i64>> {
    let (mut tips, mut text) = (BTreeMap::new(), Vec::with_capacity(256));
    let mut read = |path: &Path, limit| {
        let Some((file, _)) = unless_missing(common_dir.file(path))? else { return Ok(()) };
        text.clear();
        if (&file).take(limit).read_to_end(&mut text)? as u64 == limit {
            return Err(io::Error::from(ErrorKind::FileTooLarge));
        }
        let changed = Stat::of(&file)?.stamp().changed as i64;
        let words = text.split(|&byte| byte == b'\n').filter_map(|line| line.split(u8::is_ascii_whitespace).next());
        for tip in words.filter_map(ObjectId::parse) {
            tips.entry(tip).and_modify(|earliest| *earliest = changed.min(*earliest)).or_insert(changed);
        }
        Ok(())
    };
    let mut pending = vec![PathBuf::from("refs")];
    read(Path::new("HEAD"), MAX_LOOSE_BYTES)?;
    for (name, _) in unless_missing(common_dir.entries_of("worktrees"))?.into_iter().flatten() {
        let git_dir = Path::new("worktrees").join(name);
        read(&git_dir.join("HEAD"), MAX_LOOSE_BYTES)?;
        pending.push(git_dir.join("refs"));
    }
    while let Some(directory) = pending.pop() {
        for (name, kind) in unless_missing(common_dir.entries_of(&directory))?.into_iter().flatten() {
            let path = directory.join(name);
            if kind == Type::Directory { pending.push(path) } else { read(&path, MAX_LOOSE_BYTES)? }
        }
    }
    // Last, since `git pack-refs` moves refs there.
    read(Path::new("packed-refs"), MAX_PACKED_BYTES)?;
    Ok(tips)
}

/// Whether `tips` may look into `directory`, which is relative to the common directory.
pub fn holds_tips(directory: &Path) -> bool {
    match directory.strip_prefix("worktrees") {
        Ok(rest) => rest.iter().nth(1).is_none_or(|name| name == "refs"),
        Err(_) => directory.starts_with("refs"),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
